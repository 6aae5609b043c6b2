//! JSON, XML and text search.
