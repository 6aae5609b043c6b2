//! Arrays, composites, domains, enums and ranges, within each other.

use crate::harness::{Store, each_server};

const TYPES: &str = r#"
    CREATE TYPE mood AS ENUM ('', 'NULL', 'not "ok"', 'a,b');
    CREATE DOMAIN note AS text; CREATE DOMAIN notes AS note[]; CREATE DOMAIN short_notes AS notes;
    CREATE TYPE text_range AS RANGE (subtype = text); CREATE TYPE float_range AS RANGE (subtype = float8);
    CREATE TYPE small_range AS RANGE (subtype = int2); CREATE TYPE array_range AS RANGE (subtype = float8[]);
    CREATE TYPE item AS (flag bool, gone int8, label text, weight float8, moods mood[], span text_range);
    CREATE TABLE crate (id int2, items item[], best item, body text); CREATE TYPE nothing AS ();
    CREATE FUNCTION maybe(value anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT CASE WHEN random() > 0.2 THEN value END';
    CREATE FUNCTION edges() RETURNS text LANGUAGE sql AS $$ SELECT (ARRAY['[]', '[)', '(]', '()'])[random_int(1, 4)] $$;
    CREATE FUNCTION random_span() RETURNS text_range LANGUAGE sql
        AS $$ SELECT text_range(maybe(least(a, b)), maybe(greatest(a, b)), edges()) FROM random_text(3) a, random_text(200) b $$;
    CREATE FUNCTION random_item() RETURNS item LANGUAGE sql AS $$
        SELECT maybe(true), maybe(7::int8), maybe(random_text(5)), maybe(random()), maybe(enum_range(NULL::mood)), maybe(random_span()) $$;
"#;

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn nested_values_print_as_the_server_does() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql(TYPES);
        let array = |element: &str| format!("ARRAY(SELECT maybe({element}) FROM generate_series(1, i % 12))");
        let range = |ty: &str, scale: &str| {
            format!(
                "{ty}(maybe((random_int(0, 20) * {scale})), maybe((random_int(20, 22) * {scale})), edges())"
            )
        };
        for (ty, element) in [
            ("text[]", "random_text(4)"),
            ("bool[]", "random() > 0.5"),
            ("int2[]", "random_int(-9, 9)"),
            ("float8[]", "random()"),
            ("name[]", "random_text(4)"),
            ("bytea[]", "random_bytes(4)"),
            ("macaddr[]", "left(md5(random()::text), 12)::macaddr"),
            ("box[]", "box(point(random(), 1), point(2, 3))"),
            ("path[]", "'[(1,2),(3,4)]'::path"),
            ("int2vector[]", "'1 2 3'::text"),
            ("short_notes", "random_text(4)"),
            ("text_range[]", "random_span()"),
            ("item[]", "random_item()"),
        ] {
            store.random(ty, 60, &array(element));
        }
        store
            .literals(
                "int[]",
                &[
                    "{}",
                    "[0:1][-1:0]={{1,NULL},{3,4}}",
                    "{{{{{{1}}}}}}",
                    "{{{1,2},{3,4}},{{5,6},{7,NULL}}}",
                    "[2147483645:2147483646]={1,2}",
                ],
            )
            .literals("text[]", &["{\"null\",\"Null\",nulls,\"\"}"])
            .literals("notes[]", &["{\"{a,\\\"b c\\\"}\",NULL,\"{}\"}"])
            .add("int[]", "SELECT ('{1,NULL}'::int[])[1:1]")
            .add("mood", "SELECT unnest(enum_range(NULL::mood))")
            .add("nothing", "SELECT ROW()::nothing")
            .random("item", 100, "random_item()")
            .random(
                "crate",
                40,
                &format!(
                    "ROW(i, {}, random_item(), repeat('wide ', i * 300))::crate",
                    array("random_item()")
                ),
            )
            .random("text_range", 100, "random_span()")
            .random("numrange", 100, &range("numrange", "0.5"))
            .random("int8range", 100, &range("int8range", "1"))
            .random("float_range", 100, &range("float_range", "0.1::float8"))
            .literals("small_range", &["[1,2]", "(,3)", "empty"])
            .literals("array_range", &["[\"{1.5}\",\"{2,3}\"]"]);
        // A row that is taken from a table keeps its compressed values.
        store.cluster.psql("INSERT INTO crate (body) VALUES (repeat('squeezed ', 3000))");
        store.add("crate", "SELECT crate FROM crate").add("crate[]", "SELECT array_agg(crate) FROM crate");
        if server.version() >= 14 {
            for (ty, part) in [
                ("text_multirange", "text_range(j || random_text(150), j || chr(1114111))"),
                ("float_multirange", "float_range(CASE WHEN j > 1 THEN j END, j + 0.5)"),
                ("small_multirange", "small_range((2 * j)::int2, (2 * j + 1)::int2)"),
                ("nummultirange", "numrange(j, j + random()::numeric)"),
                ("array_multirange", "array_range(ARRAY[j], ARRAY[j, 1])"),
            ] {
                store.random(
                    ty,
                    30,
                    &format!(
                        "(SELECT coalesce(range_agg({part}), '{{}}') FROM generate_series(1, i % 10) j)"
                    ),
                );
            }
        }
        store.compare(&[]);
        store.damage();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn older_composites_are_read_with_their_types_later_attributes() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql(
            "CREATE TYPE pair AS (gone text, kept int8); CREATE TABLE old AS SELECT ROW('wide', 1)::pair AS value;
             ALTER TYPE pair DROP ATTRIBUTE gone, ADD ATTRIBUTE added text;",
        );
        store.add("pair", "SELECT value FROM old UNION ALL SELECT ROW(2, 'new')::pair").compare(&[]);
    });
}
