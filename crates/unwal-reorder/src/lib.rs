//! Groups changes by transaction within a memory budget.
