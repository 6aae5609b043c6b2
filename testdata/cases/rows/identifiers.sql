-- Every keyword of the server as a column name, and names that need quotes for other reasons.
-- publish: insert, truncate
SELECT format('CREATE TABLE keywords (%s)', string_agg(format('%I int2', word), ', ')) FROM pg_get_keywords() \gexec
-- These are keywords in some versions only.
CREATE TABLE recent (system_user_ int, "system_user" int, "json" int, "json_array" int, "json_table" int, "merge_action" int, "normalize" int);
CREATE SCHEMA "order";
CREATE SCHEMA "a.b";
CREATE TABLE "order"."table" ("1st" int, "a$" int, _ok int, ok1 int, "UPPER" int, " " int, "a""b" int, "it's" int, "naïve" int, "a[b]:c" int, U&"new\000Aline" int);
CREATE TABLE "a.b"."""" (exactly_sixty_three_bytes_long_which_is_the_most_a_name_can_hold int);
CREATE TABLE no_columns ();
-- start
INSERT INTO keywords DEFAULT VALUES;
INSERT INTO recent DEFAULT VALUES;
INSERT INTO "order"."table" DEFAULT VALUES;
INSERT INTO "a.b"."""" VALUES (1);
INSERT INTO no_columns DEFAULT VALUES;
DELETE FROM no_columns;
TRUNCATE "order"."table", "a.b"."""", no_columns;
