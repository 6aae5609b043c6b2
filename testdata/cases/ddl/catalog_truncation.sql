-- VACUUM prunes the catalogs and cuts their ends off; new rows then get the same pages and line pointers.
-- conf: full_page_writes=off
CREATE PROCEDURE each_table(statement text) LANGUAGE plpgsql AS $$ BEGIN
    FOR i IN 1..120 LOOP EXECUTE format(statement, 't' || i); END LOOP;
END $$;
-- With no room left in them, the catalogs grow at their ends.
VACUUM FULL pg_class, pg_attribute;
CALL each_table('CREATE TABLE %s (id int, a int, b int)');
-- start
CALL each_table('INSERT INTO %1$s VALUES (1, 2, 3); DROP TABLE %1$s');
SELECT pg_relation_size('pg_class') AS class_size, pg_relation_size('pg_attribute') AS attribute_size \gset
-- consume
VACUUM pg_class, pg_attribute, pg_type;
-- This divides by zero unless both have shrunk.
SELECT 1 / (pg_relation_size('pg_class') < :class_size AND pg_relation_size('pg_attribute') < :attribute_size)::int;
CALL each_table('CREATE TABLE %s (flag bool)');
CALL each_table('ALTER TABLE %1$s RENAME flag TO is_set; INSERT INTO %1$s VALUES (true)');
-- consume
VACUUM FREEZE pg_class, pg_attribute, pg_type;
CALL each_table('ALTER TABLE %1$s ADD id int2; INSERT INTO %1$s VALUES (false, 4)');
