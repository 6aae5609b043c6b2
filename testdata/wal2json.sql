-- For wal2json: odd names, each kind of literal, each replica identity, truncation, messages and origins.
CREATE SCHEMA "odd, schema";
CREATE SCHEMA "*";
CREATE TYPE "Mood" AS ENUM ('so "so"', 'glad');
CREATE TYPE "odd, schema".pair AS (a int, b text);
CREATE DOMAIN code AS varchar(8);
CREATE DOMAIN amount AS numeric(8, 2);
CREATE DOMAIN price AS amount;
CREATE DOMAIN flag AS boolean;
CREATE DOMAIN blob AS bytea;
CREATE TABLE kinds (
    id int PRIMARY KEY, gone int, small smallint NOT NULL, big bigint, o oid, r real, d float8, n numeric,
    fixed numeric(6, 2), b boolean, bytes bytea, t text, v varchar(20), c char(3), bare bpchar, letter "char",
    letters "char"[], bits bit(3), at timestamptz(3), span interval day to second(1), j json, jb jsonb,
    u uuid, ints int[], texts varchar(5)[], mood "Mood", moods "Mood"[], pair "odd, schema".pair,
    during int4range, cash money, code code, amount amount, price price, flag flag, blob blob, codes code[]);
ALTER TABLE kinds DROP COLUMN gone;
CREATE TABLE "odd, schema"."a.b ""c"" \d" ("é ""x"" \" "Mood"[], "tab	bed" code, other int, PRIMARY KEY ("tab	bed", "é ""x"" \"));
CREATE TABLE "*"."*" (id int PRIMARY KEY);
CREATE TABLE "*"."größe" (id int PRIMARY KEY);
CREATE TABLE bare ();
CREATE TABLE keyless (id int, note text, doc text);
CREATE TABLE nothing (id int PRIMARY KEY, note text, doc text);
CREATE TABLE whole (id int PRIMARY KEY, note text, doc text);
CREATE TABLE whole_keyless (id int, note text, doc text);
CREATE TABLE indexed (id int NOT NULL, note text, doc text, serial_number int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, note text, doc text);
CREATE TABLE keyed (id int, note text, doc text, PRIMARY KEY (id) INCLUDE (note));
CREATE TABLE long_key (id text PRIMARY KEY, n int);
CREATE UNIQUE INDEX by_id ON indexed (id);
ALTER TABLE nothing REPLICA IDENTITY NOTHING;
ALTER TABLE whole REPLICA IDENTITY FULL;
ALTER TABLE whole_keyless REPLICA IDENTITY FULL;
ALTER TABLE bare REPLICA IDENTITY FULL;
ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_id;
ALTER TABLE long_key ALTER id SET STORAGE EXTERNAL;
SELECT pg_replication_origin_create('first'), pg_replication_origin_create('second');
-- start
INSERT INTO kinds VALUES (
    1, -2, 9223372036854775807, 4294967295, 1.5e-20, -1e300, 1234567890123456789012.5, 3.10, true, '\x00225cff',
    (SELECT string_agg(chr(i), '') FROM generate_series(1, 300) i), 'a "b" \c/', 'x', 'y ', 'q', '{a,b}', '101',
    '2024-02-29 12:00:00.125+01', '3 days 04:05:06.7', '{"a": "b\n"}', '{"a": [1, null]}',
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{{1,2},{3,NULL}}', '{"a b","\""}', 'so "so"', '{glad}', '(1,"x y")',
    '[1,5)', 12.5, 'ab', 1.5, 2.5, false, '\x01', '{ab}');
INSERT INTO kinds (id, small, r, d, n, amount, b, bytes, t) VALUES
    (2, 0, 'NaN', 'NaN', 'NaN', 'NaN', false, '\x616263', ''),
    (3, 0, 'Infinity', 'Infinity', 'Infinity', NULL, NULL, NULL, NULL),
    (4, 0, '-Infinity', '-Infinity', '-Infinity', 0, NULL, NULL, 'NaN'),
    (5, 0, '-0', '-0', 0, 0, NULL, NULL, 'null');
UPDATE kinds SET small = 7 WHERE id = 1;
BEGIN;
INSERT INTO "odd, schema"."a.b ""c"" \d" VALUES ('{glad}', 'k', 1);
UPDATE "odd, schema"."a.b ""c"" \d" SET other = 2;
DELETE FROM "odd, schema"."a.b ""c"" \d";
INSERT INTO "*"."*" VALUES (1);
INSERT INTO "*"."größe" VALUES (1);
INSERT INTO bare DEFAULT VALUES;
DELETE FROM bare;
COMMIT;
SELECT format(statement, name)
FROM unnest('{keyless,nothing,whole,whole_keyless,indexed,deferred,keyed}'::text[]) name, unnest(ARRAY[
    'ALTER TABLE %I ALTER doc SET STORAGE EXTERNAL',
    'INSERT INTO %I VALUES (1, NULL, repeat(''long'', 600)), (2, ''two'', NULL)',
    'UPDATE %I SET note = ''one'' WHERE id = 1',
    'UPDATE %I SET id = id + 10',
    'DELETE FROM %I']) WITH ORDINALITY steps (statement, step)
ORDER BY step, name \gexec
INSERT INTO long_key VALUES (repeat('key', 750), 1);
UPDATE long_key SET n = 2;
DELETE FROM long_key;
BEGIN;
SELECT pg_logical_emit_message(true, 'audit', 'first "in" line');
INSERT INTO keyed VALUES (1);
SELECT pg_logical_emit_message(false, 'ping', E'at\nonce');
SELECT pg_logical_emit_message(true, 'prüfen', '\x6375740061776179'::bytea);
TRUNCATE keyed, whole, "*"."*";
ALTER TABLE keyed ADD COLUMN added int, DROP COLUMN note;
INSERT INTO keyed VALUES (2, 'doc', 3);
COMMIT;
SELECT pg_logical_emit_message(false, '', '');
SELECT pg_replication_origin_session_setup('first');
INSERT INTO keyed VALUES (3);
SELECT pg_logical_emit_message(false, 'audit', 'from the first');
SELECT pg_replication_origin_session_reset();
SELECT pg_replication_origin_session_setup('second');
BEGIN;
SELECT pg_replication_origin_xact_setup('1/2', '2020-01-02 03:04:05+00');
INSERT INTO keyed VALUES (4);
COMMIT;
