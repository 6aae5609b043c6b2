-- More than 64 nested and sibling subtransactions, with their parents writing in between.
CREATE TABLE events (id int, note text);
CREATE FUNCTION descend(depth int, fail_at int, write_first bool) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF write_first THEN INSERT INTO events VALUES (depth, 'going down'); END IF;
    IF depth < 150 THEN PERFORM descend(depth + 1, fail_at, write_first); END IF;
    INSERT INTO events SELECT depth, 'coming up' FROM generate_series(1, 5);
    IF depth = fail_at THEN RAISE division_by_zero; END IF;
EXCEPTION WHEN division_by_zero THEN INSERT INTO events VALUES (depth, 'caught');
END $$;
-- start
SELECT descend(1, 0, true);
-- The innermost writes first, so its ancestors get xids without writing.
SELECT descend(1, 0, false);
SELECT descend(1, 140, true);
BEGIN;
SELECT format('INSERT INTO events VALUES (%s, ''parent'')', i), 'SAVEPOINT s',
       format('INSERT INTO events SELECT %s, ''child'' FROM generate_series(1, 6)', i),
       CASE WHEN i % 5 = 0 THEN 'ROLLBACK TO s' END, 'RELEASE s'
FROM generate_series(1, 200) i \gexec
COMMIT;
-- Savepoints still open at the commit, after a rollback over 70 of them.
BEGIN;
SELECT format('SAVEPOINT s%s', i), format('INSERT INTO events VALUES (%s, ''open'')', i) FROM generate_series(1, 140) i \gexec
ROLLBACK TO s70;
INSERT INTO events VALUES (0, 'last');
COMMIT;
-- All that it wrote is rolled back, yet it commits.
BEGIN; SAVEPOINT s; INSERT INTO events VALUES (0, 'lost'); ROLLBACK TO s; COMMIT;
