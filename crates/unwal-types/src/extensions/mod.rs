//! The types of well-known extensions.

use crate::codec::Codec;

pub(crate) const CODECS: &[&[Codec]] = &[];
