//! Why stored bytes could not be read as a value.

use unwal_core::compression::CorruptData;

/// Stored bytes are not a value of their type, or the type has no output.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ValueError {
    /// The bytes do not have the layout that they should.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// A compressed value does not expand.
    #[error(transparent)]
    Compression(#[from] CorruptData),
    /// unwal cannot print this type.
    #[error("there is no output for type {0}")]
    UnknownType(String),
}
