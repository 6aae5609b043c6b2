//! A record's reference to a page of a relation, and the page image that it may carry.

use unwal_core::compression::Method;
use unwal_core::{Oid, PgVersion, RelFileLocator};

use crate::layout;

/// The size of a relation's page.
pub const BLOCK_SIZE: usize = 8192;

pub(crate) const MAX_BLOCK_ID: u8 = 32;

/// The size of a block's header that names its file and has no image.
pub(crate) const SIMPLE_HEADER: usize = 20;

pub(crate) const FORK_MASK: u8 = 0x0F;
const HAS_IMAGE: u8 = 0x10;
const HAS_DATA: u8 = 0x20;
pub(crate) const WILL_INIT: u8 = 0x40;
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
    /// What redo needs for this page. It is usually empty if there is an image.
    pub data: &'wal [u8],
}

impl<'wal> Block<'wal> {
    /// The image that recovery writes over the page, in the place of applying the record.
    #[inline(always)]
    pub fn applied_image(&self) -> Option<PageImage<'wal>> {
        self.image.filter(|image| image.header.is_applied)
    }

    /// Whether the page holds the relation's contents, rather than one of its maps.
    #[inline]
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
    header: ImageHeader,
    bytes: &'wal [u8],
}

impl PageImage<'_> {
    /// The size of the image in the record.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The offset and length of the page's unused middle, which is left out.
    pub fn hole(&self) -> (u16, u16) {
        (self.header.hole_offset, self.header.hole_length)
    }

    /// The compression method: `pglz`, `lz4` or `zstd`.
    pub fn compression(&self) -> Option<&'static str> {
        self.header.compression.map(|method| match method {
            Method::Pglz => "pglz",
            Method::Lz4 => "lz4",
            Method::Zstd => "zstd",
        })
    }

    /// Whether recovery writes the image over the page. Other images are for `wal_consistency_checking`.
    pub fn is_applied(&self) -> bool {
        self.header.is_applied
    }

    /// The page, with zeros in its unused middle; `None` if the image is corrupt.
    pub fn restore(&self) -> Option<Box<[u8; BLOCK_SIZE]>> {
        let mut page = Box::new([0; BLOCK_SIZE]);
        self.restore_into(&mut page).map(|()| page)
    }

    /// Writes the page over `page`. Returns `None` if the image is corrupt.
    pub fn restore_into(&self, page: &mut [u8; BLOCK_SIZE]) -> Option<()> {
        let hole_start = usize::from(self.header.hole_offset);
        let hole = usize::from(self.header.hole_length);
        let stored = BLOCK_SIZE.checked_sub(hole).filter(|&stored| hole_start <= stored)?;
        match self.header.compression {
            Some(method) => method.decompress(self.bytes, &mut page[..stored]).ok()?,
            None if self.bytes.len() == stored => page[..stored].copy_from_slice(self.bytes),
            None => return None,
        }
        page.copy_within(hole_start..stored, hole_start + hole);
        page[hole_start..hole_start + hole].fill(0);
        Some(())
    }
}

#[derive(Debug, Clone, Copy)]
struct ImageHeader {
    length: u16,
    hole_offset: u16,
    hole_length: u16,
    compression: Option<Method>,
    is_applied: bool,
}

impl ImageHeader {
    fn parse(input: &mut &[u8], version: PgVersion) -> Option<ImageHeader> {
        let length = u16::from_le_bytes(take(input)?);
        let hole_offset = u16::from_le_bytes(take(input)?);
        let [info] = take(input)?;
        let (apply, methods) = layout::image_flags(version);
        let compression = methods.iter().find(|(flag, _)| info & flag != 0).map(|(_, method)| *method);
        let hole_length = match (info & IMAGE_HAS_HOLE != 0, compression) {
            (false, _) => 0,
            (true, Some(_)) => u16::from_le_bytes(take(input)?),
            (true, None) => (BLOCK_SIZE as u16).checked_sub(length)?,
        };
        Some(ImageHeader { length, hole_offset, hole_length, compression, is_applied: info & apply != 0 })
    }
}

/// The header of a block reference. Its image and data come later, after all of the record's headers.
pub(crate) struct BlockHeader {
    id: u8,
    flags: u8,
    data_length: u16,
    image: Option<ImageHeader>,
    file: RelFileLocator,
    number: u32,
}

impl BlockHeader {
    /// Reads one header. `file` is the file of the previous block, which a header need not repeat.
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
        let image = if flags & HAS_IMAGE != 0 { Some(ImageHeader::parse(input, version)?) } else { None };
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
            Some(header) => Some(PageImage { header, bytes: payload.split_off(..header.length.into())? }),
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
pub(crate) fn simple_data_length(header: &[u8; SIMPLE_HEADER]) -> Option<usize> {
    let [id, flags, low, high, ..] = *header;
    let length = u16::from_le_bytes([low, high]);
    let expected = if length == 0 { 0 } else { HAS_DATA };
    (id == 0 && flags & (HAS_IMAGE | HAS_DATA | SAME_REL) == expected).then_some(length.into())
}

/// The block of a header that [`simple_data_length`] has accepted.
#[inline(always)]
pub(crate) fn simple_block<'wal>(header: &[u8; SIMPLE_HEADER], data: &'wal [u8]) -> Block<'wal> {
    let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
    Block {
        id: 0,
        file: RelFileLocator { tablespace: Oid(word(1)), database: Oid(word(2)), number: word(3) },
        fork: header[1] & FORK_MASK,
        number: word(4),
        will_init: header[1] & WILL_INIT != 0,
        image: None,
        data,
    }
}

#[inline(always)]
pub(crate) fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*taken)
}
