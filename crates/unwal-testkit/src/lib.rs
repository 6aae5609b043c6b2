//! Real PostgreSQL servers and recordings for unwal's tests.
