//! A client's SQL, run on the upstream server, and the snapshots that initial copies read.
//!
//! Only queries and `COPY ... TO STDOUT` go there, one at a time, on an ordinary connection, within a
//! read-only transaction that is begun here and always rolled back. The client's own `BEGIN` and
//! `COMMIT` only say how long that lasts.

mod link;
mod relay;
mod snapshot;

use std::sync::atomic::AtomicBool;

use unwal_core::{Lsn, Oid};
use unwal_wire::server::{Client, Failure};
use unwal_wire::{ClientError, ConnInfo};

use super::parameters::Parameters;
use super::sql::{Calls, Statement};
use link::Link;

/// What a new slot's snapshot is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SnapshotUse {
    /// The client's transaction reads with it.
    Use,
    /// Other sessions may import it, until the client's next command.
    Export,
}

/// The client's transaction block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Block {
    None,
    /// Begun, but not yet upstream, so it can still be given a snapshot.
    Unused,
    Used,
    Failed,
}

/// One session's way to the upstream server. It holds a connection only during a transaction.
#[derive(Debug)]
pub(super) struct Upstream<'a> {
    stop: &'a AtomicBool,
    server: ConnInfo,
    database: Oid,
    link: Option<Link>,
    block: Block,
}

impl<'a> Upstream<'a> {
    /// `database` is the one that is decoded, to which `server` has to lead.
    pub(super) fn new(server: ConnInfo, database: Oid, stop: &'a AtomicBool) -> Upstream<'a> {
        Upstream { stop, server, database, link: None, block: Block::None }
    }

    /// The status for ReadyForQuery.
    pub(super) fn transaction_status(&self) -> u8 {
        match self.block {
            Block::None => b'I',
            Block::Unused | Block::Used => b'T',
            Block::Failed => b'E',
        }
    }

    /// To be called before each command. It ends the life of an exported snapshot.
    pub(super) fn begin_command(&mut self) {
        if self.block == Block::None {
            self.link = None;
        }
    }

    /// To be called after any error. It fails the client's transaction, if there is one.
    pub(super) fn abort(&mut self) {
        self.link = None;
        if self.block != Block::None {
            self.block = Block::Failed;
        }
    }

    /// Fails if an error has ended the client's transaction.
    pub(super) fn check_not_failed(&self) -> Result<(), Failure> {
        let message = "current transaction is aborted, commands ignored until end of transaction block";
        if self.block == Block::Failed { Err(Failure::error("25P02", message)) } else { Ok(()) }
    }

    /// Runs `statement`, whose text is `sql`, under the client's `parameters`, and queues the reply.
    pub(super) fn pass(
        &mut self,
        statement: &Statement,
        sql: &[u8],
        parameters: &Parameters,
        client: &mut Client,
    ) -> Result<(), Failure> {
        if let Statement::Commit | Statement::Rollback = statement {
            let commits = *statement == Statement::Commit && self.block != Block::Failed;
            (self.link, self.block) = (None, Block::None);
            client.queue_command_complete(if commits { "COMMIT" } else { "ROLLBACK" });
            return Ok(());
        }
        self.check_not_failed()?;
        match statement {
            Statement::Read(calls, _) => self.read(sql, calls, parameters, client),
            Statement::Begin => {
                if self.block == Block::None {
                    self.block = Block::Unused;
                }
                client.queue_command_complete("BEGIN");
                Ok(())
            }
            _ => Err(Failure::error("25006", "unwal passes only read-only SQL to the upstream server")
                .detail("It takes queries, COPY ... TO STDOUT, and a plain BEGIN, COMMIT or ROLLBACK.")
                .hint("Run this statement on the server itself.")),
        }
    }

    fn read(
        &mut self,
        sql: &[u8],
        calls: &Calls,
        parameters: &Parameters,
        client: &mut Client,
    ) -> Result<(), Failure> {
        let mut link = self.link.take().map_or_else(|| Link::open(&self.server, self.database), Ok)?;
        link.apply(parameters)?;
        link.check(calls)?;
        link.pass(sql, client, self.stop)?;
        if self.block != Block::None {
            (self.link, self.block) = (Some(link), Block::Used);
        }
        Ok(())
    }

    /// Takes a snapshot for a new slot. Gives the position from which commits are not in it and, for
    /// an export, its name.
    pub(super) fn snapshot(
        &mut self,
        purpose: SnapshotUse,
        client: &mut Client,
    ) -> Result<(Lsn, Option<String>), Failure> {
        self.check_not_failed()?;
        let rule = match (purpose, self.block) {
            (SnapshotUse::Use, Block::Unused) | (SnapshotUse::Export, Block::None) => None,
            (SnapshotUse::Use, Block::None) => Some("(SNAPSHOT 'use') must be called inside a transaction"),
            (SnapshotUse::Use, _) => Some("(SNAPSHOT 'use') must be called before any query"),
            (SnapshotUse::Export, _) => Some("(SNAPSHOT 'export') must not be called inside a transaction"),
        };
        if let Some(rule) = rule {
            return Err(Failure::error("XX000", format!("CREATE_REPLICATION_SLOT ... {rule}")));
        }
        let mut link = Link::open(&self.server, self.database)?;
        let consistent_point = snapshot::take(&self.server, &mut link, client, self.stop)?;
        let name = (purpose == SnapshotUse::Export).then(|| link.export_snapshot()).transpose()?;
        self.link = Some(link);
        if purpose == SnapshotUse::Use {
            self.block = Block::Used;
        }
        Ok((consistent_point, name))
    }
}

/// The server's errors keep their code and words. None ends the client's session.
fn failure(error: ClientError) -> Failure {
    let ClientError::Server(message) = error else {
        return Failure::error(error.sqlstate().unwrap_or("08006"), format!("upstream server: {error}"));
    };
    let mut failure = Failure::error(message.sqlstate(), message.message());
    if let Some(detail) = message.detail() {
        failure = failure.detail(detail);
    }
    match message.hint() {
        Some(hint) => failure.hint(hint),
        None => failure,
    }
}
