//! What `pg_control` and `backup_label` say: which cluster this is, and what makes its files consistent.

use unwal_core::{Lsn, PgVersion, crc32c};
use unwal_wal::records::{Checkpoint, WalLevel};
use unwal_wal::{BLOCK_SIZE, TimelineId, WalFormat};

use super::directory::DataDirectory;
use super::error::BootstrapError;
use crate::heap::bytes_at;

const CONTROL_FILE: &str = "global/pg_control";
const SHUT_DOWN: u32 = 1;
const SHUT_DOWN_IN_RECOVERY: u32 = 2;

#[derive(Debug)]
pub(super) struct Control {
    pub(super) format: WalFormat,
    pub(super) catalog_version: u32,
    /// How many pages each part of a relation's file holds.
    pub(super) pages_per_file: u32,
    pub(super) has_checksums: bool,
    /// The latest checkpoint. In a backup it may be later than the one that the backup started with.
    pub(super) checkpoint: Checkpoint,
    pub(super) recovery: Recovery,
}

/// The WAL that has to be applied to the files.
#[derive(Debug, Clone, Copy)]
pub(super) enum Recovery {
    /// None: they are as the shutdown checkpoint at this position left them.
    Clean(Lsn),
    /// From `start` to the record that ends the backup which began there.
    ToBackupEnd { start: Lsn, timeline: TimelineId },
    /// From `start` to `end`. A standby writes no WAL, so no record marks the end.
    ToPosition { start: Lsn, end: Lsn, timeline: TimelineId },
}

impl Control {
    pub(super) fn read(directory: &DataDirectory) -> Result<Control, BootstrapError> {
        let major =
            directory.read("PG_VERSION")?.ok_or_else(|| BootstrapError::NotACluster(directory.name()))?;
        let major = String::from_utf8_lossy(&major).trim().to_owned();
        let version =
            major.parse().ok().and_then(PgVersion::from_major).ok_or(BootstrapError::Version(major))?;
        if directory.is_claimed()? {
            return Err(BootstrapError::NotShutDown(directory.name()));
        }
        let file: [u8; 296] = directory.parse(CONTROL_FILE, |contents| {
            // 18 added a field before the checksum.
            let summed = if version >= PgVersion::V18 { 292 } else { 288 };
            let stored = u32::from_le_bytes(bytes_at(contents, summed)?);
            bytes_at(contents, 0).filter(|_| stored == crc32c::checksum(&contents[..summed]))
        })?;
        let word = |at: usize| bytes_at(&file, at).map_or(0, u32::from_le_bytes);
        let long = |at: usize| bytes_at(&file, at).map_or(0, u64::from_le_bytes);

        for (at, expected, option) in [
            (204, 8, "another alignment than a 64-bit platform's"),
            (216, BLOCK_SIZE as u32, "another --with-blocksize than 8"),
            (232, 64, "another NAMEDATALEN than 64"),
        ] {
            if word(at) != expected {
                return Err(BootstrapError::Build(option));
            }
        }
        let wal_level = WalLevel(word(172));
        if !wal_level.is_logical() {
            return Err(BootstrapError::WalLevel(wal_level));
        }
        let damaged = || directory.damaged(CONTROL_FILE, "it is damaged");
        let format = WalFormat::new(version, long(0), word(228)).ok_or_else(damaged)?;
        let checkpoint = Checkpoint::from_bytes(&file[40..]).ok_or_else(damaged)?;

        let (state, end, end_timeline) = (word(16), Lsn(long(136)), word(144));
        let on_standby = |start: Lsn, timeline: TimelineId| Recovery::ToPosition {
            start,
            end,
            timeline: timeline.max(end_timeline),
        };
        let recovery = match Label::read(directory)? {
            Some(Label { start, timeline, from_standby: true }) => on_standby(start, timeline),
            Some(Label { start, timeline, .. }) => Recovery::ToBackupEnd { start, timeline },
            None if state == SHUT_DOWN => Recovery::Clean(Lsn(long(32))),
            None if state == SHUT_DOWN_IN_RECOVERY => on_standby(checkpoint.redo, checkpoint.timeline),
            None => return Err(BootstrapError::NotShutDown(directory.name())),
        };
        Ok(Control {
            format,
            catalog_version: word(12),
            pages_per_file: word(220).max(1),
            has_checksums: word(252) != 0,
            checkpoint,
            recovery,
        })
    }
}

struct Label {
    start: Lsn,
    timeline: TimelineId,
    from_standby: bool,
}

impl Label {
    fn read(directory: &DataDirectory) -> Result<Option<Label>, BootstrapError> {
        let Some(label) = directory.read("backup_label")? else { return Ok(None) };
        let label = String::from_utf8_lossy(&label);
        let value =
            |name: &str| label.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        if value("INCREMENTAL FROM LSN:").is_some() {
            return Err(BootstrapError::Incremental(directory.name()));
        }
        let start = value("START WAL LOCATION:").and_then(|lsn| lsn.parse().ok());
        let timeline = value("START TIMELINE:").and_then(|timeline| timeline.parse().ok());
        let (start, timeline) =
            start.zip(timeline).ok_or_else(|| directory.damaged("backup_label", "it is damaged"))?;
        Ok(Some(Label { start, timeline, from_standby: value("BACKUP FROM:") == Some("standby") }))
    }
}
