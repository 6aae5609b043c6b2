//! An ordinary connection to the upstream server, which is in one read-only transaction all its life.
//!
//! Being no walsender, it takes no replication commands. Our own queries qualify every name, since
//! `search_path` is the client's to choose.

use std::sync::atomic::AtomicBool;

use unwal_core::Oid;
use unwal_wire::server::{Client, Failure};
use unwal_wire::{ClientError, ConnInfo, Connection};

use super::{failure, relay};
use crate::serve::parameters::Parameters;
use crate::serve::sql::{Calls, name_array};

const TEXT: Oid = Oid(25);
const NAME_ARRAY: Oid = Oid(1003);

/// The client's settings that go upstream: they change how values are printed, or names are found.
/// With `row_security = off`, a policy that would hide rows raises an error.
const FORWARDED: [&str; 10] = [
    "client_encoding",
    "DateStyle",
    "IntervalStyle",
    "TimeZone",
    "extra_float_digits",
    "bytea_output",
    "lc_monetary",
    "quote_all_identifiers",
    "search_path",
    "row_security",
];

/// In these, a byte of a wide character can look like a backslash or a letter.
const CLIENT_ONLY_ENCODINGS: [&str; 7] = ["SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "GB18030", "UHC", "JOHAB"];

/// PostgreSQL requires that a function with side effects is declared volatile. The two exceptions only
/// read, and a subscriber with `origin = none` calls them.
const VOLATILE_FUNCTION: &str = "SELECT pg_catalog.convert_to(proname::pg_catalog.text, 'UTF8') \
    FROM pg_catalog.pg_proc WHERE provolatile OPERATOR(pg_catalog.=) 'v' \
    AND (proname OPERATOR(pg_catalog.=) ANY ($1) \
        OR proname OPERATOR(pg_catalog.=) ANY ($2) AND pronargs OPERATOR(pg_catalog.>) 0) \
    AND oid OPERATOR(pg_catalog.<>) 'pg_catalog.pg_partition_tree(pg_catalog.regclass)'::pg_catalog.regprocedure \
    AND oid OPERATOR(pg_catalog.<>) 'pg_catalog.pg_partition_ancestors(pg_catalog.regclass)'::pg_catalog.regprocedure \
    LIMIT 1";

/// Dropping it rolls the transaction back.
#[derive(Debug)]
pub(super) struct Link {
    connection: Connection,
    /// The process that serves it, which no other session on the server has.
    pub(super) backend_pid: String,
}

impl Link {
    pub(super) fn open(server: &ConnInfo, database: Oid) -> Result<Link, Failure> {
        let connection = Connection::connect(server).map_err(failure)?;
        let mut link = Link { connection, backend_pid: String::new() };
        let found = link.value(
            "SELECT oid::pg_catalog.text FROM pg_catalog.pg_database \
            WHERE datname OPERATOR(pg_catalog.=) pg_catalog.current_database()",
            &[],
        )?;
        if found != Some(database.0.to_string()) {
            let message = format!("upstream database \"{}\" is not the one that is decoded", server.dbname());
            return Err(Failure::error("55000", message).hint("Put the catalog's database in --upstream."));
        }
        link.backend_pid =
            link.value("SELECT pg_catalog.pg_backend_pid()::pg_catalog.text", &[])?.unwrap_or_default();
        // The first is how the client's SQL was read here. The second undoes the connection string's choice.
        let begin = "SET standard_conforming_strings = on; \
            SELECT pg_catalog.set_config('client_encoding', pg_catalog.getdatabaseencoding(), false)";
        link.connection.execute(begin).map_err(failure)?;
        link.connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").map_err(failure)?;
        Ok(link)
    }

    /// Must come before anything else.
    pub(super) fn import_snapshot(&mut self, name: &str) -> Result<(), Failure> {
        let sql = format!("SET TRANSACTION SNAPSHOT '{}'", name.replace('\'', "''"));
        self.connection.execute(&sql).map_err(failure)
    }

    pub(super) fn export_snapshot(&mut self) -> Result<String, Failure> {
        Ok(self.value("SELECT pg_catalog.pg_export_snapshot()", &[])?.unwrap_or_default())
    }

    pub(super) fn apply(&mut self, parameters: &Parameters) -> Result<(), Failure> {
        for name in FORWARDED {
            if let Some(value) = parameters.assigned(name) {
                let params = [(TEXT, name.as_bytes()), (TEXT, value.as_bytes())];
                self.value("SELECT pg_catalog.set_config($1, $2, false)", &params)?;
            }
        }
        match self.connection.parameter("client_encoding").filter(|name| CLIENT_ONLY_ENCODINGS.contains(name))
        {
            Some(name) => Err(Failure::error("0A000", format!("unwal does not read SQL in {name}"))
                .hint("Set client_encoding to an encoding that a database can have, such as UTF8.")),
            None => Ok(()),
        }
    }

    /// Fails if any of `calls` may have side effects. Being a query, this also fixes the transaction's
    /// read-only mode for good.
    pub(super) fn check(&mut self, calls: &Calls) -> Result<(), Failure> {
        let [plain, as_fields] =
            [&calls.plain, &calls.as_fields].map(|names| name_array(names.iter().map(Vec::as_slice)));
        match self.value(VOLATILE_FUNCTION, &[(NAME_ARRAY, &plain), (NAME_ARRAY, &as_fields)])? {
            Some(name) => Err(Failure::error(
                "25006",
                format!("cannot call volatile function {name} in unwal's read-only SQL"),
            )
            .hint("Run this statement on the server itself.")),
            None => Ok(()),
        }
    }

    pub(super) fn pass(&mut self, sql: &[u8], client: &mut Client, stop: &AtomicBool) -> Result<(), Failure> {
        relay::to_client(self.connection.send_statement(sql).map_err(failure)?, client, stop)
    }

    /// The one value that `sql` gives, which must be text or bytes.
    fn value(&mut self, sql: &str, params: &[(Oid, &[u8])]) -> Result<Option<String>, Failure> {
        let mut value = None;
        let outcome = self.connection.query(sql, params, |row| {
            value = row.fields().next().flatten().map(|field| String::from_utf8_lossy(field).into_owned());
            Ok::<_, ClientError>(())
        });
        outcome.map(|()| value).map_err(failure)
    }
}
