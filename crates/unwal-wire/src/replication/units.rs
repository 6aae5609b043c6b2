//! Settings as `SHOW` prints them: a whole number and the largest unit that divides it.

pub(super) const BYTES: &[(&str, u64)] = &[("B", 1), ("kB", 1 << 10), ("MB", 1 << 20), ("GB", 1 << 30)];
pub(super) const MILLISECONDS: &[(&str, u64)] =
    &[("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];

pub(super) fn parse(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_applied_and_unknown_ones_refused() {
        assert_eq!(
            ["16MB", "1GB", "MB", "1s"].map(|text| parse(text, BYTES)),
            [Some(16 << 20), Some(1 << 30), None, None]
        );
        assert_eq!(["0", "500ms", "1min"].map(|text| parse(text, MILLISECONDS)), [0, 500, 60_000].map(Some));
    }
}
