-- Values and defaults that the cases in testdata/cases/types lack. An extension that is not installed is left out.
CREATE FUNCTION seeds.store(extension text, type text, VARIADIC literals text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF extension <> '' THEN
        IF NOT EXISTS (SELECT FROM pg_available_extensions WHERE name = extension) THEN RETURN; END IF;
        EXECUTE format('CREATE EXTENSION IF NOT EXISTS %I', extension);
    END IF;
    EXECUTE format('CREATE TABLE %I AS SELECT literal::%s AS one, ARRAY[literal::%2$s, NULL] AS many FROM unnest($1) literal',
        'of ' || type, type) USING literals;
END $$;
SET client_min_messages = warning;
SELECT seeds.store('hstore', 'hstore', 'a=>1, "b \"c"=>NULL, dd=>""');
SELECT seeds.store('ltree', 'ltree', 'top.middle.leaf');
SELECT seeds.store('ltree', 'lquery', 'top.*{1,2}.!a|b@*%.c{2,}.*');
SELECT seeds.store('ltree', 'ltxtquery', 'a & !(b@ | c*%) & d');
SELECT seeds.store('vector', 'vector', '[1.5,-2,1e20]');
SELECT seeds.store('vector', 'halfvec', '[1.5,-2,0.00001]');
SELECT seeds.store('vector', 'sparsevec', '{1:1.5,3:-2}/5');
SELECT seeds.store('postgis', 'geometry', 'SRID=4326;POINT(1 2)', 'POINT EMPTY', 'LINESTRING ZM (0 0 1 2, 1 1 1 2, 3 3 1 2)',
    'POLYGON((0 0, 4 0, 4 4, 0 0), (1 1, 2 1, 2 2, 1 1))', 'CURVEPOLYGON(CIRCULARSTRING(0 0, 2 0, 0 0))',
    'GEOMETRYCOLLECTION(MULTIPOINT(1 2), GEOMETRYCOLLECTION(TRIANGLE((0 0, 1 0, 1 1, 0 0))))');
SELECT seeds.store('postgis', 'geography', 'POINT(1 2)', 'LINESTRING(0 0, 1 1, 2 3)');
SELECT seeds.store('postgis', 'box2d', 'BOX(0 0, 1.5 2)');
SELECT seeds.store('postgis', 'box3d', 'BOX3D(0 0 0, 1.5 2 3)');
SELECT seeds.store('', 'jsonpath', '$.a[1 to last, 2].**{1 to 3}.datetime("HH") ? (exists(@.b) || (@ starts with $x) is unknown)',
    '-(1 + 2) * $."a b".decimal(5, 2).keyvalue().*[*] % 3', 'strict $ ? (!(@.time(2) == null) && @ like_regex "a" flag "sq")');
SELECT seeds.store('', 'tsquery', 'a <2> (b | !c:*AB) <-> ''d e''');
SELECT seeds.store('', 'xml', '<?xml version="1.1" encoding="UTF-8" standalone="yes"?><a/>');
SELECT seeds.store('', 'aclitem', 'postgres=ar*w/postgres');
SELECT seeds.store('', 'regprocedure', 'abs(int)');
SELECT seeds.store('', 'regoperator', '+(int,int)');
SELECT seeds.store('', 'regconfig', 'english');
SELECT seeds.store('', 'pg_namespace', '(1,name,10,{postgres=U/postgres})');
SELECT seeds.store('', 'nummultirange', '{(,1.5],[2,3),(4,5),(6,7),(8,9),(10,)}');
SELECT seeds.store('', 'tstzrange', '[2024-01-01,infinity)', 'empty');
CREATE TABLE defaults (a serial, b text DEFAULT 'it''s' || 1::text COLLATE "C", c timestamptz DEFAULT current_timestamp(2),
    d numeric(5, 1) DEFAULT -1.5, e int[] DEFAULT ARRAY[1, NULL], f bool DEFAULT (NOT (1 = ANY ('{1}') AND now() IS NULL)),
    g varchar(3) DEFAULT coalesce(current_user, CASE WHEN true THEN 'a' END), h int8 GENERATED ALWAYS AS (a * 2) STORED);
