//! Turns PostgreSQL WAL records into committed row changes.
