-- A type's or a schema's new name reaches the subscriber when the server would next describe the table.
-- versions: 14-18
CREATE SCHEMA shop;
CREATE TYPE size AS ENUM ('s');
CREATE TABLE shop.shirts (id int PRIMARY KEY, size size);
-- start
INSERT INTO shop.shirts VALUES (1, 's');
ALTER TYPE size RENAME TO fit;
INSERT INTO shop.shirts VALUES (2, 's');
GRANT SELECT ON shop.shirts TO public;
INSERT INTO shop.shirts VALUES (3, 's');
ALTER SCHEMA shop RENAME TO store;
INSERT INTO store.shirts VALUES (4, 's');
VACUUM store.shirts;
INSERT INTO store.shirts VALUES (5, 's');
ALTER TYPE fit SET SCHEMA store;
CREATE PUBLICATION unrelated;
INSERT INTO store.shirts VALUES (6, 's');
CREATE SCHEMA unrelated;
INSERT INTO store.shirts VALUES (7, 's');
