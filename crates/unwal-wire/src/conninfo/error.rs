//! What can be wrong with connection settings. A stray quote or `@` can put part of a password in
//! any value, so no variant holds one.

use std::io;
use std::path::PathBuf;

/// Why connection settings were refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum ConnInfoError {
    /// The string is neither keywords nor a URI.
    #[error("the connection string has {0}")]
    Syntax(&'static str),

    /// libpq has no such keyword.
    #[error("\"{0}\" is not a connection keyword; check its spelling against libpq's")]
    UnknownKeyword(String),

    /// A value is not one that its keyword takes.
    #[error("the connection setting {keyword} must be {expected}")]
    #[non_exhaustive]
    Invalid { keyword: &'static str, expected: String },

    /// A setting demands security that this client cannot give.
    #[error("the connection setting {setting} is not supported; {remedy}")]
    #[non_exhaustive]
    Unsupported { setting: &'static str, remedy: &'static str },

    /// Settings contradict each other.
    #[error("the connection settings conflict: {0}")]
    Conflict(&'static str),

    /// No role was given, and the account has no name.
    #[error("cannot find this account's name; give user in the connection string, or set PGUSER")]
    NoUser,

    /// No service file has the section.
    #[error("the service \"{0}\" is not defined; add it to ~/.pg_service.conf, or set PGSERVICEFILE")]
    UnknownService(String),

    /// A service file cannot be read.
    #[error("cannot read the service file {}: {cause}", path.display())]
    #[non_exhaustive]
    ServiceFile { path: PathBuf, cause: io::Error },

    /// A line of the chosen service is wrong.
    #[error("line {line} of {} must be keyword=value, with any libpq keyword but service", path.display())]
    #[non_exhaustive]
    ServiceLine { path: PathBuf, line: usize },
}
