//! Containment, overlap and the sizes of arrays.

use super::{Body, Call};
use crate::datum::Datum;
use crate::error::ExpressionError::Malformed;
use crate::error::Result;

pub(super) fn find(symbol: &str) -> Option<Body> {
    Some(match symbol {
        "arraycontains" => |[a, b, _], call| Ok((!b.any(|element| Ok(!holds(a, element, call)?))?).into()),
        "arraycontained" => |[a, b, _], call| Ok((!a.any(|element| Ok(!holds(b, element, call)?))?).into()),
        "arrayoverlap" => |[a, b, _], call| Ok(a.any(|element| holds(b, element, call))?.into()),
        "array_cardinality" => |[a, ..], _| {
            Ok((0..)
                .map_while(|dimension| length(a, dimension).ok()?)
                .reduce(i64::saturating_mul)
                .unwrap_or(0)
                .into())
        },
        "array_length" => |[a, b, _], _| Ok(length(a, (b.int4()? as usize).wrapping_sub(1))?.into()),
        _ => return None,
    })
}

/// No array holds NULL in this sense.
fn holds(array: &Datum<'_>, wanted: &Datum<'_>, call: &Call) -> Result<bool> {
    Ok(!wanted.is_null()
        && array.any(|element| Ok(!element.is_null() && call.order.compare(element, wanted)?.is_eq()))?)
}

/// Dimensions count from 0, and an empty array has none.
fn length(array: &Datum<'_>, dimension: usize) -> Result<Option<i64>> {
    match array {
        Datum::Array(array) => Ok(array.dimensions().nth(dimension).map(|dimension| dimension.length.into())),
        Datum::List(elements) => {
            Ok((dimension == 0 && !elements.is_empty()).then_some(elements.len() as i64))
        }
        _ => Err(Malformed),
    }
}
