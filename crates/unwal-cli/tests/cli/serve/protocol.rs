//! Commands and errors, beside the real server's.
