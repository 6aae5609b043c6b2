-- Transaction ids wrap around inside a transaction's subtransactions, under an open one and amid DDL.
-- next-xid: 4294967200
CREATE EXTENSION dblink;
CREATE TABLE events (id int, note text);
-- start
SELECT dblink_connect('old', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT dblink_exec('old', 'BEGIN; INSERT INTO events SELECT i, ''open across'' FROM generate_series(1, 1000) i');
INSERT INTO events VALUES (1, 'before');
BEGIN;
CREATE TABLE made_before (id int);
DO $$ BEGIN
    FOR i IN 1..200 LOOP
        BEGIN
            INSERT INTO made_before VALUES (i);
            IF i % 9 = 0 THEN RAISE division_by_zero; END IF;
        EXCEPTION WHEN division_by_zero THEN NULL;
        END;
    END LOOP;
END $$;
COMMIT;
-- Logs the oldest running xid, which is now the largest number in use.
CHECKPOINT;
ALTER TABLE made_before ADD COLUMN note text;
INSERT INTO made_before VALUES (0, 'after');
SELECT dblink_exec('old', 'INSERT INTO made_before VALUES (-1, ''old xid, new column''); COMMIT');
CHECKPOINT;
INSERT INTO events VALUES (2, 'after');
