//! A forecast as one HTML page, which runs no script and loads nothing.

use std::fmt::{self, Display, Formatter};

use unwal_core::{ByteSize, Lsn};

use super::forecast::{Budget, Forecast, Sample, SlotCounters, readable_bytes};
use super::svg::{self, Chart, Text};

const MAX_TABLES: usize = 10;

impl Forecast {
    /// One self-contained page with charts. Spill is drawn against [`Forecast::curve`], if there is one.
    pub fn html(&self) -> impl Display {
        Page(self)
    }
}

struct Page<'a>(&'a Forecast);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Forecast { database, version, start_lsn, end_lsn, budgets, .. } = self.0;
        let title = Text(format!("Spill forecast for {database}"));
        writeln!(f, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
        writeln!(
            f,
            "<title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>",
            include_str!("page.css")
        )?;
        let streaming = if self.0.is_streaming { "with" } else { "without" };
        writeln!(f, "<p>PostgreSQL {version}, from {start_lsn} to {end_lsn}, {streaming} streaming</p>")?;
        if let Some(xid) = self.0.partial_xids.first() {
            writeln!(
                f,
                "<p>Transaction {xid} began before the WAL that was read, so the figures are too low.</p>"
            )?;
        }
        writeln!(f, r#"<div class="facts">"#)?;
        writeln!(f, "<div><b>{}</b> the least budget that avoids spilling</div>", self.0.least_work_mem)?;
        writeln!(f, "<div><b>{}</b> of open changes at the peak</div>", readable_bytes(self.0.peak_memory))?;
        writeln!(
            f,
            "<div><b>{}</b> of WAL</div></div>",
            readable_bytes(end_lsn.0.saturating_sub(start_lsn.0))
        )?;
        writeln!(f, "<section><h2>Spill against logical_decoding_work_mem</h2>")?;
        self.curve(f)?;
        self.counters(f)?;
        writeln!(f, "</section>")?;
        budgets.iter().enumerate().try_for_each(|(index, budget)| self.budget(f, budget, index == 0))?;
        writeln!(f, "</html>")
    }
}

impl Page<'_> {
    fn curve(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut budgets: Vec<&Budget> = self.0.curve.iter().chain(&self.0.budgets).collect();
        budgets.sort_by_key(|budget| budget.work_mem);
        budgets.dedup_by_key(|budget| budget.work_mem);
        write!(f, r#"<p><span class="disk">■</span> spill_bytes"#)?;
        if self.0.is_streaming {
            write!(f, r#" <span class="stream">■</span> stream_bytes"#)?;
        }
        writeln!(f, "</p>")?;
        let most =
            budgets.iter().map(|budget| budget.counters.spill_bytes.max(budget.counters.stream_bytes)).max();
        let pitch = 1.0 / budgets.len() as f64;
        let placed =
            || budgets.iter().enumerate().map(|(index, budget)| ((index as f64 + 0.5) * pitch, budget));
        let ticks = placed().map(|(across, budget)| (across, budget.work_mem.to_string()));
        let ticks = ticks.step_by(budgets.len().div_ceil(18).max(1));
        let chart = Chart::open(f, "Spill against budget", most.unwrap_or(0), ticks)?;
        for (across, budget) in placed() {
            let SlotCounters { spill_bytes, spill_count, stream_bytes, stream_count, .. } = budget.counters;
            let tooltip =
                |bytes, count| format!("{}: {} in {count} parts", budget.work_mem, readable_bytes(bytes));
            let (shift, width) =
                if self.0.is_streaming { (0.18 * pitch, 0.34 * pitch) } else { (0.0, 0.6 * pitch) };
            chart.bar(f, "disk", (across - shift, width), spill_bytes, tooltip(spill_bytes, spill_count))?;
            if self.0.is_streaming {
                chart.bar(
                    f,
                    "stream",
                    (across + shift, width),
                    stream_bytes,
                    tooltip(stream_bytes, stream_count),
                )?;
            }
        }
        chart.close(f)
    }

    fn counters(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_shown = |(name, _): &(&str, u64)| self.0.is_streaming || !name.starts_with("stream");
        write!(f, "<table><tr><th>Budget")?;
        SlotCounters::default().named().filter(is_shown).try_for_each(|(name, _)| write!(f, "<th>{name}"))?;
        writeln!(f, "<th>Peak disk<th>Peak files")?;
        for budget in &self.0.budgets {
            write!(f, "<tr><td>{}", budget.work_mem)?;
            budget.counters.named().filter(is_shown).try_for_each(|(_, value)| write!(f, "<td>{value}"))?;
            writeln!(f, "<td>{}<td>{}", readable_bytes(budget.peak_spill_bytes), budget.peak_spill_files)?;
        }
        writeln!(f, "</table>")
    }

    fn budget(&self, f: &mut Formatter<'_>, budget: &Budget, is_open: bool) -> fmt::Result {
        let (open, spilled) =
            (if is_open { " open" } else { "" }, readable_bytes(budget.counters.spill_bytes));
        writeln!(f, "<details{open}><summary>At {}: {spilled} spilled</summary>", budget.work_mem)?;
        self.timeline(
            f,
            budget,
            ("Memory over the WAL", "memory"),
            |sample| sample.memory,
            Some(budget.work_mem),
        )?;
        if budget.peak_spill_bytes > 0 {
            self.timeline(f, budget, ("Spill files over the WAL", "disk"), |sample| sample.disk, None)?;
        }
        if !budget.transactions.is_empty() {
            self.transactions(f, budget)?;
            self.tables(f, budget)?;
        }
        writeln!(f, "</details>")
    }

    fn timeline(
        &self,
        f: &mut Formatter<'_>,
        budget: &Budget,
        (title, class): (&str, &str),
        level: impl Fn(&Sample) -> u64,
        limit: Option<ByteSize>,
    ) -> fmt::Result {
        let levels: Vec<u64> = budget.timeline.iter().map(level).collect();
        let (start, length) = (self.0.start_lsn.0, self.0.end_lsn.0.saturating_sub(self.0.start_lsn.0));
        let ticks =
            (0..=4).map(|quarter| (quarter as f64 / 4.0, Lsn(start + length * quarter / 4).to_string()));
        writeln!(f, "<h3>{title}</h3>")?;
        let chart = Chart::open(f, title, levels.iter().copied().max().unwrap_or(0), ticks)?;
        chart.area(f, class, &levels)?;
        limit.map_or(Ok(()), |limit| chart.limit(f, limit.0))?;
        chart.close(f)
    }

    fn transactions(&self, f: &mut Formatter<'_>, budget: &Budget) -> fmt::Result {
        write!(f, r#"<h3>The worst transactions</h3><table><tr><th>xid<th class="name">Mostly"#)?;
        writeln!(f, "<th>First LSN<th>Outcome<th>Subxacts<th>Changes{}", self.amount_headings())?;
        let most =
            budget.transactions.iter().map(|txn| txn.spill_bytes + txn.stream_bytes).max().unwrap_or(0);
        for txn in &budget.transactions {
            write!(
                f,
                r#"<tr><td>{}<td class="name">{}<td>{}"#,
                txn.xid,
                Text(&txn.main_cause),
                txn.first_lsn
            )?;
            write!(f, "<td>{}<td>{}<td>{}", txn.outcome, txn.subtransactions, txn.changes)?;
            self.amounts(f, txn.spill_bytes, txn.stream_bytes, most)?;
        }
        writeln!(f, "</table>")
    }

    fn tables(&self, f: &mut Formatter<'_>, budget: &Budget) -> fmt::Result {
        writeln!(f, "<h3>The worst tables</h3><table><tr><th>Table{}", self.amount_headings())?;
        let most =
            budget.tables.iter().map(|table| table.spill_bytes + table.stream_bytes).max().unwrap_or(0);
        for table in budget.tables.iter().take(MAX_TABLES) {
            write!(f, r#"<tr><td class="name">{}"#, Text(&table.cause))?;
            self.amounts(f, table.spill_bytes, table.stream_bytes, most)?;
        }
        writeln!(f, "</table>")
    }

    fn amount_headings(&self) -> &'static str {
        if self.0.is_streaming { "<th>Spilled<th>Streamed<th>" } else { "<th>Spilled<th>" }
    }

    fn amounts(&self, f: &mut Formatter<'_>, spilled: u64, streamed: u64, most: u64) -> fmt::Result {
        write!(f, "<td>{}", readable_bytes(spilled))?;
        if self.0.is_streaming {
            write!(f, "<td>{}", readable_bytes(streamed))?;
        }
        write!(f, r#"<td width="150">"#)?;
        svg::share(f, spilled, streamed, most)?;
        writeln!(f)
    }
}
