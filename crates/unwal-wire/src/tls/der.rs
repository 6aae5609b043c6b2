//! Just enough of DER to walk a certificate. Every read is bounded, and gives `None` on bad input.

pub(super) const BOOLEAN: u8 = 0x01;
pub(super) const INTEGER: u8 = 0x02;
pub(super) const BIT_STRING: u8 = 0x03;
pub(super) const OCTET_STRING: u8 = 0x04;
pub(super) const OID: u8 = 0x06;
pub(super) const SEQUENCE: u8 = 0x30;
pub(super) const SET: u8 = 0x31;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;

/// The tag of a field that is written `[number] EXPLICIT`.
pub(super) const fn explicit(number: u8) -> u8 {
    0xa0 | number
}

/// A run of values, read from the front.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next value's tag and contents.
    pub(super) fn any(&mut self) -> Option<(u8, &'a [u8])> {
        let (&[tag, first], mut rest) = self.0.split_first_chunk()?;
        let length = match first {
            0..=0x7f => usize::from(first),
            0x81..=0x83 => {
                let digits = rest.split_off(..usize::from(first & 3))?;
                digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit))
            }
            _ => return None,
        };
        let contents = rest.split_off(..length)?;
        self.0 = rest;
        Some((tag, contents))
    }

    /// The next value's contents if it has this tag. Otherwise nothing is consumed.
    pub(super) fn take(&mut self, tag: u8) -> Option<&'a [u8]> {
        if self.0.first() == Some(&tag) { Some(self.any()?.1) } else { None }
    }

    pub(super) fn enter(&mut self, tag: u8) -> Option<Reader<'a>> {
        self.take(tag).map(Reader)
    }

    /// A bit string of whole bytes.
    pub(super) fn bits(&mut self) -> Option<&'a [u8]> {
        self.take(BIT_STRING)?.strip_prefix(&[0])
    }

    /// A time, in seconds since 1970.
    pub(super) fn time(&mut self) -> Option<i64> {
        let (tag, text) = self.any()?;
        let pair = |digits: &[u8]| match *digits {
            [tens @ b'0'..=b'9', ones @ b'0'..=b'9'] => Some(i64::from((tens - b'0') * 10 + (ones - b'0'))),
            _ => None,
        };
        let pairs: Vec<i64> = text.strip_suffix(b"Z")?.chunks(2).map(pair).collect::<Option<_>>()?;
        let (year, rest) = match (tag, pairs.as_slice()) {
            (UTC_TIME, [year, rest @ ..]) => (year + if *year < 50 { 2000 } else { 1900 }, rest),
            (GENERALIZED_TIME, [century, year, rest @ ..]) => (century * 100 + year, rest),
            _ => return None,
        };
        let &[month @ 1..=12, day @ 1..=31, hour @ 0..24, minute @ 0..60, second @ 0..60] = rest else {
            return None;
        };
        // Years are counted from March, which puts the leap day last.
        let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
        let days = year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + day - 719_469;
        Some(((days * 24 + hour) * 60 + minute) * 60 + second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_of_both_forms_are_unix_seconds() {
        assert_eq!(Reader(b"\x17\x0d700101000000Z").time(), Some(0));
        assert_eq!(Reader(b"\x17\x0d000229120000Z").time(), Some(951_825_600));
        assert_eq!(Reader(b"\x18\x0f21000301000001Z").time(), Some(4_107_542_401));
        assert_eq!(Reader(b"\x17\x0d701301000000Z").time(), None);
        assert_eq!(Reader(b"\x17\x0e700101000000Z").time(), None);
    }
}
