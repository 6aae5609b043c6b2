-- Tables over every type, and seeded random changes to them. A type's samples are alike on purpose:
-- `=` holds between many of them, so a loose comparison picks the wrong row.
CREATE SCHEMA tools;
CREATE SCHEMA extras;
CREATE EXTENSION citext SCHEMA extras;
CREATE EXTENSION hstore SCHEMA extras;
CREATE EXTENSION ltree SCHEMA extras;
CREATE TYPE "Mood" AS ENUM ('ok', 'it''s', E'a\\b\n', '');
CREATE DOMAIN mood_domain AS "Mood";
CREATE DOMAIN amount AS numeric;
CREATE DOMAIN count AS int;
CREATE TYPE pair AS (a numeric, b text);
CREATE TYPE text_range AS RANGE (subtype = text);
CREATE FUNCTION tools.noise(parts int) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5(part::text), '') FROM generate_series(1, parts) part $$;

CREATE TABLE tools.samples (number serial, type text, texts text[]);
INSERT INTO tools.samples (type, texts) SELECT * FROM (VALUES
    ('bool', ARRAY['t', 'f']), ('int2', '{-32768,0,32767}'), ('int4', '{-2147483648,7}'),
    ('int8', '{-9223372036854775808,9223372036854775807}'), ('oid', '{0,4294967295}'),
    ('float4', '{0,-0,NaN,1.0000001,1.0000002,-Infinity,1e-45}'),
    ('float8', '{0,-0,NaN,0.1,0.10000000000000002,1.7976931348623157e308,5e-324}'),
    ('numeric', '{1,1.0,1.00,NaN,-0.000000000000000000000000000001,1e100}'), ('numeric(6, 2)', '{1,-9999.99}'),
    ('money', '{-92233720368547758.08,1234.5}'),
    ('text', ARRAY['', ' ', 'NULL', 'it''s', E'a\n\\q\n\\.\n', E'\r\t\x01f\x7f', ':x :''x''', '\', 'é日本😀', tools.noise(300), repeat('ab', 9000)]),
    ('varchar(9)', ARRAY['a', 'a ', 'A']), ('char(4)', ARRAY['a', '', 'abcd']), ('bpchar', ARRAY['ab', 'ab ', 'ab  ']),
    ('name', ARRAY['a', 'it''s']), ('"char"', ARRAY['a', '''', '\', '']),
    ('bytea', ARRAY['', '\x00275c', '\x' || tools.noise(300)]), ('bit(3)', '{101,100}'), ('varbit', ARRAY['', '10', '100']),
    ('date', ARRAY['2001-02-03', '2001-03-02', '0044-03-15 BC', 'infinity', '5874897-12-31']),
    ('time', '{24:00,00:00,01:02:03.000004}'), ('timetz', '{12:00+01,11:00+00,01:02:03-15:59:59}'),
    ('timestamp', ARRAY['2001-02-03 04:05:06.789', '-infinity', '4713-01-01 BC']),
    ('timestamptz', ARRAY['1900-01-02 03:04+00', '2024-10-27 00:30+00', '2024-10-27 01:30+00', '0001-01-01 BC']),
    ('interval', ARRAY['1 day', '24 hours', '1 mon', '30 days', '-1 day +2 hours', '-1 year -2 days -00:00:00.000001']),
    ('uuid', ARRAY[md5('a'), md5('b')]), ('pg_lsn', '{0/0,A/B}'), ('tid', ARRAY['(1,2)', '(0,0)']),
    ('xid', '{1,4294967295}'), ('xid8', '{5000000000}'), ('cid', '{1,2}'), ('pg_snapshot', ARRAY['10:20:12,15', '3:3:']),
    ('inet', '{192.0.2.1,192.0.2.1/24,2001:db8::1}'), ('cidr', '{192.0.2.0/24,::/0}'),
    ('macaddr', '{00:00:5e:00:53:01}'), ('macaddr8', '{00:00:5e:ef:10:00:00:01}'),
    ('json', ARRAY['{"a": 1}', '{"a":1}', 'null', E'"\\n''"', E'[\n]']),
    ('jsonb', ARRAY['1', '1.0', 'null', '{"a": ["\\", "''"]}', to_json(tools.noise(300))::text]),
    ('jsonpath', ARRAY['$.a', 'strict $[*] ? (@ like_regex "\\d''")']),
    ('xml', ARRAY['<a/>', '<a></a>', 'text <b/>', '', '<?xml version="1.0" standalone="yes"?><a/>']),
    ('tsvector', ARRAY['', 'a:1A ''it''''s''']), ('tsquery', ARRAY['a & !b', 'a <2> b:*']),
    ('point', ARRAY['(0,0)', '(-0,1e-9)']), ('line', ARRAY['{1,2,3}', '{2,4,6}']),
    ('lseg', ARRAY['[(0,0),(1,1)]', '[(0,0),(1,1.0000001)]']), ('box', ARRAY['(0,0),(1,4)', '(0,0),(2,2)']),
    ('path', ARRAY['[(0,0),(1,1)]', '((0,0),(5,5))']), ('polygon', ARRAY['((0,0),(1,1),(2,0))', '((1,1),(2,0),(0,0))']),
    ('circle', ARRAY['<(0,0),1>', '<(5,5),1>']), ('int2vector', ARRAY['1 2', '3']), ('oidvector', ARRAY['1 2', '3']),
    ('regclass', '{tools.samples,pg_class}'), ('regtype', '{pair,int4}'), ('regprocedure', '{tools.noise(int)}'),
    ('regnamespace', '{tools}'), ('regconfig', '{english}'), ('regrole', '{postgres}'), ('aclitem', '{=r/postgres}'),
    ('int4range', ARRAY['empty', '[1,5]', '(,)']), ('numrange', ARRAY['[1,2)', '[1.0,2)']),
    ('tstzrange', ARRAY['[2001-02-03,)', '[2001-03-02,infinity]']), ('text_range', ARRAY['["a b","z,''")']),
    ('nummultirange', ARRAY['{}', '{[1,2),[3,4)}', '{[1.0,2),[3,4)}']),
    ('"Mood"', enum_range(NULL::"Mood")::text[]), ('mood_domain', '{ok,it''s}'), ('amount', '{2,2.0}'), ('count', '{1,2}'),
    ('pair', ARRAY['(,)', '(1,)', '(1.0,)', '(1,"")']), ('int4[]', ARRAY['{}', '{NULL}', '{1}', '[0:0]={1}', '{{1},{2}}']),
    ('extras.citext', '{a,A,b}'), ('extras.hstore', ARRAY['', 'a=>NULL', '"it''s"=>"\\"']), ('extras.ltree', '{a.b,a}')
) samples (type, texts) WHERE to_regtype(type) IS NOT NULL;

-- `plain` has no key, `nested` holds the type within others, and `keyed` has it as its key if it can be one.
DO $$ DECLARE s record; BEGIN
    FOR s IN SELECT * FROM tools.samples LOOP
        EXECUTE format('CREATE TYPE holder_%1$s AS (v %2$s);
            CREATE TABLE plain_%1$s (v %2$s); ALTER TABLE plain_%1$s REPLICA IDENTITY FULL;
            CREATE TABLE nested_%1$s (v %2$s[], w holder_%1$s); ALTER TABLE nested_%1$s REPLICA IDENTITY FULL',
            s.number, s.type);
        BEGIN
            EXECUTE format('CREATE TABLE keyed_%1$s (v %2$s PRIMARY KEY, w %2$s)', s.number, s.type);
        EXCEPTION WHEN undefined_object THEN
            EXECUTE format('CREATE TABLE keyed_%1$s (id serial PRIMARY KEY, v %2$s, w %2$s)', s.number, s.type);
        END;
    END LOOP;
END $$;

CREATE PROCEDURE tools.log_old_rows() LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
    FOR n IN SELECT number FROM tools.samples LOOP
        EXECUTE format('ALTER TABLE keyed_%s REPLICA IDENTITY FULL', n);
    END LOOP;
END $$;

CREATE FUNCTION tools.pick(s tools.samples) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
    RETURN format('%L::%s', s.texts[floor(random() * (cardinality(s.texts) + 0.5)) + 1], s.type);
END $$;

CREATE PROCEDURE tools.work(seed int, steps int) LANGUAGE plpgsql AS $$
DECLARE samples tools.samples[] := ARRAY(SELECT t FROM tools.samples t ORDER BY number);
    s tools.samples; kind text; name text; v text; w text; one text; dice float8;
BEGIN
    PERFORM setseed(1.0 / (seed + 1));
    FOR step IN 1..steps LOOP
        s := samples[step % cardinality(samples) + 1];
        kind := (ARRAY['plain', 'plain', 'nested', 'keyed'])[floor(random() * 4) + 1];
        name := kind || '_' || s.number;
        v := tools.pick(s); w := tools.pick(s); dice := random();
        IF kind = 'nested' THEN
            v := format('ARRAY[%s]', v); w := format('ROW(%s)::holder_%s', w, s.number);
        END IF;
        one := format('ctid = (SELECT ctid FROM %s ORDER BY random() LIMIT 1)', name);
        BEGIN
            EXECUTE CASE
                WHEN dice < 0.4 AND kind = 'plain' THEN format('INSERT INTO %s VALUES (%s), (%s), (%2$s)', name, v, w)
                WHEN dice < 0.4 THEN format('INSERT INTO %s (v, w) VALUES (%s, %s)', name, v, w)
                WHEN dice < 0.6 OR dice < 0.75 AND kind = 'plain' THEN format('UPDATE %s SET v = %s WHERE %s', name, v, one)
                WHEN dice < 0.75 THEN format('UPDATE %s SET w = %s WHERE random() < 0.6', name, w)
                ELSE format('DELETE FROM %s WHERE %s', name, one) END;
        EXCEPTION WHEN unique_violation OR not_null_violation OR program_limit_exceeded THEN
        END;
        dice := random();
        IF dice < 0.01 THEN ROLLBACK; ELSIF dice < 0.2 THEN COMMIT; END IF;
    END LOOP;
END $$;
