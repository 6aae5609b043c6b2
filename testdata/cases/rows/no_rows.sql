-- Transactions that change no row: only locks, in-place updates, sequences or catalogs.
CREATE TABLE events (id serial PRIMARY KEY);
CREATE TABLE emptied AS SELECT 1 AS id;
CREATE TABLE emptied_too AS SELECT 1 AS id;
ANALYZE emptied, emptied_too;
DELETE FROM emptied;
DELETE FROM emptied_too;
CREATE UNLOGGED TABLE unlogged (id int);
INSERT INTO events SELECT generate_series(1, 100);
-- start
BEGIN; LOCK TABLE events; COMMIT;
BEGIN; SELECT FROM events FOR KEY SHARE; SAVEPOINT s; SELECT FROM events FOR UPDATE; COMMIT;
VACUUM events;
-- With no rows there are no statistics to store, so these update pg_class in place and nothing else.
ANALYZE emptied;
BEGIN; SELECT txid_current(); ANALYZE emptied_too; COMMIT;
ANALYZE events;
SELECT nextval('events_id_seq');
SELECT setval('events_id_seq', 1000);
INSERT INTO unlogged VALUES (1);
TRUNCATE unlogged;
CREATE TEMPORARY TABLE temporary (id int);
INSERT INTO temporary VALUES (1);
DROP TABLE temporary;
BEGIN; CREATE INDEX ON emptied (id); ROLLBACK;
COMMENT ON TABLE events IS 'only a catalog row';
CREATE ROLE only_a_shared_catalog;
SELECT lo_from_bytea(0, 'a large object');
NOTIFY channel;
-- A lock is the first record of this one, which is where its BEGIN lies.
BEGIN; SELECT FROM events WHERE id = 1 FOR UPDATE; DELETE FROM events WHERE id = 1; COMMIT;
