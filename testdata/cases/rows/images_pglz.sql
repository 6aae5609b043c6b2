-- Catalog rows that the WAL holds only inside page images, compressed with pglz.
-- conf: wal_compression=on
-- conf: wal_log_hints=on
CREATE TABLE events (id int PRIMARY KEY, note text);
-- start
INSERT INTO events SELECT i, 'before' FROM generate_series(1, 300) i;
CHECKPOINT;
ALTER TABLE events RENAME note TO remark;
UPDATE events SET remark = 'after' WHERE id % 50 = 0;
CHECKPOINT;
CREATE TABLE later (id int PRIMARY KEY, at timestamp);
CHECKPOINT;
ALTER TABLE later ADD COLUMN flag bool;
INSERT INTO later VALUES (1, '2024-01-01', true);
CHECKPOINT;
TRUNCATE later;
COPY later (id) FROM PROGRAM 'seq 1 500';
