-- Values on either side of each bound of the quick way to print them.
CREATE TABLE documents (j jsonb);
CREATE TABLE lists (words text[], numbers int[], times timestamptz[], amounts numeric[], ids uuid[], flags bool[], parts jsonb[]);
CREATE TABLE scalars (i int8, n numeric, f float8, r float4, d date, t timestamp);
-- start
INSERT INTO documents VALUES ('{}'), ('[]'), ('1'), ('"a"'), ('[[], {}, [[]], {"a": {}}]'), ('{"": ""}'),
    ('{"a": null, "bb": true, "ccc": false, "d": -1.50, "e": "x", "f": [1, {"g": 2}], "h": 1e20, "i": 1e-9}'),
    ('{"it''s": 1}'), ('["it''s"]'), ('["a\"b"]'), ('["a\\b"]'), ('["a\nb"]'), ('{"é": "\u007f"}');
INSERT INTO documents SELECT (repeat('[', n) || '7' || repeat(']', n))::jsonb FROM generate_series(7, 11) n;
INSERT INTO documents SELECT jsonb_build_object(repeat('k', n), repeat('v', 70 - n), 'z', n) FROM generate_series(0, 70) n;
INSERT INTO documents SELECT jsonb_build_array(repeat('v', n), 12345678.12345678, true) FROM generate_series(975, 1030) n;
INSERT INTO documents SELECT (SELECT jsonb_object_agg('k' || i, i) FROM generate_series(1, n) i) FROM generate_series(14, 34) n;
INSERT INTO documents SELECT to_jsonb(ARRAY(SELECT i::text FROM generate_series(1, n) i)) FROM generate_series(30, 66, 3) n;

INSERT INTO lists (words) VALUES ('{}'), ('{a}'), ('{a,NULL}'), ('{{a},{b}}'), ('[0:1]={a,b}'),
    (ARRAY['', 'null', 'NULL', 'nulls', 'a b', 'a,b', '{', '}', E'\t', 'é']), (ARRAY['it''s']), (ARRAY['a"b']), (ARRAY['a\b']);
INSERT INTO lists (words) SELECT ARRAY[repeat('w', n), 'a b'] FROM generate_series(1005, 1030) n;
INSERT INTO lists (numbers, times, amounts, ids, flags, parts) VALUES
    ('{1,-2147483648,100000000}', '{2024-02-29 12:00:00.5,2000-01-01}', '{1.5,-0.001}', ARRAY[md5('')::uuid], '{t,f}', '{[1],"[1, 2]"}'),
    (ARRAY(SELECT generate_series(1, 300)), '{2024-01-01,infinity}', '{1,NaN}', NULL, '{t,NULL}', ARRAY['{"a": 1}'::jsonb]);

INSERT INTO scalars (i, n, f, r)
SELECT sign * (10::numeric ^ power - less), sign * round(10::numeric ^ (power - 9) - less / 1e9, power % 11),
       sign * (10::float8 ^ (power - 2) - less), sign * 10::float8 ^ (power - 6) * (1 - less / 1e7)
FROM generate_series(0, 18) power, generate_series(0, 1) less, (VALUES (1), (-1)) signs (sign);
INSERT INTO scalars (d, t) SELECT moment::date, moment FROM unnest(ARRAY[
    '0001-01-01 BC', '0001-01-01', '0002-11-30 23:59:59.999999', '0999-12-31 00:00:00.1', '9890-01-01', '9999-12-31', '10000-01-01', 'infinity'
]::timestamp[]) moment;
