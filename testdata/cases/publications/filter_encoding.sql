-- Filters count characters of the database's encoding, and match none across a character's edge.
-- versions: 15-18
-- initdb: -E EUC_JP
CREATE TABLE patterns (t text);
CREATE TABLE parts (t text);
CREATE PUBLICATION pub FOR TABLE patterns WHERE (t LIKE '__' OR t LIKE E'%\xa2\xa4%'),
    parts WHERE (strpos(t, E'\xa2\xa4') = 2 OR length(t) = 1 OR right(t, -2) = 'a');
-- start
INSERT INTO patterns VALUES (E'\xa4\xa2'), (E'\xa4\xa2\xa4\xa4'), (E'\xa4\xa2\xa4\xa4a'), (E'\x8f\xb0\xa1a'), (E'a\xa2\xa4b');
INSERT INTO parts SELECT * FROM patterns;
