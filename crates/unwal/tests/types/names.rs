//! Values that name catalog objects, and the names of types, under each search path.

use unwal::Catalog;
use unwal_testkit::{DATABASE, Server, scratch};

use crate::harness::{Store, each_server};

const OBJECTS: &str = r#"
    CREATE SCHEMA "Other"; CREATE ROLE "a ""role"""; CREATE ROLE "größe"; CREATE ROLE "select"; CREATE ROLE gone;
    CREATE TABLE "Other".pg_class (); CREATE TABLE public."user" (); CREATE TYPE public.text AS (a int);
    CREATE DOMAIN "Other".json AS int; CREATE DOMAIN "Other".twin AS int; CREATE DOMAIN public.twin AS int;
    CREATE FUNCTION public.now() RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION "Other".f(int, "Other".twin[]) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION public.f(int, "Other".twin[]) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION public.g(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE FUNCTION "Other".g(int8) RETURNS int LANGUAGE sql AS 'SELECT 1';
    CREATE OPERATOR public.@@@@ (rightarg = int, function = public.g);
    CREATE OPERATOR "Other".@@@@ (rightarg = int8, function = "Other".g);
    CREATE COLLATION "Other"."C" FROM pg_catalog."C"; CREATE COLLATION public.plain (locale = 'C');
    CREATE TEXT SEARCH CONFIGURATION "Other".simple (copy = simple);
    CREATE TEXT SEARCH DICTIONARY public."My words" (template = simple);
"#;

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_object_has_the_servers_name() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql(OBJECTS);
        for (ty, catalog) in [
            ("regproc", "pg_proc"),
            ("regprocedure", "pg_proc"),
            ("regoper", "pg_operator"),
            ("regoperator", "pg_operator"),
            ("regclass", "pg_class"),
            ("regtype", "pg_type"),
            ("regcollation", "pg_collation"),
            ("regconfig", "pg_ts_config"),
            ("regdictionary", "pg_ts_dict"),
            ("regnamespace", "pg_namespace"),
            ("regrole", "pg_authid"),
        ] {
            store.add(ty, &format!("SELECT oid FROM {catalog} UNION ALL VALUES (0::oid), (4000000000)"));
        }
        let privileges = ["arwdDxtXUCTc", "sA", "m"][..match server.version() {
            ..=14 => 1,
            15 | 16 => 2,
            _ => 3,
        }]
            .concat();
        store.literals(
            "aclitem",
            &["=/postgres", &format!("select={privileges}/\"a \"\"role\"\"\""), "\"größe\"=r*wX*/postgres"],
        );
        store.add("aclitem[]", "SELECT relacl FROM pg_class WHERE relacl IS NOT NULL");
        store.compare(&[]);
        store.compare(&[("search_path", "\"Other\", missing, PG_CATALOG, public")]);
        store.compare(&[("search_path", ""), ("quote_all_identifiers", "on")]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn every_keyword_is_quoted_as_its_version_does() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql("SELECT format('CREATE SCHEMA %I', word) FROM pg_get_keywords() \\gexec\n");
        store.add("regnamespace", "SELECT oid FROM pg_namespace").compare(&[]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn roles_are_followed_through_rewrites_by_any_database() {
    each_server(|server| {
        let mut store = Store::new(server);
        store.cluster.psql(
            "CREATE ROLE first PASSWORD 'secret'; VACUUM FULL pg_authid; ALTER ROLE first RENAME TO second;
             \\connect template1
             VACUUM FULL pg_authid, pg_database;
             ALTER ROLE second PASSWORD 'other'; ALTER ROLE second RENAME TO third;",
        );
        store.literals("regrole", &["third"]).compare(&[]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_saved_catalog_holds_no_password() {
    let (store, home) = (Store::new(Server::newest()), scratch());
    let (backup, file) = (home.path().join("backup"), home.path().join("app.catalog"));
    let hash = store.cluster.value("CREATE ROLE someone PASSWORD 'secret'; SELECT right(rolpassword, 20) FROM pg_authid WHERE rolname = 'someone'");
    store.cluster.base_backup(&backup);
    Catalog::from_data_directory(&backup, DATABASE, &[]).unwrap().save(&file).unwrap();
    let saved = std::fs::read(file).unwrap();
    let holds = |text: &str| saved.windows(text.len()).any(|bytes| bytes == text.as_bytes());
    assert!(holds("someone") && !holds(&hash));
}
