-- Segments of 64 MB, ended by switches.
-- initdb: --wal-segsize=64
-- versions: 13,18
CREATE TABLE events (id int PRIMARY KEY);
-- start
BEGIN;
INSERT INTO events VALUES (1);
SELECT pg_switch_wal();
INSERT INTO events VALUES (2);
COMMIT;
INSERT INTO events VALUES (3);
