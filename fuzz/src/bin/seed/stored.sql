CREATE SCHEMA seeds;
CREATE EXTENSION pageinspect SCHEMA seeds;

-- The fields on the first page of each table, without their length headers. Those that are compressed or out of line are NULL.
CREATE VIEW seeds.fields AS
SELECT c.oid AS relation, lp AS item, attnum, atttypid AS type,
    CASE WHEN attlen > 0 THEN t_attrs[attnum]
        WHEN get_byte(t_attrs[attnum], 0) = 1 THEN NULL
        WHEN get_byte(t_attrs[attnum], 0) & 1 = 1 THEN substr(t_attrs[attnum], 2)
        WHEN get_byte(t_attrs[attnum], 0) & 3 = 0 THEN substr(t_attrs[attnum], 5) END AS bytes
FROM (SELECT oid FROM pg_class WHERE oid >= 16384 AND relkind = 'r' AND pg_relation_size(oid) > 0 OFFSET 0) c
CROSS JOIN LATERAL seeds.heap_page_item_attrs(seeds.get_raw_page(c.oid::regclass::text, 0), c.oid)
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped;

-- Row filters and defaults, less the fields that unwal does not read, each with two rows.
CREATE VIEW seeds.expressions AS
WITH rows AS MATERIALIZED (
    SELECT relation, string_agg(type || ':' || coalesce(encode(bytes, 'hex'), 'null'), ' ' ORDER BY attnum) AS fields
    FROM seeds.fields WHERE item <= 2 GROUP BY relation, item)
SELECT regexp_replace(tree::text, ' :(location|list_start|list_end|varno|varnosyn|varattnosyn|varlevelsup|varreturningtype'
    '|varcollid|vartypmod|constbyval|opretset|funcretset|opcollid|funccollid) -?\d+| :varnullingrels \(b\)', '', 'g') AS tree, fields
FROM (SELECT prrelid, prqual FROM pg_publication_rel UNION ALL SELECT adrelid, adbin FROM pg_attrdef) e (relation, tree)
LEFT JOIN rows USING (relation);
