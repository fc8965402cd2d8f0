INSERT INTO entitled.marks (id, until) VALUES ($id, now() + $length) ON CONFLICT DO NOTHING RETURNING id
