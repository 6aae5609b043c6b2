//! The types of well-known extensions. `citext` is not among them, since it uses `textout`.

mod hstore;
mod ltree;
mod pgvector;
mod postgis;
mod postgis_box;

use crate::codec::Codec;

pub(crate) const CODECS: &[&[Codec]] =
    &[hstore::CODECS, ltree::CODECS, pgvector::CODECS, postgis::CODECS, postgis_box::CODECS];
