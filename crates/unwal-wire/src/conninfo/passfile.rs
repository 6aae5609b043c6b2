//! The password file: lines of `host:port:database:user:password`, of which the first match counts.
//! A file that others may read or write is never used.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Password;

pub(super) enum Passfile {
    Absent,
    /// There, but unreadable, not a plain file or open to others.
    Ignored,
    Text(Vec<u8>),
}

impl Passfile {
    pub(super) fn read(path: &Path) -> Passfile {
        match fs::metadata(path) {
            Err(_) => Passfile::Absent,
            Ok(metadata) if !metadata.is_file() || metadata.mode() & 0o077 != 0 => Passfile::Ignored,
            Ok(_) => fs::read(path).map_or(Passfile::Ignored, Passfile::Text),
        }
    }

    /// `hosts` holds each name that the one host goes by.
    pub(super) fn find(&self, hosts: &[&str], port: u16, dbname: &str, user: &str) -> Option<Password> {
        let Passfile::Text(text) = self else { return None };
        let port = port.to_string();
        let wanted = [hosts, &[&port], &[dbname], &[user]];
        let mut lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
        let password = lines.find_map(|line| {
            let mut rest = Some(line.strip_suffix(b"\r").unwrap_or(line));
            for names in wanted {
                let wildcard = rest?.starts_with(b"*:");
                let field;
                (field, rest) = split_field(rest?);
                if !wildcard && !names.iter().any(|name| name.as_bytes() == field) {
                    return None;
                }
            }
            Some(split_field(rest?).0)
        })?;
        (!password.is_empty()).then_some(Password(password))
    }
}

/// The first field without its escapes, and what follows its colon if it has one.
fn split_field(text: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut field, mut bytes) = (Vec::new(), text.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(&byte)),
            _ => field.push(byte),
        }
    }
    (field, None)
}
