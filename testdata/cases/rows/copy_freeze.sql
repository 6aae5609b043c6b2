-- COPY FREEZE into a new and a truncated table, and COPY of rows with NULLs and odd lengths.
CREATE TABLE truncated (id int PRIMARY KEY, label text);
-- start
BEGIN;
CREATE TABLE created (id int, label text);
ALTER TABLE created ALTER label SET STORAGE EXTERNAL;
COPY created FROM PROGRAM 'seq 1 1200 | awk ''{ printf "%d\t%0" ($1 % 300 ? $1 % 11 + 1 : 5000) "d\n", $1, $1 }''' (FREEZE);
TRUNCATE truncated;
COPY truncated FROM STDIN (FREEZE);
1	a
2	\N
3	abc
4	it's
\.
COMMIT;
COPY truncated FROM STDIN;
5	onto a page that has rows
\.
UPDATE truncated SET label = 'thawed' WHERE id = 2;
