INSERT INTO entitled.migrations (version, breaking) VALUES ($version, $breaking)
