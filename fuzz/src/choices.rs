//! Takes choices from the front of an input, in a layout that the seed generator can write.

pub(crate) struct Choices<'a>(pub(crate) &'a [u8]);

impl<'a> Choices<'a> {
    /// Up to `count` bytes.
    pub(crate) fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let bytes = self.bytes(N);
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    pub(crate) fn u8(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub(crate) fn u16(&mut self) -> usize {
        u16::from_le_bytes(self.array()).into()
    }

    pub(crate) fn pick<'b, T>(&mut self, items: &'b [T]) -> &'b T {
        &items[usize::from(self.u8()) % items.len()]
    }

    /// The bytes before the next NUL, which is dropped.
    pub(crate) fn terminated(&mut self) -> &'a [u8] {
        let text = self.bytes(self.0.iter().position(|&byte| byte == 0).unwrap_or(usize::MAX));
        self.u8();
        text
    }

    pub(crate) fn text(&mut self) -> String {
        String::from_utf8_lossy(self.terminated()).into_owned()
    }

    /// Changes a few bytes of `target`, and leaves its length.
    pub(crate) fn overwrite(&mut self, target: &mut [u8]) {
        let (kind, offset, mut value) = (self.u8(), self.u16(), self.array::<4>());
        let Some(offset) = offset.checked_rem(target.len()) else { return };
        // A record's main data, and a catalog's newest rows, are at the end.
        let at = if kind & 1 == 0 { offset } else { target.len() - 1 - offset };
        let length = match (kind >> 1) % 6 {
            0 => 1,
            1 => 2,
            2 => 4,
            3 => {
                value[0] = target[at] ^ 1 << (value[0] % 8);
                1
            }
            4 => {
                value[0] = target[at].wrapping_add(value[0] % 32).wrapping_sub(16);
                1
            }
            _ => {
                // One of the first objects that a user makes.
                value = [value[0] % 128, 0x40, 0, 0];
                4
            }
        };
        target[at..].iter_mut().zip(&value[..length]).for_each(|(byte, new)| *byte = *new);
    }
}
