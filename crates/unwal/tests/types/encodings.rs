//! Database and client encodings.
