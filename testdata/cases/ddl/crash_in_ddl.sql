-- A crash cuts off DDL and a rewrite of pg_class, which log no abort; the same rows are then changed again.
CREATE TYPE mood AS ENUM ('calm');
CREATE TABLE notes (id int PRIMARY KEY, mood mood);
CREATE TABLE other (id int);
-- start
BEGIN;
ALTER TABLE other ADD survives text;
INSERT INTO other VALUES (1, 'prepared');
PREPARE TRANSACTION 'survivor';
BEGIN;
ALTER TABLE notes RENAME TO lost;
ALTER TABLE lost ALTER id TYPE int8, ADD gone int DEFAULT 1;
ALTER TYPE mood RENAME VALUE 'calm' TO 'lost';
CREATE TABLE later (lost text);
CLUSTER pg_class USING pg_class_oid_index;
ALTER TABLE later RENAME TO latest;
INSERT INTO lost VALUES (2, 'lost');
-- This flushes the open transaction's records.
SELECT pg_switch_wal();
-- crash
INSERT INTO notes VALUES (3, 'calm');
VACUUM pg_class, pg_attribute, pg_enum;
ALTER TABLE notes ADD kept text;
CREATE TABLE later (id int);
INSERT INTO later VALUES (4);
ALTER TYPE mood RENAME VALUE 'calm' TO 'serene';
CHECKPOINT;
COMMIT PREPARED 'survivor';
INSERT INTO other VALUES (5, 'committed');
-- Only now is it known that the other transaction has ended.
CHECKPOINT;
ALTER TABLE later RENAME TO last;
ALTER TABLE notes RENAME kept TO still_kept;
INSERT INTO last VALUES (6);
INSERT INTO notes VALUES (7, 'serene', 'seven');
