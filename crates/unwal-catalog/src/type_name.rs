//! The names of types as SQL spells them: `format_type`.

use unwal_core::Oid;
use unwal_types::{Context, Name};

use crate::error::CatalogError;
use crate::snapshot::Snapshot;
use crate::tables::{NamespaceRow, ProcRow, TypeRow};

/// A length limit counts the header of the stored value too.
const VARLENA_HEADER: i32 = 4;

/// The name of `ty`, quoted, and qualified unless the search path finds it.
///
/// With a `modifier`, even -1, the name reads back as exactly that type, as in a column's definition.
pub(crate) fn format_type(
    snapshot: &Snapshot<'_>,
    context: &Context<'_>,
    ty: &TypeRow<'_>,
    modifier: Option<i32>,
) -> Result<Name, CatalogError> {
    let is_array = ty.typelem.is_valid() && ty.typlen == -1 && ty.typstorage != b'p';
    let ty: TypeRow<'_> = if is_array { snapshot.get(ty.typelem)? } else { *ty };
    let details = match modifier.filter(|&modifier| modifier >= 0) {
        Some(modifier) => modifier_text(
            snapshot.find::<ProcRow<'_>>(ty.typmodout).map_or(b"", |row| row.prosrc.0),
            modifier,
        ),
        None => String::new(),
    };
    let mut name = Vec::new();
    // A bare `bit` or `character` would mean a length of 1.
    let is_ambiguous = matches!(ty.oid.0, 1042 | 1560) && modifier.is_some_and(|modifier| modifier < 0);
    if let Some((before, after)) = standard_name(ty.oid).filter(|_| !is_ambiguous) {
        name.extend_from_slice([before, &details, after].concat().as_bytes());
    } else {
        if !is_visible(snapshot, &ty) {
            context.write_identifier(snapshot.get::<NamespaceRow<'_>>(ty.typnamespace)?.nspname.0, &mut name);
            name.push(b'.');
        }
        context.write_identifier(ty.typname.0, &mut name);
        name.extend_from_slice(details.as_bytes());
    }
    name.extend_from_slice(if is_array { b"[]" } else { b"" });
    Ok(name[..].into())
}

/// Whether the type's bare name finds it, with `public` as the search path.
fn is_visible(snapshot: &Snapshot<'_>, ty: &TypeRow<'_>) -> bool {
    let public = snapshot.named(b"public").find(|schema: &NamespaceRow<'_>| schema.nspname.0 == b"public");
    let has_name = |schema: &Oid| {
        snapshot
            .named::<TypeRow<'_>>(ty.typname.0)
            .any(|other| other.typname == ty.typname && other.typnamespace == *schema)
    };
    [Oid::PG_CATALOG].into_iter().chain(public.map(|schema| schema.oid)).find(has_name)
        == Some(ty.typnamespace)
}

/// The SQL standard's name for a built-in type, split where its modifier goes.
fn standard_name(oid: Oid) -> Option<(&'static str, &'static str)> {
    Some(match oid.0 {
        16 => ("boolean", ""),
        20 => ("bigint", ""),
        21 => ("smallint", ""),
        23 => ("integer", ""),
        700 => ("real", ""),
        701 => ("double precision", ""),
        1042 => ("character", ""),
        1043 => ("character varying", ""),
        1083 => ("time", " without time zone"),
        1114 => ("timestamp", " without time zone"),
        1184 => ("timestamp", " with time zone"),
        1186 => ("interval", ""),
        1266 => ("time", " with time zone"),
        1560 => ("bit", ""),
        1562 => ("bit varying", ""),
        1700 => ("numeric", ""),
        _ => return None,
    })
}

/// What the C function `symbol`, a type's `typmodout`, makes of a modifier.
fn modifier_text(symbol: &[u8], modifier: i32) -> String {
    match symbol {
        b"bpchartypmodout" | b"varchartypmodout" => format!("({})", modifier - VARLENA_HEADER),
        b"numerictypmodout" => {
            let packed = modifier - VARLENA_HEADER;
            // The scale is a signed number of 11 bits.
            format!("({},{})", packed >> 16 & 0xFFFF, packed << 21 >> 21)
        }
        b"intervaltypmodout" => {
            let units = [(2, "year"), (1, "month"), (3, "day"), (10, "hour"), (11, "minute"), (12, "second")];
            let fields = Some(modifier >> 16).filter(|&fields| fields != 0x7FFF).unwrap_or(0);
            let mut units = units.into_iter().filter(|(bit, _)| fields >> bit & 1 != 0).map(|(_, unit)| unit);
            let first = units.next().map(|unit| format!(" {unit}"));
            let last = units.next_back().map(|unit| format!(" to {unit}"));
            let precision = Some(modifier & 0xFFFF)
                .filter(|&digits| digits != 0xFFFF)
                .map(|digits| format!("({digits})"));
            [first, last, precision].into_iter().flatten().collect()
        }
        _ => format!("({modifier})"),
    }
}
