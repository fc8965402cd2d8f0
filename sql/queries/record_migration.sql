INSERT INTO entitled.migrations (version, breaking) VALUES ($1, $2)
