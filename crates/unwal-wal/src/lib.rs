//! Reads PostgreSQL 13 to 18 write-ahead logs as typed records.
