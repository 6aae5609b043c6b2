//! The unwal command.
fn main() {}
