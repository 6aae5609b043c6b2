//! The layout inside a record: headers first, then each block's image and data, then the main data.
//!
//! No part is aligned. [`Body::parse`] checks that the lengths add up, as `DecodeXLogRecord` does, so that blocks can
//! later be sliced out without failing. It runs for every row, and so does not use `nom`.

use unwal_core::{Lsn, OriginId, PgVersion, RelFileLocator, Xid};

use crate::block::{
    Block, BlockHeader, MAX_BLOCK_ID, PageImage, SAME_REL, SIMPLE_HEADER, simple_block, simple_data_length,
    take,
};
use crate::record::{RECORD_HEADER, Record};

const ID_DATA_SHORT: u8 = 255;
const ID_DATA_LONG: u8 = 254;
const ID_ORIGIN: u8 = 253;
const ID_TOPLEVEL_XID: u8 = 252;

/// A record passed its checksum, but its contents do not have the layout of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "the record at {lsn} has a valid checksum but a malformed {part}; \
     check that an unmodified PostgreSQL wrote this WAL"
)]
#[non_exhaustive]
pub struct MalformedRecord {
    /// Where the record starts.
    pub lsn: Lsn,
    /// The part that could not be read.
    pub part: &'static str,
}

/// An error for the record at `lsn`, of which `part` could not be read.
#[cold]
pub fn malformed_record(lsn: Lsn, part: &'static str) -> MalformedRecord {
    MalformedRecord { lsn, part }
}

/// The parts of a record.
#[derive(Debug, Clone, Copy)]
pub struct Body<'wal> {
    pub(crate) lsn: Lsn,
    pub(crate) version: PgVersion,
    pub(crate) info: u8,
    pub(crate) xid: Xid,
    pub(crate) main: &'wal [u8],
    origin: OriginId,
    top_xid: Xid,
    /// The header of block 0, if the record has the [simple layout](Body::split_simple). `block_headers` is then empty.
    simple_block: Option<&'wal [u8; SIMPLE_HEADER]>,
    /// In that layout, the page of block 1 if there is one. An update has it if it moves its row to another page.
    second_page: Option<u32>,
    block_headers: &'wal [u8],
    block_payload: &'wal [u8],
}

impl<'wal> Body<'wal> {
    #[inline(always)]
    pub(crate) fn parse(record: &Record<'wal>) -> Result<Body<'wal>, MalformedRecord> {
        if let Some(body) = Body::split_simple(record) {
            return Ok(body);
        }
        match record.after_header() {
            // Most commits are like this.
            [ID_DATA_SHORT, length, main @ ..] if main.len() == usize::from(*length) => {
                Ok(Body::without_blocks(record, main))
            }
            _ => Body::split(*record).ok_or_else(|| malformed_record(record.lsn, "list of blocks")),
        }
    }

    #[inline(always)]
    fn without_blocks(record: &Record<'wal>, main: &'wal [u8]) -> Body<'wal> {
        Body {
            lsn: record.lsn,
            version: record.version,
            info: record.info(),
            xid: record.xid(),
            main,
            origin: OriginId::LOCAL,
            top_xid: Xid::INVALID,
            simple_block: None,
            second_page: None,
            block_headers: &[],
            block_payload: &[],
        }
    }

    /// Reads `record` quickly if it has the *simple layout*, as most have.
    ///
    /// That is a block without an image, at most one more page of its file without data, no origin, and short main data.
    #[inline(always)]
    pub fn split_simple(record: &Record<'wal>) -> Option<Body<'wal>> {
        let (front, mut rest) = record.bytes.split_first_chunk::<{ RECORD_HEADER + SIMPLE_HEADER }>()?;
        let header: &[u8; SIMPLE_HEADER] = front.last_chunk()?;
        let mut second_page = None;
        let mut top_xid = Xid::INVALID;
        if *rest.first()? != ID_DATA_SHORT {
            if let [1, SAME_REL, 0, 0, a, b, c, d, ref after @ ..] = *rest {
                second_page = Some(u32::from_le_bytes([a, b, c, d]));
                rest = after;
            }
            if let [ID_TOPLEVEL_XID, a, b, c, d, ref after @ ..] = *rest {
                top_xid = Xid(u32::from_le_bytes([a, b, c, d]));
                rest = after;
            }
        }
        let [ID_DATA_SHORT, main_length, payload @ ..] = rest else { return None };
        let (block_payload, main) = payload.split_at_checked(simple_data_length(header)?)?;
        (main.len() == usize::from(*main_length)).then_some(Body {
            top_xid,
            simple_block: Some(header),
            second_page,
            block_payload,
            ..Body::without_blocks(record, main)
        })
    }

    #[inline(never)]
    fn split(record: Record<'wal>) -> Option<Body<'wal>> {
        let mut origin = OriginId::LOCAL;
        let mut top_xid = Xid::INVALID;
        let mut rest = record.after_header();
        let mut file = None;
        let mut payload_length = 0;
        let mut main_length = 0;
        while rest.len() > payload_length && rest[0] <= MAX_BLOCK_ID {
            payload_length += BlockHeader::parse(&mut rest, &mut file, record.version)?.payload_length();
        }
        let block_headers = &record.after_header()[..record.after_header().len() - rest.len()];
        while rest.len() > payload_length {
            match take(&mut rest)? {
                [ID_ORIGIN] => origin = OriginId(u16::from_le_bytes(take(&mut rest)?)),
                [ID_TOPLEVEL_XID] => top_xid = Xid(u32::from_le_bytes(take(&mut rest)?)),
                [ID_DATA_SHORT] => {
                    main_length = usize::from(*rest.split_off_first()?);
                    break;
                }
                [ID_DATA_LONG] => {
                    main_length = u32::from_le_bytes(take(&mut rest)?) as usize;
                    break;
                }
                _ => return None,
            }
        }
        let (block_payload, main) = rest.split_at_checked(payload_length)?;
        let body =
            Body { origin, top_xid, block_headers, block_payload, ..Body::without_blocks(&record, main) };
        (main.len() == main_length).then_some(body)
    }

    /// The replication origin of the session that wrote the record.
    #[inline]
    pub fn origin(&self) -> OriginId {
        self.origin
    }

    /// The top-level transaction, which PostgreSQL 14 and later name in a subtransaction's first record.
    #[inline]
    pub fn top_xid(&self) -> Option<Xid> {
        Some(self.top_xid).filter(|xid| xid.is_normal())
    }

    /// The pages that the record refers to, by rising id.
    #[inline(always)]
    pub fn blocks(&self) -> impl Iterator<Item = Block<'wal>> + use<'wal> {
        Blocks {
            simple: self.simple_block,
            second_page: self.second_page,
            headers: self.block_headers,
            payload: self.block_payload,
            file: None,
            version: self.version,
        }
    }

    /// The page images, each with its file.
    #[inline(always)]
    pub fn images(&self) -> impl Iterator<Item = (RelFileLocator, PageImage<'wal>)> + use<'wal> {
        let others = Body { simple_block: None, second_page: None, ..*self }.blocks();
        others.filter_map(|block| Some((block.file, block.image?)))
    }

    /// The block reference with this id.
    #[inline(always)]
    pub fn block(&self, id: u8) -> Option<Block<'wal>> {
        let mut blocks = self.blocks();
        loop {
            let block = blocks.next()?;
            if block.id == id {
                return Some(block);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn malformed(&self, part: &'static str) -> MalformedRecord {
        malformed_record(self.lsn, part)
    }
}

/// Gives `work` the body of `record`.
///
/// An inlined `work` is compiled a second time for the simple layout, where its parsing of block headers falls away.
#[inline(always)]
pub fn with_body<'wal, T, E: From<MalformedRecord>>(
    record: &Record<'wal>,
    work: impl FnOnce(&Body<'wal>) -> Result<T, E>,
) -> Result<T, E> {
    match Body::split_simple(record) {
        Some(body) => work(&body),
        None => work(&record.body()?),
    }
}

/// A type of its own, since the compiler does not reliably inline the standard adapters into the loops that redo pages.
struct Blocks<'wal> {
    simple: Option<&'wal [u8; SIMPLE_HEADER]>,
    second_page: Option<u32>,
    headers: &'wal [u8],
    payload: &'wal [u8],
    file: Option<RelFileLocator>,
    version: PgVersion,
}

impl<'wal> Iterator for Blocks<'wal> {
    type Item = Block<'wal>;

    #[inline(always)]
    fn next(&mut self) -> Option<Block<'wal>> {
        if let Some(header) = self.simple.take() {
            let block = simple_block(header, self.payload);
            self.file = Some(block.file);
            return Some(block);
        }
        if let Some(number) = self.second_page.take() {
            let file = self.file?;
            return Some(Block { id: 1, file, fork: 0, number, will_init: false, image: None, data: &[] });
        }
        BlockHeader::parse(&mut self.headers, &mut self.file, self.version)?.attach(&mut self.payload)
    }
}

/// Returns block 0's header, its data and the main data, if the record has the simple layout.
#[inline(always)]
pub(crate) fn simple_parts<'wal>(
    record: &Record<'wal>,
) -> Option<(&'wal [u8; SIMPLE_HEADER], &'wal [u8], &'wal [u8])> {
    let body = Body::split_simple(record)?;
    Some((body.simple_block?, body.block_payload, body.main))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::RecordHeader;

    #[test]
    fn the_quick_parser_agrees_with_the_general_one_whichever_byte_is_changed() {
        let first: &[u8] = &[0, 0x20, 3, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0];
        let second: &[u8] = &[1, SAME_REL, 0, 0, 9, 0, 0, 0];
        let top_xid: &[u8] = &[ID_TOPLEVEL_XID, 77, 0, 0, 0];
        let parts = |body: Body<'_>| {
            format!("{:?}", (Vec::from_iter(body.blocks()), body.main, body.top_xid(), body.origin()))
        };
        for [second, top_xid] in [[&[][..], &[]], [second, &[]], [&[], top_xid], [second, top_xid]] {
            let sound = [&[0; RECORD_HEADER], first, second, top_xid, &[ID_DATA_SHORT, 2], b"rowxl"].concat();
            for (at, byte) in
                (RECORD_HEADER..sound.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte)))
            {
                let mut bytes = sound.clone();
                bytes[at] = byte;
                let header = RecordHeader(bytes.first_chunk().unwrap());
                let record =
                    Record { lsn: Lsn(8), end: Lsn(96), version: PgVersion::V18, header, bytes: &bytes };
                match Body::split_simple(&record) {
                    Some(quick) => {
                        assert_eq!(Some(parts(quick)), Body::split(record).map(parts), "{bytes:?}")
                    }
                    None => assert_ne!(bytes, sound),
                }
            }
        }
    }
}
