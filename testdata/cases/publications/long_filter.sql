-- Filters so long that the catalog keeps them out of line, from before and after the start, through a rewrite.
-- versions: 15-18
CREATE TABLE first (id text PRIMARY KEY);
CREATE TABLE second (id text PRIMARY KEY);
SELECT string_agg(quote_literal(md5(i::text)), ', ') AS list FROM generate_series(1, 200) i \gset
CREATE PUBLICATION pub FOR TABLE first WHERE (id IN (:list));
-- start
SELECT string_agg(quote_literal(md5(i::text)), ', ') AS list FROM generate_series(199, 400) i \gset
ALTER PUBLICATION pub ADD TABLE second WHERE (id IN (:list));
INSERT INTO first SELECT md5(i::text) FROM generate_series(197, 202) i;
VACUUM FULL pg_publication_rel;
INSERT INTO second SELECT id FROM first;
ALTER PUBLICATION pub SET TABLE first WHERE (id IN (:list));
DELETE FROM first;
