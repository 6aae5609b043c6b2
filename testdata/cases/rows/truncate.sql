-- TRUNCATE's flags and lists of tables, with rows on both sides, and one that is rolled back.
CREATE TABLE parent (id serial PRIMARY KEY);
CREATE TABLE child (id int REFERENCES parent);
CREATE UNLOGGED TABLE unlogged (id int);
-- start
TRUNCATE child;
TRUNCATE parent CASCADE;
TRUNCATE child, unlogged, parent RESTART IDENTITY CASCADE;
BEGIN;
INSERT INTO parent VALUES (1);
TRUNCATE parent, child;
INSERT INTO parent VALUES (2);
-- The file is this transaction's own by now, so it is emptied rather than replaced.
TRUNCATE parent, child;
INSERT INTO parent VALUES (3);
SAVEPOINT s; TRUNCATE parent CASCADE; INSERT INTO parent VALUES (4); ROLLBACK TO s;
INSERT INTO parent VALUES (5);
COMMIT;
BEGIN; TRUNCATE parent CASCADE; ROLLBACK;
INSERT INTO child VALUES (5);
