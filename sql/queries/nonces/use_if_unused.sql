INSERT INTO entitled.used_nonces (id, until) VALUES ($id, now() + $length) ON CONFLICT DO NOTHING RETURNING id
