-- Every message of pgoutput, for tests that have no server. `published.tar.zst` is a run of this.
-- The rows are few and regular, since crates/unwal-cli/tests/cli/independent_parser.rs spells them out.
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE people (id int PRIMARY KEY, name text, mood mood);
ALTER TABLE people ALTER name SET STORAGE EXTERNAL;
CREATE TABLE numbers (n int);
ALTER TABLE numbers REPLICA IDENTITY FULL;
CREATE TABLE private (id int);
CREATE PUBLICATION pub FOR TABLE people, numbers;
SELECT pg_replication_origin_create('upstream');
-- start
INSERT INTO people VALUES (1, 'Zoë', 'calm'), (2, repeat('x', 3000), NULL);
INSERT INTO private VALUES (1);
UPDATE people SET id = 3, mood = 'cross' WHERE id = 2;
BEGIN; DELETE FROM people WHERE id = 1; SELECT pg_logical_emit_message(true, 'audit', 'gone'); COMMIT;

-- These two pass 64kB.
BEGIN;
INSERT INTO numbers SELECT generate_series(1, 1000);
SAVEPOINT s; INSERT INTO numbers SELECT generate_series(-1000, -1); ROLLBACK TO s;
ALTER TABLE numbers ADD note text;
UPDATE numbers SET note = 'first' WHERE n = 1;
COMMIT;
BEGIN; INSERT INTO numbers SELECT generate_series(1001, 2000); PREPARE TRANSACTION 'large';
COMMIT PREPARED 'large';

BEGIN; INSERT INTO people VALUES (4, 'kept', NULL); PREPARE TRANSACTION 'kept';
BEGIN; INSERT INTO people VALUES (5, 'undone', NULL); PREPARE TRANSACTION 'undone';
ROLLBACK PREPARED 'undone';
COMMIT PREPARED 'kept';

SELECT pg_replication_origin_session_setup('upstream');
TRUNCATE numbers, private;
