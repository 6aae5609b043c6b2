-- Messages that are not text, which only a binary peek can show.
-- skip: text text-spill text-local
-- start
SELECT pg_logical_emit_message(transactional, 'bytes', (SELECT string_agg(set_byte('\x00', 0, i), '') FROM generate_series(0, 255) i))
FROM unnest('{true,false}'::bool[]) transactional;
