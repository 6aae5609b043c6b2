//! The system catalogs that are followed, the columns kept of each, and their logical keys.
//!
//! Columns are found by name, so their order may differ between versions. None of them is one that
//! `VACUUM` or `ANALYZE` overwrites in place, so upkeep adds nothing to the history.

use unwal_core::Oid;

use crate::row::{ColumnType, Elements, Form, NameData, Row, Text};

/// A typed view of a row of one catalog.
pub(crate) trait CatalogRow<'row>: Sized {
    const TABLE: Table;
    fn read(row: &'row Row) -> Self;
}

macro_rules! catalogs {
    ($($table:ident $name:literal $oid:literal: $view:ident $(<$life:lifetime>)? { $($column:ident: $type:ty,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Table { $($table,)* }

        impl Table {
            pub(crate) const ALL: &[Table] = &[$(Table::$table,)*];

            pub(crate) fn name(self) -> &'static str {
                match self { $(Table::$table => $name,)* }
            }

            pub(crate) fn oid(self) -> Oid {
                match self { $(Table::$table => Oid($oid),)* }
            }

            pub(crate) fn columns(self) -> &'static [(&'static str, Form)] {
                match self { $(Table::$table => $view::COLUMNS,)* }
            }
        }

        $(
            #[derive(Debug, Clone, Copy)]
            #[allow(dead_code, reason = "key columns are read by position")]
            pub(crate) struct $view $(<$life>)? { $(pub(crate) $column: $type,)* }

            impl $(<$life>)? $view $(<$life>)? {
                const COLUMNS: &'static [(&'static str, Form)] =
                    &[$((stringify!($column), <$type as ColumnType>::FORM),)*];
            }

            impl<'row> CatalogRow<'row> for $view $(<$life>)? {
                const TABLE: Table = Table::$table;

                #[inline]
                fn read(row: &'row Row) -> Self {
                    let mut fields = row.fields();
                    $view { $($column: ColumnType::read(fields.next_field()),)* }
                }
            }
        )*
    };
}

catalogs! {
    Class "pg_class" 1259: ClassRow<'row> {
        oid: Oid,
        relname: NameData<'row>,
        relnamespace: Oid,
        relfilenode: Oid,
        reltablespace: Oid,
        relpersistence: u8,
        relkind: u8,
        relnatts: i16,
        relreplident: u8,
        relispartition: bool,
        relrewrite: Oid,
    }
    Attribute "pg_attribute" 1249: AttributeRow<'row> {
        attrelid: Oid,
        attnum: i16,
        attname: NameData<'row>,
        atttypid: Oid,
        attlen: i16,
        attalign: u8,
        atttypmod: i32,
        attnotnull: bool,
        atthasmissing: bool,
        attgenerated: u8,
        attisdropped: bool,
        attmissingval: Elements<'row>,
    }
    Type "pg_type" 1247: TypeRow<'row> {
        oid: Oid,
        typname: NameData<'row>,
        typnamespace: Oid,
        typlen: i16,
        typtype: u8,
        typdelim: u8,
        typrelid: Oid,
        typelem: Oid,
        typoutput: Oid,
        typsend: Oid,
        typmodout: Oid,
        typalign: u8,
        typstorage: u8,
        typbasetype: Oid,
    }
    Namespace "pg_namespace" 2615: NamespaceRow<'row> {
        oid: Oid,
        nspname: NameData<'row>,
    }
    Index "pg_index" 2610: IndexRow<'row> {
        indrelid: Oid,
        indexrelid: Oid,
        indnkeyatts: i16,
        indisprimary: bool,
        indimmediate: bool,
        indisvalid: bool,
        indisreplident: bool,
        indkey: Elements<'row>,
    }
    Enum "pg_enum" 3501: EnumRow<'row> {
        enumtypid: Oid,
        oid: Oid,
        enumlabel: NameData<'row>,
    }
    Inherits "pg_inherits" 2611: InheritsRow {
        inhrelid: Oid,
        inhseqno: i32,
        inhparent: Oid,
    }
    Proc "pg_proc" 1255: ProcRow<'row> {
        oid: Oid,
        proname: NameData<'row>,
        pronamespace: Oid,
        prolang: Oid,
        proargtypes: Elements<'row>,
        prosrc: Text<'row>,
        probin: Text<'row>,
    }
    Range "pg_range" 3541: RangeRow {
        rngtypid: Oid,
        rngsubtype: Oid,
        rngmultitypid: Oid,
    }
    Operator "pg_operator" 2617: OperatorRow<'row> {
        oid: Oid,
        oprname: NameData<'row>,
        oprnamespace: Oid,
        oprleft: Oid,
        oprright: Oid,
    }
    Collation "pg_collation" 3456: CollationRow<'row> {
        oid: Oid,
        collname: NameData<'row>,
        collnamespace: Oid,
        collencoding: i32,
    }
    TsConfig "pg_ts_config" 3602: TsConfigRow<'row> {
        oid: Oid,
        cfgname: NameData<'row>,
        cfgnamespace: Oid,
    }
    TsDict "pg_ts_dict" 3600: TsDictRow<'row> {
        oid: Oid,
        dictname: NameData<'row>,
        dictnamespace: Oid,
    }
    Role "pg_authid" 1260: RoleRow<'row> {
        oid: Oid,
        rolname: NameData<'row>,
    }
}

/// The languages `internal` and `c`, whose `prosrc` is a symbol. No other function's body is kept.
pub(crate) const COMPILED_LANGUAGES: [Oid; 2] = [Oid(12), Oid(13)];

/// A set of keys: the rows of a catalog, or an index over them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Space {
    Rows(Table),
    /// A file number and the relation that has it.
    ByFile,
    /// The hash of a name and the object of this catalog that has it.
    ByName(Table),
}

/// What identifies a row through all its versions and moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(pub(crate) Space, pub(crate) u32, pub(crate) u32);

impl Table {
    pub(crate) fn from_oid(oid: Oid) -> Option<Table> {
        Table::ALL.iter().copied().find(|table| table.oid() == oid)
    }

    /// A row's first column, and for a row that belongs to another object, its second.
    pub(crate) fn key(self, row: &Row) -> Key {
        let mut fields = row.fields();
        let first = Oid::read(fields.next_field()).0;
        let second = match self {
            Table::Attribute => i16::read(fields.next_field()) as u32,
            Table::Index | Table::Enum | Table::Inherits => Oid::read(fields.next_field()).0,
            _ => 0,
        };
        Key(Space::Rows(self), first, second)
    }

    /// A row's entries in the indexes.
    pub(crate) fn index_keys(self, row: &Row) -> impl Iterator<Item = Key> + use<> {
        let mut fields = row.fields();
        let (oid, name) = (Oid::read(fields.next_field()).0, NameData::read(fields.next_field()).0);
        let is_named = matches!(self.columns(), [("oid", _), (_, Form::Name), ..]);
        let file =
            (self == Table::Class).then(|| ClassRow::read(row).relfilenode).filter(|file| file.is_valid());
        let by_name = is_named.then(|| Key(Space::ByName(self), name_hash(name), oid));
        by_name.into_iter().chain(file.map(|file| Key(Space::ByFile, file.0, oid)))
    }

    /// Whether all databases of the cluster have it in common.
    pub(crate) fn is_shared(self) -> bool {
        self == Table::Role
    }

    /// Where any role may read its rows.
    pub(crate) fn public_name(self) -> &'static str {
        if self == Table::Role { "pg_roles" } else { self.name() }
    }
}

pub(crate) fn name_hash(name: &[u8]) -> u32 {
    use std::hash::BuildHasher;
    rustc_hash::FxBuildHasher.hash_one(name) as u32
}
