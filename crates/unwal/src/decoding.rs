//! One pass over WAL files: the builder, and the loop that joins the reader to the decoder.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;

use unwal_catalog::Catalog;
use unwal_core::{ByteSize, Lsn};
use unwal_decode::{DecodeError, Decoder, Framing, Options, OutputPlugin};
use unwal_reorder::Counters;
use unwal_source::{Lineage, Pause, Wal, WalSource};
use unwal_types::Settings;

use crate::{Error, lookback};

/// The server reports a position at the start of a page as lying after the page's header.
const LONGEST_PAGE_HEADER: u64 = 40;
const WAL_PAGE_SIZE: u64 = 8192;

/// Decodes WAL files with a catalog.
#[derive(Debug)]
#[must_use = "nothing is decoded until `run` is called"]
pub struct Decoding {
    catalog: Catalog,
    options: Options,
    endpos: Option<Lsn>,
}

/// What a [`Decoding`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Every commit from here on was delivered; `None` if there is no such position yet.
    pub start_lsn: Option<Lsn>,
    /// The commits between the catalog's position and `start_lsn`, when no start position was given.
    ///
    /// There are some only if a transaction was open at the catalog's position and its earlier WAL
    /// is not there. The stream then starts when that transaction has ended, as a new slot's does.
    pub skipped_commits: u64,
    /// The end of the last record that was read.
    pub end_lsn: Lsn,
    /// Whether the WAL ends within a record, as after a crash or while a server is writing.
    pub ends_within_record: bool,
    /// A newer timeline that is there, but branched off before the catalog's position and was not read.
    pub other_timeline: Option<u32>,
    /// How much was delivered and spilled.
    pub counters: Counters,
}

impl Decoding {
    /// Decodes `wal` from the position of `catalog` to its end, along the newest timeline.
    pub fn new(catalog: Catalog) -> Decoding {
        Decoding { catalog, options: Options::default(), endpos: None }
    }

    /// Delivers the commits that start at `lsn` or later, as a slot with that `confirmed_flush_lsn`.
    ///
    /// It is an error if one of them cannot be decoded whole. As for a slot, zero means no position.
    pub fn startpos(mut self, lsn: Lsn) -> Decoding {
        self.options.startpos = Some(lsn).filter(|&lsn| lsn != Lsn::ZERO);
        self
    }

    /// Stops after the record that reaches `lsn`, as `upto_lsn` does. It is an error if none does.
    pub fn endpos(mut self, lsn: Lsn) -> Decoding {
        self.endpos = Some(lsn);
        self
    }

    /// The memory for the changes of all open transactions together. The default is 64 MB.
    pub fn work_mem(mut self, budget: ByteSize) -> Decoding {
        self.options.work_mem = budget;
        self
    }

    /// Where changes beyond the budget go. The default is the system's temporary folder.
    pub fn spill_dir(mut self, folder: impl Into<PathBuf>) -> Decoding {
        self.options.spill_dir = Some(folder.into());
        self
    }

    /// How the plugin's messages are set apart. The default is a newline after each.
    pub fn framing(mut self, framing: Framing) -> Decoding {
        self.options.framing = framing;
        self
    }

    /// Delivers a prepared transaction at its `PREPARE`, if the plugin supports that, as a two-phase slot does.
    ///
    /// One that was prepared before the start position is delivered just before its `COMMIT PREPARED`.
    pub fn two_phase(mut self, enabled: bool) -> Decoding {
        self.options.two_phase = enabled;
        self
    }

    /// Resumes a two-phase stream that first started at `lsn`, as a slot with this `two_phase_at` does.
    ///
    /// Of a transaction that was prepared between there and the start position, only the end is delivered.
    pub fn two_phase_at(mut self, lsn: Lsn) -> Decoding {
        self.options.two_phase_at = Some(lsn);
        self
    }

    /// How values are printed.
    pub fn settings(mut self, settings: Settings) -> Decoding {
        self.options.settings = settings;
        self
    }

    /// Gives every transaction to `plugin`, and writes its messages to `sink`, which needs no buffer.
    ///
    /// After an error, `sink` holds the beginning of the right output, up to a whole message.
    pub fn run(
        self,
        source: &WalSource,
        plugin: &mut dyn OutputPlugin,
        sink: &mut dyn Write,
    ) -> Result<Report, Error> {
        let Decoding { catalog, options, endpos } = self;
        let position = catalog.position();
        let wal = Wal::open(source, Some(lineage(&catalog)))?;
        let (start, earlier) = lookback::find_start(&wal, position);
        // Whether anything commits between an earlier start position and the catalog's has to be seen.
        let requested = options.startpos.filter(|&lsn| lsn < start);
        if let Some(lsn) = requested.filter(|&lsn| !wal.has_segment(lsn)) {
            return Err(DecodeError::PositionBeforeCatalog { lsn, position: position.consistent_lsn }.into());
        }
        let start = requested.map_or(start, |lsn| Lsn(lsn.0 - lsn.0 % WAL_PAGE_SIZE));

        let mut decoder = Decoder::new(catalog, earlier, options, plugin, sink)?;
        let (mut end_lsn, stop) = (start, endpos.unwrap_or(Lsn::MAX));
        let mut records = wal.records(start);
        let read = loop {
            let pause = records.read(|record| {
                decoder.feed(record)?;
                end_lsn = record.end();
                Ok::<_, Error>(if end_lsn >= stop {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            });
            if !matches!(pause, Ok(Pause::CaughtUp)) {
                break pause;
            }
            decoder.flush()?;
            records.wait(std::time::Duration::from_millis(100));
        };
        let flushed = decoder.flush();
        let ending = read?;
        flushed?;
        check_reached(end_lsn, endpos.unwrap_or_default())?;
        let summary = decoder.summary();
        Ok(Report {
            start_lsn: summary.start_lsn,
            skipped_commits: summary.skipped_commits,
            end_lsn,
            ends_within_record: ending == Pause::End { within_record: true },
            other_timeline: wal.other_timeline(),
            counters: summary.counters,
        })
    }
}

/// Fails if WAL whose last record ends at `lsn` does not reach `endpos`.
pub(crate) fn check_reached(lsn: Lsn, endpos: Lsn) -> Result<(), DecodeError> {
    let slack = if lsn.0.is_multiple_of(WAL_PAGE_SIZE) { LONGEST_PAGE_HEADER } else { 0 };
    if endpos.0 <= lsn.0.saturating_add(slack) { Ok(()) } else { Err(DecodeError::EndsEarly { lsn, endpos }) }
}

/// What WAL has to continue for `catalog` to be of use.
pub(crate) fn lineage(catalog: &Catalog) -> Lineage {
    let position = catalog.position();
    Lineage { format: catalog.database().format, timeline: position.timeline, lsn: position.timeline_lsn }
}
