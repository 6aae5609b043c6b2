//! Forecasts what a logical slot on the server would spill and stream, for several budgets at once.
//!
//! This is a model of the server's reorder buffer, by version, that holds the sizes of changes and
//! never their rows. Its counters are those of `pg_stat_replication_slots`, not unwal's own.

mod aborts;
mod beginning;
mod blame;
mod budgets;
mod buffer;
mod change;
mod files;
mod forecast;
mod forecaster;
mod hash_order;
mod html;
mod journal;
mod model;
mod pairing_heap;
mod route;
mod slot;
mod svg;
mod timeline;

pub use forecast::{Budget, Cause, Culprit, Forecast, Outcome, Sample, Share, SlotCounters, readable_bytes};
pub use forecaster::{ForecastError, Forecaster, MIN_WORK_MEM};
