//! Statements and results on a real server.

use std::error::Error;

use unwal_core::Oid;
use unwal_testkit::{Cluster, Server};
use unwal_wire::{ClientError, Connection};

use crate::support::{assert_refused, connect, value};

fn session(server: &Server) -> (Cluster, Connection) {
    let cluster = Cluster::new(server);
    let connection = connect(&cluster.conninfo()).unwrap();
    (cluster, connection)
}

fn sqlstate(result: Result<(), ClientError>) -> String {
    match result {
        Err(ClientError::Server(message)) => message.sqlstate().to_owned(),
        other => panic!("not a server error: {other:?}"),
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn parameters_go_as_text_and_rows_come_in_binary_on_every_version() {
    for server in Server::all() {
        let (_cluster, mut connection) = session(server);
        let mut seen = Vec::new();
        let params = [(Oid(23), &b"258"[..]), (Oid(25), b"it's")];
        let result = connection.query("SELECT $1, NULL::int, '', $2", &params, |row| {
            seen.extend(row.fields().map(|field| field.map(<[u8]>::to_vec)));
            Ok::<_, ClientError>(())
        });
        result.unwrap();
        assert_eq!(seen, [Some(vec![0, 0, 1, 2]), None, Some(vec![]), Some(b"it's".to_vec())]);
        assert!(connection.parameter("server_version").unwrap().starts_with(&server.version().to_string()));
    }
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_million_rows_and_a_huge_one_arrive_whole() {
    let (_cluster, mut connection) = session(Server::newest());
    let mut sum = 0;
    let result = connection.query("SELECT generate_series(1, 1000000::int8)", &[], |row| {
        sum += i64::from_be_bytes(row.fields().next().flatten().unwrap().try_into().unwrap());
        Ok::<_, ClientError>(())
    });
    result.unwrap();
    assert_eq!(sum, 500_000_500_000);
    assert!(value(&mut connection, "SELECT repeat('ab', 5000000)") == "ab".repeat(5_000_000));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn only_a_fatal_error_ends_the_connection() {
    let (_cluster, mut connection) = session(Server::newest());
    connection
        .execute("CREATE TABLE t (a int); SELECT 1; COPY (SELECT 1) TO STDOUT; LISTEN c; NOTIFY c")
        .unwrap();
    for (sql, state) in [
        ("SELEC", "42601"),
        ("SELECT 1 / (5 - generate_series(1, 9))", "22012"),
        ("COPY t FROM STDIN", "57014"),
    ] {
        assert_eq!(sqlstate(connection.execute(sql)), state);
        assert_eq!(sqlstate(connection.query(sql, &[], |_| Ok(()))), state);
    }
    assert!(matches!(connection.execute("SELECT '\0'"), Err(ClientError::Unsendable)));
    let mut calls = 0;
    let stopped: Result<(), Box<dyn Error>> =
        connection.query("SELECT generate_series(1, 99999)", &[], |_| {
            calls += 1;
            Err("enough".into())
        });
    assert_eq!((stopped.unwrap_err().to_string().as_str(), calls), ("enough", 1));
    assert_eq!(value(&mut connection, "SELECT 'in step'"), "in step");

    assert_eq!(sqlstate(connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")), "57P01");
    assert!(matches!(connection.execute(""), Err(ClientError::Broken { .. })));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_latest_notices_and_settings_are_kept() {
    let (_cluster, mut connection) = session(Server::newest());
    let sql =
        "DO $$ BEGIN FOR i IN 1..999 LOOP RAISE WARNING '%', i USING DETAIL = chr(233); END LOOP; END $$";
    connection.execute("SET client_encoding = LATIN1").unwrap();
    assert_eq!(connection.parameter("client_encoding"), Some("LATIN1"));
    connection.execute(sql).unwrap();
    let notices = connection.take_notices();
    let last = &notices[15..];
    assert!(matches!(last, [last] if last.message() == "999" && last.severity() == "WARNING"));
    assert_eq!(last[0].detail(), Some("\u{fffd}"));
    assert!(connection.take_notices().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_first_host_that_is_up_and_of_the_right_kind_is_used() {
    let (cluster, _) = session(Server::newest());
    let home = cluster.data().parent().unwrap().display().to_string();
    let hosts = format!("{} host='{home}/missing,{home}' options='-c work_mem=77kB'", cluster.conninfo());
    for kind in ["any", "primary", "read-write", "prefer-standby"] {
        let mut connection = connect(&format!("{hosts} target_session_attrs={kind}")).unwrap();
        assert_eq!(value(&mut connection, "SHOW work_mem"), "77kB");
        assert_eq!(connection.parameter("application_name"), Some("unwal"));
    }
    assert_refused(&format!("{hosts} target_session_attrs=standby"), "is not a standby");
    assert_refused(&format!("{hosts} target_session_attrs=read-only"), "is not read-only");
}
