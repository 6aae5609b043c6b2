-- Without page images, a catalog update logs only the bytes that differ from a row in the backup.
-- conf: full_page_writes=off
CREATE SCHEMA shop;
CREATE TYPE shop.size AS ENUM ('s', 'm');
CREATE TABLE shop.shirts (id int PRIMARY KEY, size shop.size, note text);
INSERT INTO shop.shirts VALUES (1, 's', 'old');
-- start
CHECKPOINT;
ALTER TABLE shop.shirts RENAME note TO nota;
ALTER TYPE shop.size RENAME VALUE 's' TO 'x';
ALTER SCHEMA shop RENAME TO ship;
ALTER TABLE ship.shirts REPLICA IDENTITY FULL, ADD price int DEFAULT 9;
UPDATE ship.shirts SET nota = 'new';
-- These write in place.
ANALYZE ship.shirts;
CREATE INDEX ON ship.shirts (price);
-- consume
VACUUM;
ALTER TABLE ship.shirts RENAME TO skirts;
ALTER TABLE ship.skirts DROP nota;
DELETE FROM ship.skirts;
