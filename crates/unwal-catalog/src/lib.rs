//! Follows PostgreSQL's system catalogs through the write-ahead log.
