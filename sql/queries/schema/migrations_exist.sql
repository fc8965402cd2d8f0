SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'entitled' AND tablename = 'migrations')
