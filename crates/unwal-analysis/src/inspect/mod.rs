//! Looks at WAL without decoding it.
