//! A request whose reply is handed over message by message, unparsed, for passing on to another client.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;

use super::Connection;
use crate::backend::tag;
use crate::{ClientError, ProtocolError};

const NO_DATA: u8 = b'n';

/// A reply that is being read. Unless that is done to its end, the connection takes no more requests.
#[derive(Debug)]
pub struct Reply<'a> {
    connection: &'a mut Connection,
}

impl Connection {
    /// Sends SQL in the session's encoding. The server refuses it if it is more than one statement.
    pub fn send_statement(&mut self, sql: &[u8]) -> Result<Reply<'_>, ClientError> {
        self.request(|out| write_statement(sql, out))?;
        Ok(Reply { connection: self })
    }

    /// Sends a replication command, on a connection of [`ConnInfo::logical`](crate::ConnInfo::logical).
    pub fn send_command(&mut self, command: &str) -> Result<Reply<'_>, ClientError> {
        self.request(|out| frontend::query(command, out))?;
        Ok(Reply { connection: self })
    }
}

impl Reply<'_> {
    /// Gives `on_message` the type and body of what a simple query would get, without notices and the
    /// last ReadyForQuery, until it breaks or `timeout` has passed. Says whether the reply has ended.
    ///
    /// An error that the server reports is returned, and ends the reply.
    pub fn read(
        &mut self,
        timeout: Duration,
        on_message: impl FnMut(u8, &[u8]) -> ControlFlow<()>,
    ) -> Result<bool, ClientError> {
        self.connection.set_deadline(Some(Instant::now() + timeout))?;
        let outcome = self.messages(on_message);
        self.connection.set_deadline(None)?;
        match outcome {
            Err(ClientError::Timeout { .. }) => Ok(false),
            outcome => outcome,
        }
    }

    fn messages(
        &mut self,
        mut on_message: impl FnMut(u8, &[u8]) -> ControlFlow<()>,
    ) -> Result<bool, ClientError> {
        let connection = &mut *self.connection;
        while !connection.is_ready() {
            match connection.receive()? {
                tag::READY => connection.become_ready()?,
                tag::ERROR => return Err(connection.copy_failed(tag::ERROR)),
                tag::PARSE_COMPLETE | tag::BIND_COMPLETE | NO_DATA => {}
                tag @ (tag::ROW_DESCRIPTION
                | tag::DATA_ROW
                | tag::COPY_OUT
                | tag::COPY_DATA
                | tag::COPY_DONE
                | tag::COMMAND_COMPLETE
                | tag::EMPTY_QUERY) => {
                    if on_message(tag, connection.framer.body()).is_break() {
                        return Ok(false);
                    }
                }
                tag => return Err(connection.violation(ProtocolError::Unexpected { tag })),
            }
        }
        Ok(true)
    }

    /// Reads on for at most `timeout`, and adds the fields of any rows to `fields`, with NULL as empty.
    /// Says whether the reply has ended.
    pub fn read_fields(&mut self, timeout: Duration, fields: &mut Vec<Vec<u8>>) -> Result<bool, ClientError> {
        let mut outcome = Ok(());
        let has_ended = self.read(timeout, |tag, body| {
            if tag == tag::DATA_ROW {
                let row = crate::DataRow::parse(body);
                outcome = outcome.and(row.map(|row| fields.extend(super::copy_both::text_row(&row))));
            }
            ControlFlow::Continue(())
        })?;
        outcome.map(|()| has_ended).map_err(|cause| self.connection.violation(cause))
    }
}

/// Parse, Bind, Describe, Execute and Sync, with results as text.
fn write_statement(sql: &[u8], out: &mut BytesMut) -> io::Result<()> {
    // The length itself, the empty name, the text's NUL, and a count of no parameters.
    let length = i32::try_from(sql.len() + 8).ok().filter(|_| !sql.contains(&0));
    out.put_u8(b'P');
    out.put_i32(length.ok_or(io::ErrorKind::InvalidInput)?);
    for part in [&[0][..], sql, &[0; 3]] {
        out.put_slice(part);
    }
    frontend::bind("", "", [], [], |(), _| Ok(postgres_protocol::IsNull::Yes), [], out)
        .map_err(|_| io::ErrorKind::InvalidInput)?;
    frontend::describe(b'P', "", out)?;
    frontend::execute("", 0, out)?;
    frontend::sync(out);
    Ok(())
}
