//! PostgreSQL heap tuples and the output of their values.
