-- Each paragraph is a step, and its arrows are what must arrive. The steps run twice, with a row between any two:
-- `apart`, where each statement commits, and `together` in one transaction. SCHEMA_ stands for that word.

CREATE TABLE t (id int PRIMARY KEY, name varchar(10) NOT NULL, n serial);
INSERT INTO t VALUES (1, 'a'), (2, 'b');
--> table_created t [id:integer, name:character varying(10), n:integer] [id] default false null
--> insert t
--> insert t

ALTER TABLE t ADD plain text;
--> column_added t plain:text $t.plain

ALTER TABLE t ADD constant numeric(30, 4) DEFAULT 12345678901234567890.5;
--> column_added t constant:numeric(30,4) $t.constant

ALTER TABLE t ADD stable timestamptz DEFAULT now(), ADD list text[] DEFAULT '{a,NULL,"b c"}', ADD class regclass DEFAULT 'mark';
--> column_added t stable:timestamp with time zone $t.stable
--> column_added t list:text[] $t.list
--> column_added t class:regclass $t.class

ALTER TABLE t ADD replaced int DEFAULT 1, ALTER replaced SET DEFAULT 2;
--> column_added t replaced:integer $t.replaced

ALTER TABLE t ADD later int, ALTER later SET DEFAULT 2;
--> column_added t later:integer $t.later

ALTER TABLE t ADD volatile float8 DEFAULT random();
--> column_added t volatile:double precision $t.volatile
--> table_rewritten t

ALTER TABLE t ADD chance float8 DEFAULT random(), ADD beside int DEFAULT 7, ADD empty int;
--> column_added t chance:double precision $t.chance
--> column_added t beside:integer $t.beside
--> column_added t empty:integer $t.empty
--> table_rewritten t

ALTER TABLE t ADD counted int GENERATED ALWAYS AS IDENTITY;
--> column_added t counted:integer $t.counted
--> table_rewritten t

ALTER TABLE t ADD doubled int GENERATED ALWAYS AS (n * 2) STORED;
--> column_added t doubled:integer $t.doubled
--> table_rewritten t

-- since 18
ALTER TABLE t ADD tripled int GENERATED ALWAYS AS (n * 3) VIRTUAL;
--> column_added t tripled:integer $t.tripled

ALTER TABLE t DROP plain, ADD plain bool DEFAULT true;
--> column_dropped t plain 4
--> column_added t plain:boolean $t.plain

ALTER TABLE t RENAME name TO title;
UPDATE t SET title = 'c' WHERE id = 1;
ALTER TABLE t RENAME title TO label;
ALTER TABLE t RENAME label TO name;
--> column_renamed t title:character varying(10) name
--> update t
--> column_renamed t label:character varying(10) title
--> column_renamed t name:character varying(10) label

ALTER TABLE t ALTER name TYPE varchar(20);
--> column_retyped t name:character varying(20) character varying(10)

ALTER TABLE t ALTER id TYPE bigint;
--> column_retyped t id:bigint integer
--> table_rewritten t

ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, name);
--> key_changed t [id, name] [id]

ALTER TABLE t DROP CONSTRAINT t_pkey;
--> key_changed t [] [id, name]

CREATE UNIQUE INDEX by_id ON t (id);
ALTER TABLE t ADD PRIMARY KEY USING INDEX by_id;
--> key_changed t [id] []

CREATE UNIQUE INDEX by_name ON t (name) INCLUDE (n);
ALTER TABLE t REPLICA IDENTITY USING INDEX by_name;
--> identity_changed t index default [name]

ALTER TABLE t ALTER name TYPE text;
--> column_retyped t name:text character varying(20)

-- only apart
REINDEX TABLE CONCURRENTLY t;
CREATE INDEX CONCURRENTLY ON t (n);
VACUUM (FREEZE, ANALYZE) t;

ALTER TABLE t REPLICA IDENTITY USING INDEX by_id;
--> identity_changed t index index [id]

ALTER TABLE t REPLICA IDENTITY NOTHING;
--> identity_changed t nothing index []

ANALYZE t;
GRANT SELECT, UPDATE (name) ON t TO PUBLIC;
GRANT USAGE ON SCHEMA SCHEMA_ TO PUBLIC;
CREATE INDEX by_n ON t (n);
ALTER INDEX by_n RENAME TO by_number;
REINDEX TABLE t;
COMMENT ON TABLE t IS 'a table';
ALTER TABLE t SET (fillfactor = 50), ALTER name SET STATISTICS 5;
CREATE VIEW v AS SELECT 1 AS one;
ALTER VIEW v RENAME one TO two;
CREATE TYPE pair AS (a int);
ALTER TYPE pair ADD ATTRIBUTE b int;

CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY);
INSERT INTO scratch VALUES (1);
ALTER TABLE scratch ADD chance float8 DEFAULT random();
ALTER TABLE scratch RENAME TO scrap;
INSERT INTO t VALUES (3, 'e');
DROP TABLE scrap;
--> insert t

CLUSTER t USING by_id;
--> table_rewritten t

-- only apart
VACUUM FULL t;
--> table_rewritten t

-- only apart
BEGIN;
ALTER TABLE t ADD never int;
ROLLBACK;
BEGIN;
ALTER TABLE t ADD prepared int DEFAULT 4;
PREPARE TRANSACTION 'ddl';
COMMIT PREPARED 'ddl';
--> column_added t prepared:integer $t.prepared

-- only together
SAVEPOINT undone;
ALTER TABLE t ADD never float8 DEFAULT random(), DROP constant;
ALTER TABLE t RENAME TO never;
DELETE FROM never;
DROP TABLE never;
CREATE TABLE never ();
ROLLBACK TO undone;
ALTER TABLE t ADD kept int DEFAULT 3;
RELEASE undone;
--> column_added t kept:integer $t.kept

CREATE TABLE log (n int);
CREATE FUNCTION logged() RETURNS float8 LANGUAGE sql AS 'INSERT INTO log VALUES (1) RETURNING random()';
ALTER TABLE t ADD noisy float8 DEFAULT logged();
--> table_created log [n:integer] [] default false null
--> column_added t noisy:double precision $t.noisy
--> table_rewritten t
--> insert log
--> insert log
--> insert log

ALTER TABLE t RENAME TO u;
TRUNCATE u RESTART IDENTITY;
--> table_renamed u t
--> truncate

CREATE SCHEMA SCHEMA__1;
ALTER TABLE u SET SCHEMA SCHEMA__1;
ALTER SCHEMA SCHEMA__1 RENAME TO SCHEMA__2;
--> table_renamed u u
--> table_renamed u u

DROP SCHEMA SCHEMA__2 CASCADE;
--> table_dropped u

CREATE TABLE copied AS SELECT 1 AS id, string_agg(md5(n::text), '') AS doc FROM generate_series(1, 500) n;
--> table_created copied [id:integer, doc:text] [] default false null
--> insert copied

ALTER TABLE copied REPLICA IDENTITY FULL;
--> identity_changed copied full default [id, doc]

DROP TABLE copied;
CREATE TABLE copied (id text PRIMARY KEY);
--> table_dropped copied
--> table_created copied [id:text] [id] default false null

ALTER TABLE copied DROP id;
--> key_changed copied [] [id]
--> column_dropped copied id 1

CREATE TYPE mood AS ENUM ('low', 'high');

ALTER TYPE mood ADD VALUE 'fair' BEFORE 'high';
ALTER TYPE mood ADD VALUE IF NOT EXISTS 'fair';
ALTER TYPE mood RENAME VALUE 'low' TO 'sad';
--> enum_label_added mood fair
--> enum_label_renamed mood sad low

-- So many labels in one gap make the server renumber them all.
SELECT format('ALTER TYPE mood ADD VALUE %L AFTER ''sad''', n) FROM generate_series(1, 24) n \gexec
--> enum_label_added mood 1
--> enum_label_added mood 2
--> enum_label_added mood 3
--> enum_label_added mood 4
--> enum_label_added mood 5
--> enum_label_added mood 6
--> enum_label_added mood 7
--> enum_label_added mood 8
--> enum_label_added mood 9
--> enum_label_added mood 10
--> enum_label_added mood 11
--> enum_label_added mood 12
--> enum_label_added mood 13
--> enum_label_added mood 14
--> enum_label_added mood 15
--> enum_label_added mood 16
--> enum_label_added mood 17
--> enum_label_added mood 18
--> enum_label_added mood 19
--> enum_label_added mood 20
--> enum_label_added mood 21
--> enum_label_added mood 22
--> enum_label_added mood 23
--> enum_label_added mood 24

DROP TYPE mood;

CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10);
CREATE TABLE high (id int PRIMARY KEY);
INSERT INTO whole VALUES (1), (2);
--> table_created whole [id:integer] [id] default true null
--> table_created low [id:integer] [id] default false whole
--> table_created high [id:integer] [id] default false null
--> insert low
--> insert low

ALTER TABLE whole ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO whole VALUES (11);
--> partition_attached high whole
--> insert high

ALTER TABLE whole ADD note text DEFAULT 'none';
--> column_added whole note:text $whole.note
--> column_added low note:text $low.note
--> column_added high note:text $high.note

ALTER TABLE whole DETACH PARTITION high;
--> partition_detached high whole

-- since 14
-- only apart
ALTER TABLE whole DETACH PARTITION low CONCURRENTLY;
ALTER TABLE whole ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
--> partition_detached low whole
--> partition_attached low whole

DROP TABLE whole;
--> table_dropped low
--> table_dropped whole

CREATE TABLE heir () INHERITS (log);
--> table_created heir [n:integer] [] default false null

ALTER TABLE heir NO INHERIT log;

CREATE DOMAIN positive AS int CHECK (VALUE > 0);
ALTER TABLE log ADD amount public.mark, ADD checked positive DEFAULT 5;
--> column_added log amount:mark $log.amount
--> column_added log checked:SCHEMA_.positive $log.checked
--> table_rewritten log

ALTER TABLE log ADD bare positive;
--> column_added log bare:SCHEMA_.positive $log.bare
--> table_rewritten log

-- only together
ALTER TABLE log ADD unset int, ADD filled int, ADD shifted int DEFAULT 1, ADD long text;
ALTER TABLE log ALTER unset SET DEFAULT 2, ALTER filled TYPE int USING random() * 1e9, ALTER shifted TYPE bigint USING shifted + 1,
    ALTER long TYPE text USING repeat('long', 100000);
--> column_added log unset:integer $log.unset
--> column_added log filled:integer $log.filled
--> column_added log shifted:bigint $log.shifted
--> column_added log long:text $log.long
--> table_rewritten log

-- One row in each partition: there the value is known, and in the whole table only if they agree.
CREATE TABLE halves (id int) PARTITION BY LIST (id);
CREATE TABLE one PARTITION OF halves FOR VALUES IN (1);
CREATE TABLE two PARTITION OF halves FOR VALUES IN (2);
INSERT INTO halves VALUES (1), (2);
ALTER TABLE halves ADD chance float8 DEFAULT random(), ADD checked positive DEFAULT 5;
--> table_created halves [id:integer] [] default true null
--> table_created one [id:integer] [] default false halves
--> table_created two [id:integer] [] default false halves
--> insert one
--> insert two
--> column_added halves chance:double precision $halves.chance
--> column_added one chance:double precision $one.chance
--> column_added two chance:double precision $two.chance
--> column_added halves checked:SCHEMA_.positive $halves.checked
--> column_added one checked:SCHEMA_.positive $one.checked
--> column_added two checked:SCHEMA_.positive $two.checked
--> table_rewritten one
--> table_rewritten two

CREATE MATERIALIZED VIEW summary AS SELECT 1 AS id WITH NO DATA;
--> table_created summary [id:integer] [] default false null

REFRESH MATERIALIZED VIEW summary;
--> table_rewritten summary

ALTER TABLE log SET UNLOGGED;
--> table_rewritten log
