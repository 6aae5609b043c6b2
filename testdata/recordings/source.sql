-- A little of every kind of change, over several segments. Each version's recording is a run of this.
-- initdb: --wal-segsize=1
-- conf: wal_compression=on
CREATE EXTENSION dblink;
CREATE TABLE orders (id int PRIMARY KEY, email varchar(40), amount int8, paid bool, placed timestamptz);
CREATE TABLE documents (id int2 PRIMARY KEY, body text, raw bytea);
CREATE TABLE "Audit Log" ("user" name, code char(3), target oid, at timestamp);
ALTER TABLE "Audit Log" REPLICA IDENTITY FULL;
CREATE TABLE events (id int, note text);
SELECT pg_replication_origin_create('upstream');
-- start
INSERT INTO orders VALUES (1, 'a@example.com', 9223372036854775807, true, '2024-02-29 12:00:00.5+00'), (2, E'it''s\ntwo lines', -1, false, 'infinity'), (3, NULL, NULL, NULL, NULL);
BEGIN;
UPDATE orders SET paid = true WHERE id = 2;
UPDATE orders SET id = 4 WHERE id = 3;
DELETE FROM orders WHERE id = 1;
INSERT INTO "Audit Log" VALUES ('größe', 'a', 4294967295, '0044-03-15 12:00 BC'), (NULL, NULL, 1, NULL);
UPDATE "Audit Log" SET code = 'b';
COMMIT;
BEGIN; DELETE FROM orders; ROLLBACK;
INSERT INTO orders VALUES (2), (5) ON CONFLICT (id) DO UPDATE SET amount = 0;
SELECT pg_switch_wal();

-- Values compressed in line, out of line, both, and left unchanged.
INSERT INTO documents SELECT 1, repeat('ab', 3000), string_agg(md5(i::text), '')::bytea FROM generate_series(1, 150) i;
INSERT INTO documents SELECT 2, repeat(string_agg(md5(i::text), ''), 300), '\x00ff' FROM generate_series(1, 20) i;
UPDATE documents SET id = id + 10;
COPY events (id) FROM PROGRAM 'seq 1 400';
SELECT pg_logical_emit_message(false, 'audit', 'at once'), pg_logical_emit_message(true, 'audit', 'with the commit');

-- Two transactions pass 64kB and interleave, in WAL that runs over the end of the segment.
BEGIN;
SELECT pg_logical_emit_message(true, 'filler', repeat('.', (1000000 - (pg_current_wal_insert_lsn() - '0/0') % 1048576)::int));
ROLLBACK;
SELECT dblink_connect('other', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT dblink_exec('other', 'BEGIN; INSERT INTO events SELECT i, ''began first, commits last'' FROM generate_series(1, 1200) i');
BEGIN;
SAVEPOINT a; INSERT INTO events SELECT i, 'released' FROM generate_series(1, 600) i; RELEASE a;
SAVEPOINT b; INSERT INTO events SELECT i, 'rolled back' FROM generate_series(1, 600) i; ROLLBACK TO b;
SELECT dblink_exec('other', 'DELETE FROM events WHERE id = 7');
INSERT INTO events VALUES (0, 'top level');
COMMIT;
SELECT dblink_exec('other', 'COMMIT');
BEGIN; INSERT INTO events VALUES (1, 'prepared'); PREPARE TRANSACTION 'one';
SELECT pg_switch_wal();
COMMIT PREPARED 'one';

-- Schema changes, whose catalog rows come as page images after the checkpoint.
CHECKPOINT;
BEGIN;
CREATE TABLE later (id int PRIMARY KEY);
INSERT INTO later VALUES (1);
ALTER TABLE later ADD COLUMN status text DEFAULT 'new';
INSERT INTO later VALUES (2);
COMMIT;
ALTER TABLE later ALTER id TYPE int8;
TRUNCATE later, events;
SELECT pg_switch_wal();

SELECT pg_replication_origin_session_setup('upstream');
BEGIN;
SELECT pg_replication_origin_xact_setup('AB/CDEF', '2024-02-29 12:00:00+00');
INSERT INTO later VALUES (3, 'from upstream');
COMMIT;
SELECT pg_replication_origin_session_reset();
INSERT INTO later VALUES (4, 'last');
