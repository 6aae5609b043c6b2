-- Catalog rows are updated while others share a lock on them, so their xmax is a multixact: before the backup and after.
CREATE EXTENSION dblink;
CREATE TABLE kept (id int);
CREATE TABLE undone (id int);
CREATE TABLE later (id int);
SELECT dblink_connect('locker', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT * FROM dblink('locker', 'BEGIN; SELECT 1 FROM pg_class, pg_attribute
    WHERE attrelid = pg_class.oid AND relname IN (''kept'', ''undone'') FOR KEY SHARE') AS locked (one int);
ALTER TABLE kept REPLICA IDENTITY FULL, ALTER id SET NOT NULL;
BEGIN; ALTER TABLE undone REPLICA IDENTITY FULL, ALTER id SET NOT NULL; ROLLBACK;
SELECT dblink_exec('locker', 'COMMIT');
-- start
SELECT dblink_connect('locker', format('host=%s port=%s dbname=%s user=postgres', current_setting('unix_socket_directories'), current_setting('port'), current_database()));
SELECT * FROM dblink('locker', 'BEGIN; SELECT 1 FROM pg_class, pg_attribute
    WHERE attrelid = pg_class.oid AND relname = ''later'' FOR KEY SHARE') AS locked (one int);
BEGIN; ALTER TABLE later ADD lost int; ROLLBACK;
ALTER TABLE later ADD note text, ALTER id SET NOT NULL;
INSERT INTO later VALUES (1, 'locked');
SELECT dblink_exec('locker', 'COMMIT');
DO $$ BEGIN ASSERT mxid_age('1') >= 4, 'too few multixacts were made'; END $$;
-- consume
VACUUM FREEZE pg_class, pg_attribute;
ALTER TABLE undone ADD note text;
ALTER TABLE later RENAME TO latest;
INSERT INTO kept VALUES (2);
DELETE FROM kept;
INSERT INTO undone VALUES (3, 'three');
INSERT INTO latest VALUES (4, 'four');
