//! Every type's text and binary form, against real servers.

mod containers;
mod datetime;
mod documents;
mod embedding;
mod encodings;
mod extensions;
mod harness;
mod names;
mod scalars;
