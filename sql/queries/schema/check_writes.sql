-- Small writes go on into free space when the disk is full. This one needs new pages.
CREATE TEMPORARY TABLE room ON COMMIT DROP AS SELECT generate_series(1, 4000)
