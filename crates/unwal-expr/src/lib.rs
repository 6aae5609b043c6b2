//! Evaluates and prints the expressions that PostgreSQL stores in its catalogs as `pg_node_tree`.

mod deparse;
mod error;
mod filter;
mod resolver;

pub use deparse::deparse;
pub use error::ExpressionError;
pub use filter::RowFilter;
pub use resolver::{Collation, FunctionInfo, Resolver};
