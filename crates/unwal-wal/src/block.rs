//! A record's reference to a page of a relation, and the page image that it may carry.

use unwal_core::compression::Method;
use unwal_core::{Oid, PgVersion, RelFileLocator};

/// The size of a relation's page.
pub const BLOCK_SIZE: usize = 8192;

pub(crate) const MAX_BLOCK_ID: u8 = 32;

const FORK_MASK: u8 = 0x0F;
const HAS_IMAGE: u8 = 0x10;
const HAS_DATA: u8 = 0x20;
const WILL_INIT: u8 = 0x40;
pub(crate) const SAME_REL: u8 = 0x80;
const IMAGE_HAS_HOLE: u8 = 0x01;

/// A page that a record touches.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Block<'wal> {
    /// The reference's id, whose meaning depends on the kind of record.
    pub id: u8,
    /// The relation's file.
    pub file: RelFileLocator,
    /// The fork of the file; 0 is the main one.
    pub fork: u8,
    /// The page's number in the fork.
    pub number: u32,
    /// Whether redo starts from an empty page.
    pub will_init: bool,
    /// The page as it was after the change.
    pub image: Option<PageImage<'wal>>,
    /// What redo needs for this page. It is usually left out beside an image.
    pub data: &'wal [u8],
}

impl Block<'_> {
    /// Whether the page holds the relation's contents, rather than one of its maps.
    #[doc(hidden)]
    pub fn is_main_fork(&self) -> bool {
        self.fork == 0
    }

    /// The fork's name: `main`, `fsm`, `vm` or `init`.
    pub fn fork_name(&self) -> &'static str {
        fork_name(self.fork)
    }
}

pub(crate) fn fork_name(fork: u8) -> &'static str {
    ["main", "fsm", "vm", "init"].get(usize::from(fork)).unwrap_or(&"unknown")
}

/// A page image, borrowed from the record that carries it.
#[derive(Debug, Clone, Copy)]
pub struct PageImage<'wal> {
    layout: ImageLayout,
    bytes: &'wal [u8],
}

impl PageImage<'_> {
    /// The bytes that it takes in the record.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The offset and length of the page's unused middle, which is left out.
    pub fn hole(&self) -> (u16, u16) {
        (self.layout.hole_offset, self.layout.hole_length)
    }

    /// How it is compressed: `pglz`, `lz4` or `zstd`.
    pub fn compression(&self) -> Option<&'static str> {
        self.layout.compression.map(|method| match method {
            Method::Pglz => "pglz",
            Method::Lz4 => "lz4",
            Method::Zstd => "zstd",
            _ => "unknown",
        })
    }

    /// Whether recovery writes it over the page. If not, it is there for `wal_consistency_checking`.
    pub fn is_applied(&self) -> bool {
        self.layout.is_applied
    }

    /// The page, with zeros in its unused middle; `None` if the image is corrupt.
    #[doc(hidden)]
    pub fn restore(&self) -> Option<Box<[u8; BLOCK_SIZE]>> {
        let (hole_start, hole) = (usize::from(self.layout.hole_offset), usize::from(self.layout.hole_length));
        let stored = BLOCK_SIZE.checked_sub(hole).filter(|&stored| hole_start <= stored)?;
        let mut page = Box::new([0; BLOCK_SIZE]);
        match self.layout.compression {
            Some(method) => method.decompress(self.bytes, &mut page[..stored]).ok()?,
            None if self.bytes.len() == stored => page[..stored].copy_from_slice(self.bytes),
            None => return None,
        }
        page.copy_within(hole_start..stored, hole_start + hole);
        page[hole_start..hole_start + hole].fill(0);
        Some(page)
    }
}

#[derive(Debug, Clone, Copy)]
struct ImageLayout {
    length: u16,
    hole_offset: u16,
    hole_length: u16,
    compression: Option<Method>,
    is_applied: bool,
}

impl ImageLayout {
    fn parse(input: &mut &[u8], version: PgVersion) -> Option<ImageLayout> {
        let length = u16::from_le_bytes(take(input)?);
        let hole_offset = u16::from_le_bytes(take(input)?);
        let [info] = take(input)?;
        // PostgreSQL 15 moved the flags when it added LZ4 and zstd.
        let methods: &[(u8, Method)] = match version {
            PgVersion::V13 | PgVersion::V14 => &[(0x02, Method::Pglz)],
            _ => &[(0x04, Method::Pglz), (0x08, Method::Lz4), (0x10, Method::Zstd)],
        };
        let compression = methods.iter().find(|(flag, _)| info & flag != 0).map(|(_, method)| *method);
        let hole_length = match (info & IMAGE_HAS_HOLE != 0, compression) {
            (false, _) => 0,
            (true, Some(_)) => u16::from_le_bytes(take(input)?),
            (true, None) => (BLOCK_SIZE as u16).checked_sub(length)?,
        };
        let is_applied = info & if version >= PgVersion::V15 { 0x02 } else { 0x04 } != 0;
        Some(ImageLayout { length, hole_offset, hole_length, compression, is_applied })
    }
}

/// A block reference before its payload, which follows all headers, has been found.
pub(crate) struct BlockHeader {
    id: u8,
    flags: u8,
    data_length: u16,
    image: Option<ImageLayout>,
    file: RelFileLocator,
    number: u32,
}

impl BlockHeader {
    /// Reads one header. `file` carries the last file named, which the next header may leave out.
    #[inline(always)]
    pub(crate) fn parse(
        input: &mut &[u8],
        file: &mut Option<RelFileLocator>,
        version: PgVersion,
    ) -> Option<BlockHeader> {
        let [id, flags, length @ ..] = take::<4>(input)?;
        let data_length = u16::from_le_bytes(length);
        if (flags & HAS_DATA != 0) != (data_length != 0) {
            return None;
        }
        let image = if flags & HAS_IMAGE != 0 { Some(ImageLayout::parse(input, version)?) } else { None };
        let mut word = || take(input).map(u32::from_le_bytes);
        if flags & SAME_REL == 0 {
            *file =
                Some(RelFileLocator { tablespace: Oid(word()?), database: Oid(word()?), number: word()? });
        }
        Some(BlockHeader { id, flags, data_length, image, file: (*file)?, number: word()? })
    }

    #[inline(always)]
    pub(crate) fn payload_length(&self) -> usize {
        self.image.map_or(0, |image| usize::from(image.length)) + usize::from(self.data_length)
    }

    /// Takes this block's image and data from the front of `payload`.
    #[inline(always)]
    pub(crate) fn attach<'wal>(self, payload: &mut &'wal [u8]) -> Option<Block<'wal>> {
        let image = match self.image {
            Some(layout) => {
                Some(PageImage { layout, bytes: payload.split_off(..usize::from(layout.length))? })
            }
            None => None,
        };
        Some(Block {
            id: self.id,
            file: self.file,
            fork: self.flags & FORK_MASK,
            number: self.number,
            will_init: self.flags & WILL_INIT != 0,
            image,
            data: payload.split_off(..usize::from(self.data_length))?,
        })
    }
}

/// The length of block 0's data, if `header` is that block's whole header and announces no image.
#[inline(always)]
pub(crate) fn simple_data_length(header: &[u8; 20]) -> Option<usize> {
    let [id, flags, low, high, ..] = *header;
    let length = u16::from_le_bytes([low, high]);
    let expected = if length == 0 { 0 } else { HAS_DATA };
    (id == 0 && flags & (HAS_IMAGE | HAS_DATA | SAME_REL) == expected).then_some(length.into())
}

#[inline(always)]
pub(crate) fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}
