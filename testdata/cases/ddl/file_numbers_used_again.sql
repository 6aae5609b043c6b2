-- The OID counter comes round, and other tables get the file numbers of a dropped table and of a catalog.
-- publish: insert, truncate
CREATE TABLE numbers (number oid);
CREATE TABLE heir_of_table (flag bool, id int8);
CREATE TABLE heir_of_catalog (id int2);
-- restart-with-next-oid: 20000
CREATE TABLE first (id int, note text);
-- restart-with-next-oid: 30000
VACUUM FULL pg_enum;
INSERT INTO numbers VALUES (pg_relation_filenode('first')), (pg_relation_filenode('pg_enum'));
-- start
INSERT INTO first VALUES (1, 'the first owner');
DROP TABLE first;
VACUUM FULL pg_enum;
-- restart-with-next-oid: 20000
TRUNCATE heir_of_table;
INSERT INTO heir_of_table VALUES (true, 2);
-- restart-with-next-oid: 30000
TRUNCATE heir_of_catalog;
INSERT INTO heir_of_catalog VALUES (3);
DELETE FROM heir_of_catalog;
DO $$ BEGIN
    ASSERT (SELECT count(*) FROM pg_class JOIN numbers ON number = relfilenode) = 2;
END $$;
-- The dropped table's OID comes free when its dead row is gone.
DROP TABLE heir_of_table;
-- consume
VACUUM pg_class;
-- restart-with-next-oid: 20000
CREATE TABLE second (made timestamp);
INSERT INTO second VALUES ('2020-01-01');
DO $$ BEGIN ASSERT 'second'::regclass::oid = 20000; END $$;
