//! Names any relation file, for reports: indexes, sequences, TOAST tables and catalogs too.

use unwal_core::{Lsn, Oid, RelFileLocator};
use unwal_types::Name;

use crate::follower::{Follower, OwnWrites};
use crate::snapshot::Snapshot;
use crate::tables::{ClassRow, NamespaceRow};

/// The relation that a file belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileOwner {
    /// Its OID.
    pub oid: Oid,
    /// Its schema's name.
    pub schema: Name,
    /// Its name.
    pub name: Name,
    /// Whether the file holds its out-of-line values, rather than the relation itself.
    pub is_toast: bool,
}

impl Follower {
    /// Whose file this is after the last record. The copy that a rewrite fills counts as the original.
    ///
    /// `mapped` is the catalog that a relation map gives the file to, if one does.
    pub fn file_owner(&self, file: RelFileLocator, mapped: Option<Oid>) -> Option<FileOwner> {
        let (key, writes) = (self.file_key(file)?, self.all_writes());
        let snapshot = self.snapshot(Lsn::MAX, &writes);
        // A mapped catalog that has not been rewritten has its OID for a file number.
        let unnumbered =
            |oid| snapshot.find::<ClassRow<'_>>(oid).filter(|class| !class.relfilenode.is_valid());
        let class = snapshot.class_of_file(key).or_else(|| unnumbered(mapped.unwrap_or(Oid(file.number))))?;
        snapshot.owner(class)
    }

    /// The relation `oid` of the followed database, after the last record.
    pub fn relation_name(&self, oid: Oid) -> Option<FileOwner> {
        let writes = self.all_writes();
        let snapshot = self.snapshot(Lsn::MAX, &writes);
        snapshot.owner(snapshot.find(oid)?)
    }

    /// Open transactions count: the locks of DDL keep everyone else from writing what it has changed.
    fn all_writes(&self) -> OwnWrites {
        let mut writes = OwnWrites::default();
        writes.xids.extend(self.writers());
        writes
    }
}

impl<'a> Snapshot<'a> {
    fn owner(&self, class: ClassRow<'a>) -> Option<FileOwner> {
        // A TOAST table is named after the OID of its table.
        let toasted = || {
            let name = Name::from(class.relname.0).to_string();
            self.find::<ClassRow<'a>>(Oid(name.strip_prefix("pg_toast_")?.parse().ok()?))
        };
        let is_toast = class.relkind == b't';
        let class = is_toast.then(toasted).flatten().unwrap_or(class);
        let class = self.find::<ClassRow<'a>>(class.relrewrite).unwrap_or(class);
        let schema = self.find::<NamespaceRow<'a>>(class.relnamespace)?.nspname;
        Some(FileOwner {
            oid: class.oid,
            schema: Name::from(schema.0),
            name: Name::from(class.relname.0),
            is_toast,
        })
    }
}
