//! Values that name catalog objects, and the names of types, under each search path.

use unwal::Settings;
use unwal_testkit::Server;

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
             VACUUM FULL pg_authid, pg_database; BEGIN; CLUSTER pg_authid USING pg_authid_oid_index; ROLLBACK;
             ALTER ROLE second PASSWORD 'other'; ALTER ROLE second RENAME TO third;",
        );
        store.literals("regrole", &["third"]).compare(&[]);
    });
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_missed_change_of_roles_fails_only_the_rows_that_name_one() {
    let mut store = Store::new(Server::newest());
    store.cluster.psql("\\connect template1\nBEGIN; CLUSTER pg_authid USING pg_authid_oid_index; CREATE ROLE unseen; COMMIT;");
    store.literals("int", &["1"]).compare(&[]);
    store.literals("regrole", &["unseen"]);
    let outcome =
        store.decode(Settings::default(), |_, _, value, _| Ok(value.unwrap().write_text(&mut Vec::new())?));
    assert!(outcome.unwrap_err().to_string().contains("pg_authid could not be followed"));
}
