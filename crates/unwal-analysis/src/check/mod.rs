//! Finds what will break logical replication.
