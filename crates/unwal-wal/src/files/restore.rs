//! Fetches files with a shell command, as the server's `restore_command` does.
//!
//! Only names that are made here go into the command, and they mean nothing to a shell. A file is
//! fetched into a private folder, which is removed as soon as the file is open.

use std::collections::{HashMap, VecDeque};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use unwal_core::Lsn;

use super::error::ReadError;
use super::stored::{Extent, Place, Stored};
use crate::format::SegmentName;

/// A record's two segments, and one that shows a gap.
const FILES_KEPT: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// What `%r` stands for. It tells a command that cleans up the archive to keep everything.
const OLDEST_NEEDED: &str = "000000000000000000000000";
const LONGEST_COMPLAINT: u64 = 1000;

#[derive(Debug)]
pub(super) struct Restorer {
    command: String,
    fetched: VecDeque<(String, Stored)>,
    misses: HashMap<String, Miss>,
    /// The last whole segment that was fetched.
    witness: Option<String>,
}

/// A file that was not there, and is not asked for again until `pause` has passed.
#[derive(Debug)]
struct Miss {
    at: Instant,
    pause: Duration,
    said: String,
}

impl Restorer {
    pub(super) fn new(command: &str) -> Result<Restorer, ReadError> {
        let expanded = expand(command, "f", "p");
        if expanded == expand(command, "", "p") || expanded == expand(command, "f", "") {
            return Err(ReadError::RestorePlaceholders);
        }
        Ok(Restorer {
            command: command.to_owned(),
            fetched: VecDeque::new(),
            misses: HashMap::new(),
            witness: None,
        })
    }

    /// Returns `None` if the command says that there is no such file, or said so a moment ago.
    pub(super) fn fetch(&mut self, name: &str) -> Result<Option<Stored>, ReadError> {
        if let Some(index) = self.fetched.iter().position(|(fetched, _)| fetched == name) {
            let latest = self.fetched.remove(index);
            self.fetched.extend(latest);
            return Ok(self.fetched.back().map(|(_, file)| file.clone()));
        }
        let pause = match self.misses.get(name) {
            Some(miss) if miss.at.elapsed() < miss.pause => return Ok(None),
            Some(miss) => (miss.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            None => FIRST_PAUSE,
        };
        self.misses.retain(|missed, miss| missed != name && miss.at.elapsed() < LONGEST_PAUSE * 10);
        let failed =
            |error: io::Error| ReadError::Restore { name: name.to_owned(), reason: error.to_string() };
        match self.run(name).map_err(failed)? {
            Ok(file) => {
                let (path, place) = (Path::new(name).into(), Place::Temporary(Extent::whole(file)));
                let file = Stored { path, place, is_partial: name.ends_with(".partial"), in_pg_wal: false };
                if SegmentName::parse(name).is_some() {
                    self.witness = Some(name.to_owned());
                }
                if self.fetched.len() == FILES_KEPT {
                    self.fetched.pop_front();
                }
                self.fetched.push_back((name.to_owned(), file.clone()));
                Ok(Some(file))
            }
            Err(said) => {
                tracing::debug!("the restore command has no {name}: {said}");
                self.misses.insert(name.to_owned(), Miss { at: Instant::now(), pause, said });
                Ok(None)
            }
        }
    }

    /// Makes the next fetch of `name` run the command.
    pub(super) fn forget(&mut self, name: &str) {
        self.fetched.retain(|(fetched, _)| fetched != name);
        if let Some(miss) = self.misses.get_mut(name) {
            miss.at = miss.at.checked_sub(miss.pause).unwrap_or(miss.at);
        }
    }

    /// Tells an outage from the end of the WAL at `lsn`: most commands have one exit code for both.
    pub(super) fn check_reaches_archive(&self, lsn: Lsn) -> Result<(), ReadError> {
        let Some(name) = self.witness.clone() else { return Ok(()) };
        match self.run(&name) {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(said)) => Err(ReadError::RestoreOutage { name, lsn, said }),
            Err(error) => Err(ReadError::Restore { name, reason: error.to_string() }),
        }
    }

    /// What the command said when it last failed to find `name`.
    pub(super) fn complaint(&self, name: &str) -> Option<String> {
        self.misses.get(name).map(|miss| miss.said.clone())
    }

    /// The file, or else what the command said of its absence.
    fn run(&self, name: &str) -> io::Result<Result<File, String>> {
        let private = Permissions::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix("unwal-").permissions(private).tempdir_in(safe_temp_dir())?;
        let target = folder.path().join(name);
        // A pipe would be held open by whatever the command leaves running, as WAL-G's prefetching.
        let output = tempfile::tempfile_in(folder.path())?;
        let status = Command::new("/bin/sh")
            .arg("-c")
            .arg(expand(&self.command, name, &target.to_string_lossy()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(output.try_clone()?)
            .status()?;

        let (mut said, output) = (Vec::new(), Extent::whole(output));
        output
            .skip(output.size()?.saturating_sub(LONGEST_COMPLAINT))
            .take(LONGEST_COMPLAINT)
            .read_to_end(&mut said)?;
        let said = match String::from_utf8_lossy(&said).trim() {
            "" => status.to_string(),
            said => format!("{status}: {said}"),
        };
        match status.code() {
            Some(0) if target.is_file() => File::open(&target).map(Ok),
            Some(0) => Ok(Err("no file, though it succeeded".to_owned())),
            Some(1..=125) => Ok(Err(said)),
            _ => Err(io::Error::other(said)),
        }
    }
}

/// A folder whose path reads the same to a shell with any quotes around it, or none.
fn safe_temp_dir() -> PathBuf {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    Some(std::env::temp_dir())
        .filter(|folder| folder.is_absolute() && folder.as_os_str().as_encoded_bytes().iter().all(is_plain))
        .unwrap_or_else(|| PathBuf::from("/tmp"))
}

fn expand(command: &str, name: &str, path: &str) -> String {
    let (mut expanded, mut rest) = (String::new(), command);
    while let Some((before, after)) = rest.split_once('%') {
        let (value, length) = match after.bytes().next() {
            Some(b'f') => (name, 1),
            Some(b'p') => (path, 1),
            Some(b'r') => (OLDEST_NEEDED, 1),
            Some(b'%') => ("%", 1),
            _ => ("%", 0),
        };
        expanded.extend([before, value]);
        rest = &after[length..];
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_replaced_once() {
        assert_eq!(expand("a %f %%f %p%r %é %", "%p", "P"), format!("a %p %f P{OLDEST_NEEDED} %é %"));
        assert!(Restorer::new("cp %%f %p").is_err() && Restorer::new("cat %f").is_err());
    }
}
