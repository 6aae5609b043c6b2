-- ALTER TABLE copies the rows into a transient table, which only `include-rewrites` shows.
CREATE TABLE events (id int PRIMARY KEY, note text);
INSERT INTO events VALUES (1, 'one'), (2, NULL);
-- start
ALTER TABLE events ALTER id TYPE bigint;
BEGIN;
INSERT INTO events VALUES (3, 'before');
ALTER TABLE events ADD COLUMN serial_number serial;
INSERT INTO events VALUES (4, 'after');
COMMIT;
