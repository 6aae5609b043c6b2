-- Segments of 16 MB, ended by switches and by a record that runs over the edge.
-- initdb: --wal-segsize=16
CREATE TABLE events (id int PRIMARY KEY);
-- start
BEGIN;
INSERT INTO events VALUES (1);
SELECT pg_switch_wal();
INSERT INTO events VALUES (2);
COMMIT;
BEGIN;
SELECT pg_logical_emit_message(true, 'filler', repeat('x', 17000000));
ROLLBACK;
INSERT INTO events VALUES (3);
