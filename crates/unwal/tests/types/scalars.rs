//! Numbers, strings, addresses, shapes and the server's own types.

use crate::harness::{Store, each_server};

/// Doubles of every magnitude.
const FLOAT: &str = "((random() - 0.5) * 10 ^ random_int(-300, 300))";

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn numbers_print_as_the_server_does() {
    each_server(|server| {
        let mut store = Store::new(server);
        let specials = [
            "NaN",
            "Infinity",
            "-Infinity",
            "0",
            "-0",
            "1e-4",
            "9.9999e-5",
            "999999",
            "1e6",
            "999999999999999",
            "1e15",
            "1e-45",
        ];
        store
            .literals("float8", &[&specials[..], &["5e-324", "1.7976931348623157e308", "2.2250738585072014e-308"]].concat())
            .literals("float4", &[&specials[..], &["3.4028235e38", "1.17549435e-38"]].concat())
            .random("float8", 2000, FLOAT)
            .random("float8", 2000, "random_int(-99999, 99999) * 10::numeric ^ random_int(-12, 40)")
            .random("float8", 2000, "random_int(1, 99999999999999999) * 10::numeric ^ random_int(-3, 4)")
            .random("float8", 2098, "2::float8 ^ (i - 1075)")
            .random("float4", 2000, "(random() - 0.5) * 10 ^ random_int(-36, 38)")
            .random("float4", 4000, "random_int(1, 9999999) * 10::numeric ^ random_int(-9, 12)")
            .random("float4", 277, "2::float8 ^ (i - 150)")
            .random("numeric", 2000, "round((random() - 0.5)::numeric * 10::numeric ^ random_int(-70, 300), random_int(-5, 90)::int)")
            .random("numeric", 200, "(random_int(-9, 9) || 'e' || random_int(-400, 400))")
            .literals("numeric", &["NaN", "0", "0.0000", "1e131071", "1e-16383", "-10000", "9999.9999"])
            .random("money", 500, "random_int(-999, 999) * 10::numeric ^ random_int(-2, 13)")
            .literals("money", &["-92233720368547758.08", "92233720368547758.07", "0"])
            .literals("int2", &["-32768", "32767", "0"])
            .literals("int4", &["-2147483648", "2147483647"])
            .literals("int8", &["-9223372036854775808", "9223372036854775807"])
            .literals("bool", &["t", "f"]);
        if server.version() >= 14 {
            store.literals("numeric", &["Infinity", "-Infinity"]);
        }
        for digits in
            ["1", "3", "0", "-2", "-15"].into_iter().take(if server.version() == 18 { 5 } else { 1 })
        {
            store.compare(&[("extra_float_digits", digits)]);
        }
        store.damage();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn other_scalars_print_as_the_server_does() {
    each_server(|server| {
        let mut store = Store::new(server);
        let point = format!("point({FLOAT}, random_int(-9, 9))");
        let points = format!("(SELECT string_agg({point}::text, ',') FROM generate_series(0, i % 5))");
        let word = "to_hex((ARRAY[0, 0, 0, 1, 65535, random_int(0, 65535)])[random_int(1, 6)])";
        let ipv6 =
            format!("concat_ws(':', {}) || '/' || least(128, random_int(0, 250))", [word; 8].join(", "));
        let ipv4 = "('0.0.0.0'::inet + random_int(0, 4294967295))";
        store.cluster.psql(
            "CREATE TABLE pairs AS SELECT i % 10 AS a, i % 20 AS b, i % 7 AS c FROM generate_series(1, 300) i;
             CREATE STATISTICS pair_statistics ON a, b, c FROM pairs; ANALYZE pairs;",
        );
        for ty in ["text", "varchar", "char(12)", "name"] {
            store.random(ty, 100, "random_text(20)");
        }
        for ty in ["oid", "xid", "cid", "xid8"] {
            store.literals(ty, &["0", "7", "4294967295"]);
        }
        for ty in ["pg_snapshot", "txid_snapshot"] {
            store.literals(ty, &["5:5:", "10:5000000000:12,15,4999999999"]);
        }
        store
            .random("\"char\"", 256, "i - 129")
            .random("bytea", 200, "random_bytes(40)")
            .random("varbit", 200, "left(random_int(-9e18::int8, 9e18::int8)::bit(64)::text, i % 65)")
            .random("bit(9)", 20, "random_int(0, 511)")
            .random("uuid", 50, "md5(random()::text)")
            .random("inet", 3000, &ipv6)
            .random("cidr", 500, &format!("({ipv6})::inet"))
            .random("inet", 100, &format!("set_masklen({ipv4}, least(32, i))"))
            .random("cidr", 40, &format!("set_masklen({ipv4}, least(32, i - 1))"))
            .random("macaddr", 20, "left(md5(i::text), 12)")
            .random("macaddr8", 20, "left(md5(i::text), 16)")
            .random("point", 50, &point)
            .literals("point", &["(NaN,Infinity)"])
            .random("line", 50, &format!("format('{{%s,1,%s}}', {FLOAT}, {FLOAT})"))
            .random("lseg", 50, &format!("lseg({point}, {point})"))
            .random("box", 50, &format!("box({point}, {point})"))
            .random("circle", 50, &format!("circle({point}, random())"))
            .random("path", 50, &format!("format(CASE WHEN i % 2 = 0 THEN '[%s]' ELSE '(%s)' END, {points})"))
            .random("polygon", 50, &format!("format('(%s)', {points})"))
            .literals("pg_lsn", &["0/0", "FFFFFFFF/FFFFFFFF", "A/B"])
            .literals("tid", &["(0,0)", "(4294967295,65535)", "(65537,3)"])
            .literals("int2vector", &["", "1", "-32768 0 32767"])
            .literals("oidvector", &["", "1", "4294967295 0 7"])
            .add("pg_node_tree", "SELECT ev_action FROM pg_rewrite LIMIT 5")
            .add("pg_ndistinct", "SELECT stxdndistinct FROM pg_statistic_ext_data")
            .add("pg_dependencies", "SELECT stxddependencies FROM pg_statistic_ext_data")
            .add("pg_mcv_list", "SELECT stxdmcv FROM pg_statistic_ext_data");
        store.compare(&[]);
        store.compare(&[("bytea_output", "escape"), ("extra_float_digits", "-3")]);
        store.damage();
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_built_in_type_that_a_table_can_hold_has_an_output() {
    // These exist only inside indexes: no input function or SQL function makes a value of them.
    let index_only = ["gtsvector", "pg_brin_bloom_summary", "pg_brin_minmax_multi_summary"];
    each_server(|server| {
        let store = Store::new(server);
        let count = store.cluster.value(
            "CREATE TABLE everything ();
             DO $$ DECLARE ty oid; BEGIN
                 FOR ty IN SELECT oid FROM pg_type WHERE oid < 16384 AND typtype <> 'p' LOOP
                     BEGIN EXECUTE format('ALTER TABLE everything ADD c%s %s', ty, ty::regtype);
                     EXCEPTION WHEN invalid_table_definition THEN END;
                 END LOOP;
             END $$;
             INSERT INTO everything DEFAULT VALUES;
             SELECT relnatts FROM pg_class WHERE relname = 'everything'",
        );
        let (mut seen, mut lacking) = (0, Vec::new());
        let outcome = store.decode(Default::default(), |_, column, _, _| {
            seen += 1;
            let name = column.ty.sql_name.to_string();
            lacking.extend(
                (!column.ty.has_output() && !index_only.contains(&name.trim_end_matches("[]")))
                    .then_some(name),
            );
            Ok(())
        });
        outcome.unwrap();
        assert_eq!((seen.to_string(), lacking), (count, Vec::<String>::new()));
        assert!(seen > 300);
    });
}
