//! `unwal catalog --show` lists what the server's catalogs held.

use std::process::Command;

use serde_json::Value;
use unwal_testkit::{Cluster, Row, scratch, testdata};

use crate::support::{Run, catalog, each_server, unwal};

fn show_demo() -> Command {
    let mut command = unwal();
    command.current_dir(testdata().join("demo")).args(["catalog", "--show", "app.catalog"]);
    command
}

fn column_names(command: &mut Command) -> Vec<String> {
    let document: Value = serde_json::from_slice(&command.arg("--json").run().succeeds().stdout).unwrap();
    let columns = document["tables"][0]["columns"].as_array().unwrap();
    columns.iter().map(|column| column["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_text_has_each_table_with_its_columns_and_identity() {
    let text = String::from_utf8(show_demo().run().succeeds().is_quiet().stdout.clone()).unwrap();
    let table = "table public.orders\n  id    integer not null\n  item  text\n  paid  boolean\n  replica identity default (id)\n";
    assert!(text.starts_with("database app at ") && text.ends_with(table), "{text}");
}

#[test]
fn ddl_shows_from_the_end_of_its_commit() {
    let mut decode = unwal();
    decode.current_dir(testdata().join("demo")).args(["decode", "wal", "--catalog", "app.catalog"]);
    let rows =
        Row::parse_all(&decode.args(["--framing", "psql", "-o", "force-binary=on"]).run().succeeds().stdout);
    let [.., last_change, commit] = &rows[..] else { panic!("the demo is empty") };

    assert_eq!(
        column_names(show_demo().args(["wal", "--at", &last_change.lsn.to_string()])),
        ["id", "item", "paid"]
    );
    assert_eq!(
        column_names(show_demo().args(["wal", "--at", &commit.lsn.to_string()])),
        ["id", "item", "paid", "note"]
    );
    assert_eq!(column_names(show_demo().arg("wal")), ["id", "item", "paid", "note"]);
}

#[test]
fn a_position_that_the_catalog_and_wal_do_not_cover_is_refused() {
    show_demo().args(["wal", "--at", "0/10"]).run().fails(1).says("before the catalog");
    show_demo().args(["wal", "--at", "FF/0"]).run().fails(1).says("the WAL ends");
    show_demo().args(["--at", "FF/0"]).run().fails(2);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn types_and_keys_are_the_servers() {
    each_server(|server| {
        let home = scratch();
        let file = home.path().join("app.catalog");
        let mut cluster = Cluster::new(server);
        cluster.base_backup(&home.path().join("backup"));
        catalog(&home.path().join("backup"), &file).run().succeeds();
        cluster.psql(
            r#"CREATE SCHEMA "a b"; CREATE TYPE "a b".text AS ENUM (); CREATE TYPE public.int4 AS ENUM ();
            CREATE TABLE by_key (a numeric(10, 2), b varchar(5)[], gone int, c bpchar, d char, e bit(3), f "bit",
                g timestamptz(3), h time(0), i interval day to second(2), j interval year, k interval(1),
                l "a b".text[], m public.int4, n "char", o int2vector, PRIMARY KEY (d, a) INCLUDE (b));
            ALTER TABLE by_key DROP gone;
            CREATE TABLE by_index (a int PRIMARY KEY, "b""" int NOT NULL UNIQUE);
            ALTER TABLE by_index REPLICA IDENTITY USING INDEX "by_index_b""_key";
            CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE);
            CREATE VIEW hidden AS SELECT 1 AS one; CREATE TEMPORARY TABLE fleeting (a int);"#,
        );
        let expected = cluster.value(
            "SELECT json_agg(json_build_array(relname, attname, format_type(atttypid, atttypmod)) ORDER BY relname, attnum)
             FROM pg_class JOIN pg_attribute ON attrelid = oid
             WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND attnum > 0 AND NOT attisdropped",
        );
        cluster.stop();

        let outcome = unwal().args(["catalog", "--json", "--show"]).arg(&file).arg(cluster.wal()).run();
        let document: Value = serde_json::from_slice(&outcome.succeeds().stdout).unwrap();
        let tables = document["tables"].as_array().unwrap();
        let columns = tables.iter().flat_map(|table| {
            let columns = table["columns"].as_array().unwrap().iter();
            columns.map(|column| serde_json::json!([table["name"], column["name"], column["type"]]))
        });
        assert_eq!(columns.collect::<Value>(), expected.parse::<Value>().unwrap());
        let keys: Value = tables.iter().map(|table| table["key"].clone()).collect();
        assert_eq!(keys, serde_json::json!([["b\""], ["a", "d"], []]));
    });
}
