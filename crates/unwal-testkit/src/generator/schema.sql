-- Lists what this connection sees of the generated objects. schema.rs reads the lines.
PREPARE objects AS
WITH schemas AS (
    SELECT oid FROM pg_namespace
    WHERE oid = pg_my_temp_schema() OR nspname !~ '^(pg_|information_schema$|tools$)'
), tables AS (
    SELECT oid, relkind, relpersistence, relnamespace, relispartition, reloptions FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'm') AND relnamespace IN (SELECT oid FROM schemas)
), locks AS MATERIALIZED (
    SELECT relation, bool_or(mode ~ '^(Share|ShareRowExclusive|Exclusive|AccessExclusive)Lock') AS bars_rows
    FROM pg_locks WHERE relation >= 16384 AND pid IS DISTINCT FROM pg_backend_pid() GROUP BY relation
)
SELECT line FROM (
    SELECT 1, oid::int8, concat_ws('|', 'schema', oid, oid::regnamespace)
    FROM schemas WHERE oid <> pg_my_temp_schema()
    UNION ALL
    SELECT 2, t.oid::int8, concat_ws('|', 'type', t.oid, t.oid::regtype, t.typnamespace, b.oid, b.typname)
    FROM pg_type t JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE t.oid >= 16384 AND t.typtype IN ('e', 'd')
    UNION ALL
    SELECT 3, oid::int8, concat_ws('|', 'label', enumtypid, quote_literal(enumlabel)) FROM pg_enum
    UNION ALL
    SELECT 4, oid::int8, concat_ws('|', 'table', oid, oid::regclass, relnamespace, relkind, relpersistence,
        relispartition, coalesce((SELECT min(inhparent) FROM pg_inherits WHERE inhrelid = tables.oid), 0),
        EXISTS (SELECT FROM pg_partitioned_table WHERE partdefid = tables.oid),
        relation IS NOT NULL, bars_rows IS TRUE, reloptions::text ~ 'user_catalog_table' IS TRUE)
    FROM tables LEFT JOIN locks ON relation = oid
    UNION ALL
    SELECT 5, a.attrelid::int8 * 10000 + attnum, concat_ws('|', 'column', attrelid, quote_ident(attname), atttypid,
        (SELECT typname FROM pg_type WHERE oid = atttypid), attgenerated <> '', attinhcount > 0)
    FROM tables, LATERAL (SELECT * FROM pg_attribute WHERE attrelid = tables.oid AND attnum > 0 OFFSET 0) a
    WHERE NOT attisdropped AND attname <> 'id'
    UNION ALL
    SELECT 6, indexrelid::int8, concat_ws('|', 'index', indrelid, indexrelid::regclass,
        (SELECT quote_ident(relname) FROM pg_class WHERE oid = indexrelid), indisprimary)
    FROM pg_index WHERE indrelid >= 16384 AND indrelid IN (SELECT oid FROM tables) AND indisvalid
) lines (part, place, line) ORDER BY part, place;
