//! Forecasts what a logical slot on the server would spill and stream, for several budgets at once.
//!
//! This is a model of the server's reorder buffer, by version, that holds the sizes of changes and
//! never their rows. Its counters are those of `pg_stat_replication_slots`, not unwal's own.
//!
//! ```
//! # use {unwal_analysis::spill::Forecaster, unwal_catalog::Catalog, unwal_core::ByteSize};
//! # use unwal_source::WalSource;
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/demo"))?;
//! let forecast = Forecaster::new(Catalog::load("app.catalog")?)
//!     .work_mem([ByteSize(64 << 10), ByteSize(64 << 20)])
//!     .run(&WalSource::files(["wal"]))?;
//! for budget in &forecast.budgets {
//!     println!("{}: {} bytes spill", budget.work_mem, budget.counters.spill_bytes);
//! }
//! assert_eq!(forecast.least_work_mem, ByteSize(64 << 10));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aborts;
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
