//! A psql process that is fed one script after another over the same connection.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;

use tempfile::NamedTempFile;

use crate::files::{self, OrPanic};

/// Echoed after each script, to tell where its output ends.
const END_MARK: &str = "unwal-testkit-end-of-script\n";

/// One connection to a [`Cluster`](crate::Cluster). Dropping it rolls back what it left open.
#[derive(Debug)]
pub struct Session {
    psql: Child,
    output: BufReader<ChildStdout>,
    errors: NamedTempFile,
}

impl Session {
    pub(crate) fn spawn(mut command: Command) -> Session {
        let errors = NamedTempFile::with_prefix("unwal-test-").or_panic(&std::env::temp_dir());
        command.args(["-XAtq", "-v", "ON_ERROR_STOP=1"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen().or_panic(errors.path()));
        let mut psql = command.spawn().or_panic(Path::new(command.get_program()));
        let output = BufReader::new(psql.stdout.take().expect("stdout is piped"));
        Session { psql, output, errors }
    }

    /// Runs a psql script to its end, and returns what it printed. A failed statement is a panic.
    pub fn run(&mut self, script: &str) -> Vec<u8> {
        let input = self.psql.stdin.as_mut().expect("stdin is piped");
        let mut printed = Vec::new();
        thread::scope(|scope| {
            // Another thread writes, or both pipes could fill. If psql is gone, the reader says why.
            scope.spawn(move || write!(input, "{script}\n;\n\\echo {END_MARK}"));
            while !printed.ends_with(END_MARK.as_bytes()) {
                let length = self.output.read_until(b'\n', &mut printed).expect("psql's output is readable");
                assert!(length > 0, "psql stopped:\n{}", files::read_text(self.errors.path()));
            }
        });
        printed.truncate(printed.len() - END_MARK.len());
        printed
    }

    /// Runs one statement that may fail, and returns the server's message if it does.
    pub fn attempt(&mut self, statement: &str) -> Result<(), String> {
        let report = "\\if :ERROR\n\\echo unwal-testkit-error :LAST_ERROR_MESSAGE\n\\endif";
        let printed =
            self.run(&format!("\\set ON_ERROR_STOP 0\n{statement};\n{report}\n\\set ON_ERROR_STOP 1"));
        match String::from_utf8_lossy(&printed).split_once("unwal-testkit-error") {
            Some((_, message)) => Err(message.trim().to_owned()),
            None => Ok(()),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Waiting closes psql's input, at which it exits.
        let _ = self.psql.wait();
    }
}
