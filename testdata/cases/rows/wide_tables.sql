-- NULL bitmaps at byte edges, the most columns that a table can have, and every mix of alignments.
SELECT format('CREATE TABLE wide_%s (%s)', n, string_agg(format('c%s %s', i, (ARRAY['bool', 'int8', 'int2', 'text', 'int4', 'bool', 'timestamp'])[i % 7 + 1]), ', ' ORDER BY i)),
       format('ALTER TABLE wide_%s REPLICA IDENTITY FULL', n)
FROM unnest('{7,8,9,16,17,64,65,72,73,1600}'::int[]) n, generate_series(1, n) i GROUP BY n \gexec
CREATE TABLE holes (a bool, gone int8, b text, gone_too text, c name, d int2, last_gone int4);
INSERT INTO holes VALUES (true, 1, 'b', 'dropped', 'c', 2, 3);
ALTER TABLE holes DROP gone, DROP gone_too, DROP last_gone, ADD e int8, REPLICA IDENTITY FULL;
-- start
SELECT format('INSERT INTO wide_%s VALUES (%s)', n, string_agg(
           CASE WHEN i % every = 0 THEN 'NULL'
           ELSE (ARRAY['true', i::text, i::text, quote_literal(repeat('t', i % 5)), i::text, 'false', '''2020-02-02'''])[i % 7 + 1] END, ', ' ORDER BY i))
FROM unnest('{7,8,9,16,17,64,65,72,73,1600}'::int[]) n, unnest('{1,2,3,8,9999}'::int[]) every, generate_series(1, n) i
WHERE n < 1600 OR every <= 3 GROUP BY n, every ORDER BY n, every \gexec
SELECT format('UPDATE wide_%s SET c1 = NULL, c2 = 2', n), format('DELETE FROM wide_%s', n) FROM unnest('{8,9,65,1600}'::int[]) n \gexec
INSERT INTO holes VALUES (false, 'new', 'name', 4, 5);
DELETE FROM holes;
