//! Whether the subscriber can find the row of an update or a delete.
//!
//! It looks by its replica identity's index or else its primary key, and with neither compares whole rows.
//! In a partitioned table, each partition goes by its own.

use unwal_catalog::{Relation, ReplicaIdentity};

use super::columns::extra;
use super::definitions::{identity_columns, is_subset, numbered};
use super::subscriber::Pair;
use super::{FindingKind, Report, sql};

pub(super) fn check(pair: &Pair<'_>, report: &mut Report) {
    let (feed, target, sent_key) = (pair.feed, &pair.subscriber.definitions, pair.feed.key());
    // A publisher with no identity has a finding of its own, and what is right here depends on its fix.
    if !feed.needs_key || sent_key.is_empty() {
        return;
    }
    for &leaf in &pair.leaves {
        let (place, mut holder) = (place_of(pair, leaf), leaf);
        let mut own_key = target.names(identity_columns(leaf));
        if own_key.is_empty() || leaf.replica_identity == ReplicaIdentity::Full {
            own_key = target.names(leaf.columns.iter().filter(|column| column.is_primary_key));
        }
        let (ours, theirs) =
            (sql::list(&own_key), sql::list(&feed.unique_key().unwrap_or_else(|| sent_key.clone())));
        let (kind, message) = if own_key.is_empty() && feed.has_whole_rows {
            check_whole_rows(pair, leaf, &place, report);
            continue;
        } else if own_key.is_empty() {
            let message = format!(
                "{place} has no primary key or identity index that is not deferrable, and only ({theirs}) \
                is sent of an old row, so updates and deletes cannot be applied"
            );
            (FindingKind::NoSubscriberKey, message)
        } else if !is_subset(&own_key, &sent_key) {
            let message = format!(
                "{place} has its key on ({ours}), but ({theirs}) is sent of an old row, \
                so the subscription stops at the first update or delete"
            );
            (FindingKind::KeyMismatch, message)
        } else if !feed.is_full() && !is_unique_on_publisher(pair, &own_key) {
            holder = leaf
                .ancestors()
                .take_while(|above| target.primary_key(above).is_some())
                .last()
                .map_or(leaf, |above| above);
            let place = place_of(pair, holder);
            let message = format!(
                "{place} has its key on ({ours}) and the publisher's on ({theirs}), \
                so the subscription stops at two rows that differ only in the rest"
            );
            (FindingKind::KeyMismatch, message)
        } else {
            continue;
        };
        let fix = adopt_key(pair, holder).unwrap_or_else(|| SHARE_A_KEY.to_owned());
        pair.report(report, kind, message, fix);
    }
}

const SHARE_A_KEY: &str = "-- Give the table the same primary key on both sides.";

fn place_of(pair: &Pair<'_>, table: &Relation) -> String {
    match table.oid == pair.table.oid {
        true => "the subscriber's table".to_owned(),
        false => format!("the subscriber's {}", pair.subscriber.definitions.qualified(table)),
    }
}

fn check_whole_rows(pair: &Pair<'_>, leaf: &Relation, place: &str, report: &mut Report) {
    let (subscriber, target) = (pair.subscriber, &pair.subscriber.definitions);
    let fix = |warning: &str, actions: Vec<String>| {
        let table = target.qualified(pair.table);
        adopt_key(pair, leaf)
            .unwrap_or_else(|| format!("-- {warning}\nALTER TABLE {table} {};", actions.join(", ")))
    };
    let extras = target.names(extra(pair, leaf));
    if !extras.is_empty() {
        let message = format!(
            "under REPLICA IDENTITY FULL {place}, which has no key, is searched by whole rows; \
            updates and deletes silently miss any row with a value in ({}), which is not sent",
            sql::list(&extras)
        );
        let drops = extras.iter().map(|name| format!("DROP COLUMN IF EXISTS {}", sql::identifier(name)));
        let warning = "This discards their values. To keep them, give both sides a primary key instead.";
        pair.report(report, FindingKind::ExtraColumnsUnderFull, message, fix(warning, drops.collect()));
    }
    let mut incomparable =
        target.names(leaf.columns.iter().filter(|own| !subscriber.has_equality(own.ty.oid)));
    incomparable.retain(|name| pair.feed.sent().contains(name));
    if !incomparable.is_empty() {
        let message = format!(
            "under REPLICA IDENTITY FULL {place}, which has no key, is searched by whole rows; \
            ({}) has no equality operator, so the subscription stops at an update or delete",
            sql::list(&incomparable)
        );
        let changes =
            incomparable.iter().map(|name| format!("ALTER COLUMN {} TYPE text", sql::identifier(name)));
        let warning = "To keep the types, give both sides a primary key instead.";
        pair.report(report, FindingKind::NoEquality, message, fix(warning, changes.collect()));
    }
}

fn is_unique_on_publisher(pair: &Pair<'_>, columns: &[String]) -> bool {
    let (source, table) = (pair.feed.source, pair.feed.table);
    let mut indexes = source.unique_indexes(table).iter();
    indexes.any(|index| is_subset(&source.names(numbered(table, &index.columns)), columns))
}

/// The statements that give `leaf` the publisher's key, if the publisher has one.
fn adopt_key(pair: &Pair<'_>, leaf: &Relation) -> Option<String> {
    let (target, key) = (&pair.subscriber.definitions, pair.feed.unique_key()?);
    let (name, list) = (target.qualified(leaf), sql::list(&key));
    let columns_of = |numbers: &[i16]| target.names(numbered(leaf, numbers));
    let mut primary = target.primary_key(leaf);
    let is_inherited = leaf.partition_of.as_ref().is_some_and(|parent| target.primary_key(parent).is_some());
    let mut statements = Vec::new();

    // A primary key that the publisher's rows need not satisfy has to go. A partition cannot drop its parent's.
    if let Some(narrow) = primary.take_if(|index| {
        let columns = columns_of(&index.columns);
        !is_inherited && is_subset(&columns, &pair.feed.sent()) && !is_unique_on_publisher(pair, &columns)
    }) {
        statements.push(format!("ALTER TABLE {name} DROP CONSTRAINT {};", target.quoted(&narrow.name)));
    }
    let is_same = |columns: Vec<String>| columns.len() == key.len() && is_subset(&columns, &key);
    if let Some(index) = target.keys(leaf).find(|index| is_same(columns_of(&index.columns))) {
        statements.push(target.identify_by(leaf, index));
    } else if primary.is_none() {
        statements.push(format!("ALTER TABLE {name} ADD PRIMARY KEY ({list}), REPLICA IDENTITY DEFAULT;"));
    } else {
        let index = format!("replica_identity_{}", leaf.oid);
        let nullable =
            key.iter().filter(|column| !target.column(leaf, column).is_some_and(|own| own.is_not_null));
        statements.extend(nullable.map(|column| {
            format!("ALTER TABLE {name} ALTER COLUMN {} SET NOT NULL;", sql::identifier(column))
        }));
        statements.push(format!("CREATE UNIQUE INDEX IF NOT EXISTS {index} ON {name} ({list});"));
        statements.push(format!("ALTER TABLE {name} REPLICA IDENTITY USING INDEX {index};"));
    }
    Some(statements.join("\n"))
}
