-- Origins that change within a transaction, and DDL from an origin that `only-local` hides.
CREATE TABLE events (id int PRIMARY KEY);
SELECT pg_replication_origin_create('upstream');
-- start
BEGIN;
INSERT INTO events VALUES (1);
SELECT pg_replication_origin_session_setup('upstream');
INSERT INTO events VALUES (2);
SELECT pg_logical_emit_message(true, 'remote', 'queued'), pg_logical_emit_message(false, 'remote', 'at once');
SELECT pg_replication_origin_session_reset();
INSERT INTO events VALUES (3);
COMMIT;
BEGIN;
INSERT INTO events VALUES (4);
SELECT pg_replication_origin_session_setup('upstream');
SELECT pg_replication_origin_xact_setup('1/1', '1999-12-31 23:59:59.25+00');
COMMIT;
ALTER TABLE events ADD COLUMN note text;
TRUNCATE events;
COPY events (id) FROM PROGRAM 'seq 10 12';
INSERT INTO events VALUES (13) ON CONFLICT DO NOTHING;
BEGIN;
SELECT pg_replication_origin_xact_setup('1/2', '2001-02-03 04:05:06+00');
DELETE FROM events WHERE id = 10;
PREPARE TRANSACTION 'remote';
SELECT pg_replication_origin_xact_setup('1/3', '2002-02-03 04:05:06+00');
COMMIT PREPARED 'remote';
SELECT pg_replication_origin_session_reset();
INSERT INTO events VALUES (5, 'local, in the remote column');
