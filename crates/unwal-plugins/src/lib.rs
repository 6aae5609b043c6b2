//! Output formats for unwal.
