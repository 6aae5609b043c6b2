//! The types of extensions.
