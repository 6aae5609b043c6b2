//! Line and bar charts as inline SVG, styled by the page around them.

use std::fmt::{self, Display, Formatter, Write};

use super::forecast::readable_bytes;

const WIDTH: f64 = 920.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 172.0;

/// Text that stays text, in an element or an attribute.
pub(super) struct Text<T>(pub(super) T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

/// Bytes upwards. Positions across run from 0 to 1.
pub(super) struct Chart {
    /// The bytes between two grid lines.
    step: u64,
    lines: u64,
}

impl Chart {
    /// Opens a chart with room for `most` bytes, and draws its axes.
    pub(super) fn open(
        f: &mut Formatter<'_>,
        title: &str,
        most: u64,
        ticks: impl Iterator<Item = (f64, String)>,
    ) -> Result<Chart, fmt::Error> {
        let step = most.div_ceil(4).max(1024).next_power_of_two();
        let chart = Chart { step, lines: most.div_ceil(step).max(1) };
        writeln!(
            f,
            r#"<svg viewBox="0 0 {WIDTH} {}" role="img" aria-label="{}">"#,
            BOTTOM + 24.0,
            Text(title)
        )?;
        for bytes in (0..=chart.lines).map(|line| line * step) {
            let (y, label) = (chart.y(bytes), readable_bytes(bytes));
            writeln!(f, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 8.0, y + 4.0)?;
        }
        for (across, label) in ticks {
            let (x, y) = (x(across), BOTTOM + 18.0);
            writeln!(f, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{}</text>"#, Text(label))?;
        }
        Ok(chart)
    }

    /// A filled outline, in which each of `levels` has an equal share of the width.
    pub(super) fn area(&self, f: &mut Formatter<'_>, class: &str, levels: &[u64]) -> fmt::Result {
        write!(f, r#"<path class="area {class}" d="M{LEFT} {BOTTOM}"#)?;
        for (step, &bytes) in levels.iter().enumerate() {
            write!(f, "V{:.1}H{:.1}", self.y(bytes), x((step + 1) as f64 / levels.len() as f64))?;
        }
        writeln!(f, r#"V{BOTTOM}"/>"#)
    }

    /// A bar that is centred on `across`, with a tooltip.
    pub(super) fn bar(
        &self,
        f: &mut Formatter<'_>,
        class: &str,
        (across, width): (f64, f64),
        bytes: u64,
        tooltip: impl Display,
    ) -> fmt::Result {
        let (left, width, y) = (x(across - width / 2.0), width * (RIGHT - LEFT), self.y(bytes));
        let (height, tooltip) = (BOTTOM - y, Text(tooltip));
        write!(
            f,
            r#"<rect class="{class}" x="{left:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}">"#
        )?;
        writeln!(f, "<title>{tooltip}</title></rect>")
    }

    /// A dashed line across, if it fits.
    pub(super) fn limit(&self, f: &mut Formatter<'_>, bytes: u64) -> fmt::Result {
        if bytes > self.step * self.lines {
            return Ok(());
        }
        writeln!(f, r#"<path class="limit" d="M{LEFT} {:.1}H{RIGHT}"/>"#, self.y(bytes))
    }

    pub(super) fn close(self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "</svg>")
    }

    fn y(&self, bytes: u64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * bytes as f64 / (self.step * self.lines) as f64
    }
}

fn x(across: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * across
}

/// A bar for a table's cell: spilled and then streamed bytes, out of `most`.
pub(super) fn share(f: &mut Formatter<'_>, spilled: u64, streamed: u64, most: u64) -> fmt::Result {
    let [spilled, streamed] = [spilled, streamed].map(|bytes| 100.0 * bytes as f64 / most.max(1) as f64);
    write!(f, r#"<svg class="share" viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true">"#)?;
    write!(f, r#"<rect class="disk" width="{spilled:.1}" height="1"/>"#)?;
    write!(f, r#"<rect class="stream" x="{spilled:.1}" width="{streamed:.1}" height="1"/></svg>"#)
}
