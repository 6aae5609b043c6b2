//! Cache invalidation messages: `SharedInvalidationMessage`.

use unwal_core::{Oid, PgVersion};

const RELCACHE: i8 = -2;
/// From 18: only pgoutput's cache of a relation.
const RELSYNC: i8 = -6;

/// The messages of a record.
#[derive(Debug, Clone, Copy)]
pub struct Invalidations<'wal> {
    pub(super) messages: &'wal [[u8; 16]],
    pub(super) version: PgVersion,
}

impl<'wal> Invalidations<'wal> {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.messages.len()
    }

    /// Whether there are none. Nearly all DDL makes some.
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Whether one is about a row of a shared catalog, such as a role's.
    pub fn has_shared_rows(&self) -> bool {
        self.messages.iter().any(|message| message[0] as i8 >= 0 && message[4..8] == [0; 4])
    }

    /// The relations of `database` that the server's pgoutput forgets. `None` stands for all.
    pub fn relations(&self, database: Oid) -> impl Iterator<Item = Option<Oid>> + use<'wal> {
        // The ids of the caches of schemas and publications, where pgoutput watches those.
        let watched: &[i8] = match self.version {
            PgVersion::V13 | PgVersion::V14 => &[],
            PgVersion::V15 => &[48, 49, 51],
            PgVersion::V16 | PgVersion::V17 => &[36, 48, 49, 51],
            _ => &[38],
        };
        self.messages.iter().filter_map(move |message| {
            let word = |index: usize| Oid(u32::from_le_bytes(message.as_chunks().0[index]));
            match message[0] as i8 {
                _ if word(1).is_valid() && word(1) != database => None,
                RELCACHE | RELSYNC => Some(Some(word(2)).filter(|relation| relation.is_valid())),
                cache => watched.contains(&cache).then_some(None),
            }
        })
    }
}
