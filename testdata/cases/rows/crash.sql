-- Large transactions are open at a crash and at a clean restart; a prepared one survives both.
CREATE EXTENSION dblink;
CREATE TABLE events (id int, note text);
-- start
BEGIN; INSERT INTO events SELECT i, 'prepared' FROM generate_series(1, 1000) i; PREPARE TRANSACTION 'survivor';
SELECT dblink_connect('doomed', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT dblink_exec('doomed', 'BEGIN; CREATE TABLE later (lost text); INSERT INTO later VALUES (''lost'');
    INSERT INTO events SELECT i, ''lost in the crash'' FROM generate_series(1, 3000) i');
-- This commit flushes the open transaction's records too.
INSERT INTO events VALUES (1, 'before the crash');
-- crash
INSERT INTO events VALUES (2, 'after the crash');
CREATE TABLE later (id int);
INSERT INTO later VALUES (3);
CHECKPOINT;
BEGIN;
INSERT INTO events SELECT i, 'lost in the restart' FROM generate_series(1, 3000) i;
-- restart
INSERT INTO events VALUES (4, 'after the restart');
CHECKPOINT;
COMMIT PREPARED 'survivor';
