//! JSON, XML and text search.

use unwal_testkit::{Config, Server};

use crate::harness::{Store, each_server};

/// Makes `pick(a, b, ...)`, which gives one of its arguments.
pub(crate) const PICK: &str = "CREATE FUNCTION pick(VARIADIC choices text[]) RETURNS text LANGUAGE sql
    AS $$ SELECT choices[random_int(1, cardinality(choices))] $$;";

const RANDOM_JSON: &str = "
    CREATE FUNCTION random_json(depth int) RETURNS jsonb LANGUAGE plpgsql AS $$
    DECLARE
        -- Every 32nd child is stored with its end instead of its length.
        size int := random_int(0, CASE depth WHEN 1 THEN 70 ELSE 4 END);
    BEGIN
        RETURN CASE random_int(1, CASE depth WHEN 0 THEN 5 ELSE 11 END) WHEN 1 THEN 'null'
            WHEN 2 THEN to_jsonb(random() < 0.5)
            WHEN 3 THEN to_jsonb(random_int(-999, 999) * 10::numeric ^ random_int(-30, 70))
            WHEN 4 THEN to_jsonb(random_int(-99999, 99999))
            WHEN 5 THEN to_jsonb(repeat('x', random_int(0, 40)::int) || chr(random_int(1, 127)::int) || random_text(6))
            ELSE CASE WHEN random() < 0.5
                THEN (SELECT coalesce(jsonb_agg(random_json(depth - 1)), '[]') FROM generate_series(1, size))
                ELSE (SELECT coalesce(jsonb_object_agg(random_text(5), random_json(depth - 1)), '{}') FROM generate_series(1, size))
            END END;
    END $$;";

const RANDOM_PATH: &str = r#"
    CREATE FUNCTION random_accessor(depth int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
        RETURN CASE random_int(1, CASE WHEN depth > 0 THEN 6 ELSE 4 END) WHEN 1 THEN '.' || to_json(random_text(4))
            WHEN 2 THEN pick('.*', '[*]', '.**', '.**{2}', '.**{last}', '.**{1 to 3}', '.**{0 to last}', '.**{last to 2}', '.**{3 to last}', '[last]')
            WHEN 3 THEN pick('.type()', '.size()', '.abs()', '.floor()', '.ceiling()', '.double()', '.keyvalue()', '.datetime()', '.datetime("HH24")')
            WHEN 4 THEN CASE WHEN current_setting('server_version_num')::int < 170000 THEN '.a' ELSE pick('.bigint()', '.boolean()', '.date()',
                '.decimal()', '.decimal(5)', '.decimal(+5, -2)', '.integer()', '.number()', '.string()', '.time()', '.time(1)', '.time_tz()',
                '.time_tz(2)', '.timestamp()', '.timestamp(3)', '.timestamp_tz()', '.timestamp_tz(4)') END
            WHEN 5 THEN format('[%s%s]', random_expression(depth - 1), pick('', ' to last - 1', ', 1 to 2, ' || random_expression(0)))
            ELSE format(' ? (%s)', replace(random_predicate(depth - 1), '$root', '@')) END;
    END $$;
    CREATE FUNCTION random_expression(depth int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
        RETURN CASE random_int(1, CASE WHEN depth > 0 THEN 8 ELSE 2 END)
            WHEN 1 THEN pick('$', '$root', '$' || to_json(random_text(3)), 'null', 'true', 'false', to_json(random_text(5))::text)
            WHEN 2 THEN pick('0', '12', '1.50', '1e20', '2.5e-7')
            WHEN 3 THEN format('%s(%s)', pick('+', '-'), random_expression(depth - 1))
            WHEN 4 THEN format('(%s)%s', random_predicate(depth - 1), random_accessor(depth - 1))
            WHEN 5 THEN format('(%s) %s (%s)', random_expression(depth - 1), pick('+', '-', '*', '/', '%'), random_expression(depth - 1))
            ELSE format('(%s)%s%s', random_expression(depth - 1), random_accessor(depth), random_accessor(0)) END;
    END $$;
    CREATE FUNCTION random_predicate(depth int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
        RETURN CASE random_int(1, CASE WHEN depth > 0 THEN 7 ELSE 4 END)
            WHEN 1 THEN format('%s %s %s', random_expression(depth - 1), pick('==', '!=', '<', '<=', '>', '>='), random_expression(depth - 1))
            WHEN 2 THEN format('exists(%s)', random_expression(depth - 1))
            WHEN 3 THEN format('%s starts with %s', random_expression(depth - 1), pick('"a"', '$b'))
            WHEN 4 THEN format('%s like_regex "^a\\.\"b" %s', random_expression(depth - 1), pick('', 'flag ""', 'flag "i"', 'flag "ms"', 'flag "qxi"'))
            WHEN 5 THEN format(pick('!(%s)', '(%s) is unknown'), random_predicate(depth - 1))
            ELSE format('(%s) %s (%s)', random_predicate(depth - 1), pick('&&', '||'), random_predicate(depth - 1)) END;
    END $$;"#;

const RANDOM_QUERY: &str = r"
    CREATE FUNCTION random_lexeme() RETURNS text LANGUAGE sql
        AS $$ SELECT '''' || regexp_replace('w' || random_text(5), '[''\\]', '\\\&', 'g') || '''' $$;
    CREATE FUNCTION random_query(depth int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
        RETURN CASE random_int(1, CASE depth WHEN 0 THEN 1 ELSE 6 END)
            WHEN 1 THEN random_lexeme() || pick('', '', ':*', ':A', ':db', ':*ABCD', ':C*')
            WHEN 2 THEN '!' || random_query(depth - 1)
            ELSE format('(%s %s %s)', random_query(depth - 1), pick('&', '|', '<->', '<0>', '<16384>'), random_query(depth - 1)) END;
    END $$;";

/// Every combination of a declaration's parts, before several bodies.
const DECLARED_XML: &str = r#"
    SELECT '<?xml' || version || encoding || standalone || blank || '?>' || body
    FROM unnest(ARRAY[' version="1.0"', E'\n version = ''1.1''']) version,
        unnest(ARRAY['', ' encoding="UTF-8"', E'\tencoding=''latin1''']) encoding,
        unnest(ARRAY['', ' standalone="yes"', ' standalone = ''no''']) standalone,
        unnest(ARRAY['', ' ']) blank, unnest(ARRAY['', E'\n<a>é</a>', E'\n\n<a/>', E'\r\n<a/>', 'text']) body"#;

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn documents_print_as_the_server_does() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql(&[PICK, RANDOM_JSON, RANDOM_PATH, RANDOM_QUERY].concat());
        store
            .random("jsonb", 150, "random_json(i % 4)")
            .random("jsonb", 127, "jsonb_build_object(chr(i), repeat('é', i % 20) || chr(i) || repeat('y', 20))")
            .literals("jsonb", &["[[], {}, [[{}]], {\"\": {}}]", "1e1000", "-0.00", "\"\"", "[null]"])
            .literals("json", &[" {\"b\" :1e3,\n\"b\": \"\\u00e9é\"} ", "null"])
            .random("jsonpath", 400, "pick('', 'lax ', 'strict ') || random_expression(i % 5)")
            .random("jsonpath", 200, "random_predicate(i % 4)")
            .add("xml", DECLARED_XML)
            .literals("xml", &["", "\n<a/>", " <a/>", "<?xml-stylesheet href=\"a\"?><a/>", "<!DOCTYPE a><a/>"])
            .random("tsvector", 200, "(SELECT coalesce(string_agg(random_lexeme() || pick('', ':1', ':16383A', ':2B,9C,300,' || random_int(1, 20000)), ' '), '')
                FROM generate_series(1, i % 12))")
            .random("tsvector", 20, "setweight(to_tsvector('simple', repeat('a bc ', i * 20)), 'B') || array_to_tsvector(ARRAY[repeat('z', 100 * i)])")
            .random("tsquery", 300, "random_query(i % 5)")
            .random("tsquery", 50, "ts_rewrite(random_query(2)::tsquery && 'a | !a', 'a', random_query(2)::tsquery) <-> websearch_to_tsquery('english', '\"cats of the town\" or -dogs')")
            .literals("tsquery", &[""]);
        store.compare(&[]);
        store.damage();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn documents_nested_thousands_deep_print_on_a_small_stack() {
    let mut store = Store::new(Server::newest());
    store
        .random("jsonb", 1, "repeat('[{\"a\": ', 4000) || '1' || repeat('}, 2]', 4000)")
        .random("jsonpath", 1, "'$' || repeat('.a', 3000)")
        .random("jsonpath", 1, "'$' || repeat(' + 1', 3000)")
        // A tsquery is neither compressed nor moved out of line, so it has to fit a page.
        .random("tsquery", 1, "'a' || repeat(' <-> !b', 200)");
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, || store.compare(&[])).unwrap();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn documents_are_sent_in_the_clients_encoding() {
    let latin1 = Config { initdb: vec!["--encoding=LATIN1".to_owned()], ..Config::default() };
    each_server(|server| {
        let mut store = Store::with_config(server, &latin1);
        store
            .literals("json", &["\"é\""])
            .literals("jsonb", &["{\"é\": [\"ü\", 1]}"])
            .literals("jsonpath", &["$.\"é\""])
            .literals("tsvector", &["é:1 ü"])
            .literals("tsquery", &["é & ü:*"])
            .add("xml", &DECLARED_XML.replace('é', "e"))
            .literals("xml", &["<a>é</a>", "\n<a/>", "<?xml-stylesheet href=\"a\"?><a/>"]);
        store.compare(&[("client_encoding", "LATIN1")]);
        store.compare(&[("client_encoding", "UTF8")]);
    });
}
