//! Identifiers, checksums and file envelopes shared by the unwal crates.
