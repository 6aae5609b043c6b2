//! JSON, XML and text search.

use crate::codec::Codec;

pub(crate) const CODECS: &[&[Codec]] = &[];
