SELECT certificate_setting AS setting, certificate_ends_at AS ends_at FROM entitled.instances
WHERE certificate_ends_at IS NOT NULL AND NOT stopped AND seen_at > now() - interval '3 minutes'
ORDER BY certificate_ends_at LIMIT 1
