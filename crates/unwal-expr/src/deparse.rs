//! Prints a stored expression as SQL.

use unwal_types::Context;

use crate::error::ExpressionError;
use crate::resolver::Resolver;

/// What `pg_get_expr` gives for the text of a `pg_node_tree`, in the database's encoding.
pub fn deparse(
    _tree: &[u8],
    _resolver: &mut dyn Resolver,
    _context: &Context<'_>,
) -> Result<Vec<u8>, ExpressionError> {
    Err(ExpressionError::Unsupported("defaults".to_owned()))
}
