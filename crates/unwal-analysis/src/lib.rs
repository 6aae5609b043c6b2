//! Tools for the person on call: what is in the WAL, why a slot spills, and what will break replication.

pub mod check;

pub mod inspect;

pub mod spill;
