-- Tests whether Postgres can still write. A small write could succeed on a full disk by using free space in existing
-- pages, so this statement writes enough to need new pages.
CREATE TEMPORARY TABLE room ON COMMIT DROP AS SELECT generate_series(1, 4000)
