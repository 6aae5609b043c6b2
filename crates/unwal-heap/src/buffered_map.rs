//! An ordered map on disk, behind a buffer of recent changes. It is the storage of a [`ToastStore`](crate::ToastStore).
//!
//! The file is a `redb` database, and is made only when the buffer first fills or is synced. Each flush is atomic, so
//! after a crash the file holds the map as it was at some earlier moment, no earlier than the last flush.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use redb::{Database, ReadOnlyTable, ReadableDatabase, TableDefinition};
use unwal_core::spill::{SpillError, private_file, read_error, toast_error, write_error};

use crate::checked_file::CheckedFile;

/// A kind of entry, and its fields packed so that they sort in their order.
pub(crate) type Key = (u8, u128);

/// The name carries the version of the entries' layout, which `docs/formats.md` gives.
const TABLE: TableDefinition<'_, Key, &[u8]> = TableDefinition::new("unwal toast 1");
const DATABASE_CACHE: usize = 4 << 20;
/// A full buffer is written in this many parts, so that the pages of each fit in the database's cache.
const PARTS: usize = 64;
/// About what an entry takes in the buffer beside its bytes.
const ENTRY_OVERHEAD: usize = 112;

type Result<T = ()> = std::result::Result<T, SpillError>;

pub(crate) struct BufferedMap {
    /// `None` stands for an entry that has been removed but is still in the file.
    buffer: BTreeMap<Key, Option<Box<[u8]>>>,
    buffered_bytes: usize,
    buffer_limit: usize,
    folder: PathBuf,
    /// The file's path, unless it is temporary and so has none.
    path: Option<PathBuf>,
    /// The entries as of the last flush. This has to be dropped before the database.
    stored: Option<ReadOnlyTable<Key, &'static [u8]>>,
    database: Option<Database>,
}

impl BufferedMap {
    pub(crate) fn temporary(folder: PathBuf, buffer_limit: usize) -> BufferedMap {
        let buffer = BTreeMap::new();
        BufferedMap {
            buffer,
            buffered_bytes: 0,
            buffer_limit,
            folder,
            path: None,
            stored: None,
            database: None,
        }
    }

    pub(crate) fn open(path: &Path, buffer_limit: usize) -> Result<BufferedMap> {
        let mut map = BufferedMap::temporary(path.parent().unwrap_or(path).to_owned(), buffer_limit);
        map.path = Some(path.to_owned());
        if path.exists() {
            map.write_buffer()?;
        }
        Ok(map)
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.path.is_none()
    }

    pub(crate) fn insert(&mut self, key: Key, value: &[u8]) -> Result {
        self.change(key, Some(value.into()))
    }

    pub(crate) fn remove(&mut self, key: Key) -> Result {
        if self.database.is_some() {
            return self.change(key, None);
        }
        self.buffered_bytes -= self.buffer.remove(&key).as_ref().map_or(0, entry_size);
        Ok(())
    }

    fn change(&mut self, key: Key, entry: Option<Box<[u8]>>) -> Result {
        self.buffered_bytes += entry_size(&entry);
        self.buffered_bytes -= self.buffer.insert(key, entry).as_ref().map_or(0, entry_size);
        match self.buffered_bytes > self.buffer_limit {
            true if self.is_temporary() => self.write_first_entries(),
            true => self.flush(),
            false => Ok(()),
        }
    }

    /// Moves a little of the buffer to the file. Later values have higher keys, and are the likeliest to be read.
    ///
    /// The file is then not the map as of any one moment, so this is only for a temporary one.
    fn write_first_entries(&mut self) -> Result {
        let mut staying = self.buffered_bytes;
        let first_to_stay = self.buffer.iter().find(|(_, entry)| {
            let has_room = staying <= self.buffer_limit - self.buffer_limit / PARTS;
            staying -= if has_room { 0 } else { entry_size(entry) };
            has_room
        });
        let mut later =
            first_to_stay.map(|(key, _)| *key).map(|key| self.buffer.split_off(&key)).unwrap_or_default();
        let outcome = self.write_buffer();
        if outcome.is_ok() {
            self.buffered_bytes = staying;
        }
        self.buffer.append(&mut later);
        outcome
    }

    /// Appends the value of `key` to `out`, and says whether there is one.
    pub(crate) fn read(&self, key: Key, out: &mut Vec<u8>) -> Result<bool> {
        if let Some(entry) = self.buffer.get(&key) {
            return Ok(entry.as_ref().map(|value| out.extend_from_slice(value)).is_some());
        }
        let Some(stored) = &self.stored else { return Ok(false) };
        let Some(found) = stored.get(key).map_err(|error| self.unreadable(error))? else { return Ok(false) };
        out.extend_from_slice(found.value());
        Ok(true)
    }

    /// The first key of this kind in `range`.
    pub(crate) fn first(&self, kind: u8, range: RangeInclusive<u128>) -> Result<Option<u128>> {
        if range.is_empty() {
            return Ok(None);
        }
        let keys = (kind, *range.start())..=(kind, *range.end());
        let mut stored_key = None;
        if let Some(stored) = &self.stored {
            for entry in stored.range(keys.clone()).map_err(|error| self.unreadable(error))? {
                let key = entry.map_err(|error| self.unreadable(error))?.0.value();
                if !matches!(self.buffer.get(&key), Some(None)) {
                    stored_key = Some(key);
                    break;
                }
            }
        }
        let mut earlier = self.buffer.range(*keys.start()..=stored_key.unwrap_or(*keys.end()));
        let buffered_key = earlier.find(|(_, entry)| entry.is_some()).map(|(key, _)| *key);
        Ok(buffered_key.or(stored_key).map(|(_, fields)| fields))
    }

    /// Calls `visit` with each key of this kind in `range`, in order. It may change the map.
    pub(crate) fn for_each(
        &mut self,
        kind: u8,
        mut range: RangeInclusive<u128>,
        mut visit: impl FnMut(&mut BufferedMap, u128) -> Result,
    ) -> Result {
        while let Some(fields) = self.first(kind, range.clone())? {
            visit(self, fields)?;
            let Some(next) = fields.checked_add(1) else { break };
            range = next..=*range.end();
        }
        Ok(())
    }

    /// Moves the buffered changes to the file. Unless that is temporary, they are then on disk.
    pub(crate) fn flush(&mut self) -> Result {
        if self.buffer.is_empty() { Ok(()) } else { self.write_buffer() }
    }

    /// Gives the room of removed entries back to the file system, in time proportional to the entries that stay.
    pub(crate) fn compact(&mut self) -> Result {
        if self.database.is_none() {
            return Ok(());
        }
        self.flush()?;
        self.stored = None;
        let compacted = self.database.as_mut().map_or(Ok(false), Database::compact);
        self.write_buffer()?;
        compacted.map(drop).map_err(|error| self.unwritable(error))
    }

    /// The size of the file, or 0 if that is temporary.
    pub(crate) fn file_size(&self) -> u64 {
        self.path.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |file| file.len())
    }

    fn write_buffer(&mut self) -> Result {
        if self.database.is_none() {
            self.database = Some(self.open_database()?);
        }
        let Some(database) = &self.database else { return Ok(()) };
        let write = || -> std::result::Result<_, redb::Error> {
            let mut transaction = database.begin_write()?;
            // Without this, opening the file after a crash would read all of it, torn pages too.
            transaction.set_quick_repair(self.path.is_some());
            let mut table = transaction.open_table(TABLE)?;
            for (key, entry) in &self.buffer {
                match entry {
                    Some(value) => drop(table.insert(key, &value[..])?),
                    None => drop(table.remove(key)?),
                }
            }
            drop(table);
            transaction.commit()?;
            Ok(database.begin_read()?.open_table(TABLE)?)
        };
        self.stored = Some(write().map_err(|error| self.unwritable(error))?);
        self.buffer.clear();
        self.buffered_bytes = 0;
        Ok(())
    }

    fn open_database(&self) -> Result<Database> {
        let mut builder = Database::builder();
        builder.set_cache_size(DATABASE_CACHE);
        let Some(path) = &self.path else {
            let backend = CheckedFile::create(private_file(&self.folder)?, false);
            let database = backend.and_then(|backend| builder.create_with_backend(backend));
            return database.map_err(|error| self.unwritable(error));
        };
        let failed = |error| toast_error(path, error);
        // A kill must not leave half a header under the real name.
        let is_new = !path.exists();
        let name = if is_new { path.with_extension("new") } else { path.clone() };
        let file =
            File::options().read(true).write(true).create(true).truncate(is_new).mode(0o600).open(&name);
        let file = file.map_err(failed)?;
        let backend = if is_new { CheckedFile::create(file, true) } else { CheckedFile::open(file) };
        let database = backend.and_then(|backend| builder.create_with_backend(backend));
        let database = database.map_err(|error| self.unreadable(error))?;
        if is_new {
            std::fs::rename(&name, path)
                .and_then(|()| File::open(&self.folder)?.sync_all())
                .map_err(failed)?;
        }
        Ok(database)
    }

    fn unreadable(&self, error: impl Into<redb::Error>) -> SpillError {
        self.failure(error.into(), read_error)
    }

    fn unwritable(&self, error: impl Into<redb::Error>) -> SpillError {
        self.failure(error.into(), write_error)
    }

    fn failure(
        &self,
        error: redb::Error,
        of_temporary_file: fn(&Path, io::Error) -> SpillError,
    ) -> SpillError {
        let error = if let redb::Error::Io(error) = error { error } else { io::Error::other(error) };
        match &self.path {
            Some(path) => toast_error(path, error),
            None => of_temporary_file(&self.folder, error),
        }
    }
}

fn entry_size(entry: &Option<Box<[u8]>>) -> usize {
    ENTRY_OVERHEAD + entry.as_ref().map_or(0, |value| value.len())
}

impl std::fmt::Debug for BufferedMap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BufferedMap").field("path", &self.path).finish_non_exhaustive()
    }
}
