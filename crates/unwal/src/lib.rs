//! PostgreSQL's logical decoding, outside the server.
