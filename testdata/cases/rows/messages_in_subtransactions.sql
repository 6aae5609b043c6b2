-- Messages of both kinds under savepoints that are released and rolled back, and enough of them to spill.
CREATE TABLE events (id int);
-- start
BEGIN;
SAVEPOINT a;
SELECT pg_logical_emit_message(true, 'first', 'before any row');
SELECT pg_logical_emit_message(false, 'now', 'from a subtransaction with an xid');
SAVEPOINT b;
INSERT INTO events VALUES (1);
SELECT pg_logical_emit_message(true, 'lost', 'rolled back'), pg_logical_emit_message(false, 'now', 'survives');
ROLLBACK TO b;
SELECT pg_logical_emit_message(true, '', ''), pg_logical_emit_message(true, 'it''s', E'two\nlines, größe');
RELEASE a;
INSERT INTO events VALUES (2);
SELECT count(pg_logical_emit_message(true, 'many', repeat('m', i))) FROM generate_series(1, 600) i;
COMMIT;
SELECT pg_logical_emit_message(true, 'alone', 'the only change');
BEGIN; SAVEPOINT a; SELECT pg_logical_emit_message(true, 'lost', 'the only change'); ROLLBACK TO a; COMMIT;
SELECT pg_logical_emit_message(false, 'last', 'with no commit after it');
