-- Each expression has a table, whose filter compares it with what the server computed for the row.
-- Every fifth row holds its neighbour's result instead, so that filters also reject rows.
-- versions: 15-18
CREATE PUBLICATION pub;
DO $$ BEGIN PERFORM setseed(0.5); END $$;
CREATE FUNCTION pick(VARIADIC choices text[]) RETURNS text LANGUAGE sql
    AS $$ SELECT CASE WHEN random() > 0.06 THEN choices[1 + floor(random() * cardinality(choices))] END $$;
CREATE FUNCTION number() RETURNS numeric LANGUAGE sql AS $$
    SELECT pick('0', '1', '-1', '2.50', '-0.5', '0.00001', '9999.9995', '10000', 'NaN', 'Infinity', '-Infinity', '1e45',
        '-123456789012345678901234567890.12345678901234567', round((random() * 2000 - 1000)::numeric, 3)::text,
        random()::text, (random() * 1e9)::text)::numeric $$;
CREATE FUNCTION word() RETURNS text LANGUAGE sql AS $$
    SELECT pick('', 'a', 'a ', 'A', 'abc', 'aXbXc', '  ab  ', 'größe', '日本語a', 'a%c', 'a_c', 'a\c', '%', '_', '%b%', 'a%', '%_c', 'X', 'b') $$;
CREATE FUNCTION moment() RETURNS timestamp LANGUAGE sql AS $$
    SELECT pick('infinity', '-infinity', '2000-01-01', '2024-02-29 23:59:59.999999', '2021-01-03 01:02:03.456', '0001-12-31 BC',
        '0101-03-31 12:00 BC', '1900-01-31', '2024-12-30', (timestamp '1970-01-01' + random() * interval '30000 days')::text)::timestamp $$;
CREATE FUNCTION document() RETURNS jsonb LANGUAGE sql AS $$
    SELECT pick('null', '1', '1.0', '"a"', 'true', '[]', '{}', '[1]', '["a", "b", [1, 2], {"a": 1}]', '[[1]]', '{"a": 1}',
        '{"a": [1, 2.5], "b": null}', '{"a": 1}', '{"a": {"b": "x\ny"}, "abc": false}', '{"a": 2.5, "b": "a"}')::jsonb $$;
CREATE UNLOGGED TABLE source AS SELECT id,
    pick('t', 'f')::bool AS p, pick('t', 'f')::bool AS q, pick('0', '1', '-1', '2', '3', '-2', '7', '32767', '-32768')::int2 AS s,
    pick('0', '1', '-1', '2', '5', '-3', '2147483647', '-2147483648')::int AS i,
    pick('0', '1', '-1', '9007199254740993', '9223372036854775807', '-9223372036854775808')::int8 AS l,
    number() AS n, number() AS m, number()::float8 AS f, pick('0', '-0', '0.1', '2.5', '-1.5', 'NaN', '3e38', '-Infinity')::float4 AS r,
    word() AS t, word() AS u, word()::varchar(9) AS v, word()::char(6) AS c, word()::name AS nm, word()::"char" AS ch,
    convert_to(word(), 'UTF8') AS b, md5(pick('a', 'b', 'c'))::uuid AS uu, moment()::date AS d, moment() AS ts,
    moment() AT TIME ZONE 'UTC' AS tz, moment()::time AS tm,
    pick('0', '1 month', '30 days', '720 hours', '-13 months 2 days', '1 year -00:00:00.5')::interval AS iv,
    document() AS j, document() AS k, pick('{}', '{1}', '{1,NULL}', '{{1,2},{5,-3}}', '{0,2}')::int[] AS ia,
    pick('{}', '{a}', '{a,b}', '{a,-1}', '{2,0}', '{a,NULL}')::text[] AS ta
    FROM generate_series(1, 100) AS id;
CREATE UNLOGGED TABLE checks (number serial, expression text, columns text);
INSERT INTO checks (expression) SELECT trim(expression, E' \n') FROM string_to_table($$
    p AND q; p OR q; NOT p; p < q; p IS TRUE; p IS NOT FALSE; p IS UNKNOWN; ia IS NOT NULL; (p, i) IS NULL; (p, i) IS NOT NULL;
    i <> 0 AND 6 / i > 1; i = 0 OR 6 / i > 1; 1 / i > 0 AND false; i IS DISTINCT FROM s; s < i; i >= l; l <> s; i::oid > 5; l::oid::int;
    f < r; r = r; n <= m; n = i; t = u; t < u; t COLLATE "POSIX" >= v; t ~<~ u; c = 'a'; c > u::char(3); c = t; nm = t; t < nm; ch < 'b';
    b > 'a'; uu < '8fffffff-0000-0000-0000-000000000000'; d < ts; ts = d; d >= '2000-01-01'; tz > '2000-01-01 00:00+00'; tm < '12:00';
    iv >= '1 month'; i IN (1, 2, NULL); i NOT IN (1, s); t IN ('a', 'größe'); c IN ('a', 'b'); i = ANY (ia); i < ALL (ia);
    l = ANY ('{1,-1}'); t LIKE ANY (ta); CASE WHEN p THEN i WHEN q THEN s END; CASE i WHEN 1 THEN t WHEN s THEN u ELSE 'x' END;
    CASE s WHEN CASE i WHEN 1 THEN 2 ELSE 0 END THEN 1 WHEN 1 THEN 2 END; COALESCE(i, s, 9); NULLIF(i, s); GREATEST(n, m, 1); LEAST(t, u);
    (i, t) < (s, u); (n, d) >= (m, ts); (i, p) = (s, q); s BETWEEN -1 AND i;
    s + s; i - s; l * i; l / i; i % s; -i; abs(l); i & s; l | i; s # 5::int2; ~i; s << 3; i << 31; l >> 2; l::int; i::int2; i::bool; p::int;
    f + r; r * r; f / r; r / 3::float4; round(f); ceil(r); floor(f); sign(f); f::int8; r::int; l::float4; l::float8; f::float4; f::numeric; r::numeric;
    n + m; n - m; n * m; n / m; n / 3; 1 / (n * m); l / 7.0; n % m; div(n, m); abs(n); sign(n); round(n); round(n, 2); round(n, -2) / 7; trunc(n, 1);
    floor(n); ceil(n); n::int; n::float8; n::float4; n::numeric(7, 3); n::numeric(3, -2);
    t LIKE u; t NOT LIKE '%a_'; t LIKE '___'; t LIKE '%\%%'; t ILIKE 'a%x_'; c LIKE 'a%  '; t LIKE u ESCAPE 'a'; t LIKE u ESCAPE ''; b LIKE '_______';
    t || u; lower(t); upper(v); length(t); length(c); octet_length(c); bit_length(t); substr(t, s); substring(t FROM s FOR i); substr(b, 2, 3);
    left(t, s); right(t, s); trim(t); ltrim(t, u); rtrim(t, 'ceß'); position(u IN t); strpos(t, 'e'); t ^@ u; replace(t, u, 'é');
    split_part(t, 'X', s); split_part(t, u, -1); t::varchar(2); octet_length(t::char(4)); c::text; t::name; nm::text; p::text; ch::int;
    d + s; d - s; s + d; d - date '2000-03-01'; ts + iv; d - iv; ts - timestamp '2001-01-01 12:00'; tm + iv; -iv + iv - iv; d + tm;
    ts::date; ts::time; d::timestamp; isfinite(d); extract(year FROM d); extract(epoch FROM d); extract(epoch FROM ts); extract(week FROM ts);
    extract(dow FROM d); extract(isodow FROM ts); extract(doy FROM d); extract(isoyear FROM d); extract(century FROM ts); extract(decade FROM d);
    extract(quarter FROM d); extract(second FROM ts); extract(hour FROM tm); date_part('month', d); date_part('milliseconds', ts);
    date_part('second', tm); date_part('epoch', ts); date_trunc('hour', ts); date_trunc('week', ts); date_trunc('quarter', ts);
    date_trunc('decade', ts); date_trunc('century', ts); date_trunc('millennium', ts);
    j = k; j -> 'a'; j ->> 'a'; j -> 0; j ->> -1; j #> ta; j #>> ta; j #>> '{a,b}'; j @> k; j <@ k; j @> '{"a": [1]}'; j ? t; j ? 'a'; j ?| ta;
    j ?& ta; j ?| ARRAY['b', t]; jsonb_typeof(j); jsonb_array_length(j); (j -> 'a')::int; j::numeric; j::float8; j::bool;
    tz AT TIME ZONE 'UTC'; ts AT TIME ZONE 'utc'; ia = '{1,NULL}'; ia = '[0:0]={1}'; ta <> ARRAY[t]; ta = '{}';
    ia @> ARRAY[1]; ia <@ '{0,1,2}'; ta && ARRAY[t]; cardinality(ia); array_length(ia, s)
$$, ';') AS expression;
UPDATE checks SET columns = (SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
    WHERE attrelid = 'source'::regclass AND (attname = 'id' OR expression ~ ('\m' || attname || '\M')));
DO $$ DECLARE each checks; BEGIN
    FOR each IN SELECT * FROM checks ORDER BY number LOOP
        EXECUTE format('CREATE TABLE t%s AS SELECT %s, %s AS result FROM source WITH NO DATA', each.number, each.columns, each.expression);
        EXECUTE format('ALTER PUBLICATION pub ADD TABLE t%s WHERE ((%s) IS NOT DISTINCT FROM result)', each.number, each.expression);
    END LOOP;
END $$;
-- start
DO $$ DECLARE each checks; usable int[]; BEGIN
    FOR each IN SELECT * FROM checks ORDER BY number LOOP
        usable := ARRAY(SELECT id FROM source);
        -- A row on which the expression fails would stop the server's stream.
        BEGIN
            EXECUTE format('SELECT count(%s) FROM source', each.expression);
        EXCEPTION WHEN data_exception OR feature_not_supported THEN
            FOR id IN 1..100 LOOP
                BEGIN
                    EXECUTE format('SELECT %s FROM source WHERE id = %s', each.expression, id);
                EXCEPTION WHEN data_exception OR feature_not_supported THEN
                    usable := array_remove(usable, id);
                END;
            END LOOP;
        END;
        EXECUTE format('INSERT INTO t%s SELECT %s, CASE WHEN id %% 5 = 0 THEN lag(%3$s) OVER (ORDER BY id) ELSE %3$s END
            FROM source WHERE id = ANY ($1)', each.number, each.columns, each.expression) USING usable;
    END LOOP;
END $$;
