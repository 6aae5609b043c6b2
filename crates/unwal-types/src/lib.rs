//! PostgreSQL's stored values, and their output.
//!
//! A [`tuple::Tuple`] is cut into fields by its columns' layouts. A field's bytes and its [`Type`]
//! make a [`Value`], which writes itself as the server would under the given [`Settings`], straight
//! into the caller's buffer. Bytes that no server wrote give an error, never a panic.

mod bytea;
mod datetime;
mod error;
mod identifier;
mod settings;
pub mod tuple;
mod types;
mod value;
pub mod varlena;

pub use bytea::write_hex;
pub use datetime::Timestamp;
pub use error::ValueError;
pub use identifier::Name;
pub use settings::{SettingError, Settings, parse_bool};
pub use types::{Kind, Type};
pub use value::{Context, Value};
