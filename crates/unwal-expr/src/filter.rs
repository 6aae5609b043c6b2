//! A publication's row filter.

use unwal_types::{Context, Value};

use crate::error::ExpressionError;
use crate::resolver::Resolver;

/// A compiled row filter.
#[derive(Debug, Clone, PartialEq)]
pub struct RowFilter;

impl RowFilter {
    /// Compiles the text of a `pg_node_tree`.
    pub fn compile(
        _tree: &[u8],
        _resolver: &mut dyn Resolver,
        _context: &Context<'_>,
    ) -> Result<RowFilter, ExpressionError> {
        Err(ExpressionError::Unsupported("row filters".to_owned()))
    }

    /// Whether the filter is true for a row. `column` gives the row's value by `attnum`; NULL is `None`.
    pub fn matches<'a>(
        &self,
        _context: &Context<'_>,
        _column: &dyn Fn(i16) -> Result<Option<Value<'a>>, ExpressionError>,
    ) -> Result<bool, ExpressionError> {
        Err(ExpressionError::Unsupported("row filters".to_owned()))
    }
}
