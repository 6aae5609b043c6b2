-- The database moves to another tablespace and back, which copies its files without logging their pages.
-- conf: allow_in_place_tablespaces=on
CREATE TABLE events (id int PRIMARY KEY, note text);
-- start
CREATE TABLESPACE second LOCATION '';
CREATE TABLESPACE third LOCATION '';
CREATE TABLE apart (id int) TABLESPACE third;
INSERT INTO events VALUES (1, 'before');
-- The server looks for a file where the database is now, so it has to decode these before each move.
-- consume
\connect template1
ALTER DATABASE app SET TABLESPACE second;
\connect app
INSERT INTO events VALUES (2, 'moved');
INSERT INTO apart VALUES (2);
ALTER TABLE events RENAME note TO remark;
ALTER TABLE apart SET TABLESPACE pg_default;
INSERT INTO apart VALUES (3);
VACUUM FULL pg_class;
ALTER TABLE apart SET TABLESPACE third;
-- consume
\connect template1
ALTER DATABASE app SET TABLESPACE pg_default;
\connect app
ALTER TABLE events ADD COLUMN extra int DEFAULT 4;
UPDATE events SET remark = 'back';
INSERT INTO apart VALUES (4);
