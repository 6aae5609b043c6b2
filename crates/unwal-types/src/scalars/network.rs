//! Network and hardware addresses.

use std::io::Write;

use super::binary_strings::hex_pair;
use crate::codec::{Codec, fixed, raw};
use crate::context::Context;
use crate::digits::write_integer;
use crate::error::ValueError;

pub(super) const CODECS: &[Codec] = &[
    Codec::new("inet_out", text::<false>).send("inet_send", send::<false>),
    Codec::new("cidr_out", text::<true>).send("cidr_send", send::<true>),
    Codec::new("macaddr_out", mac::<6>).send("macaddr_send", raw),
    Codec::new("macaddr8_out", mac::<8>).send("macaddr8_send", raw),
];

/// The family, the length of the netmask, and the address.
fn parse(bytes: &[u8]) -> Result<(u8, u8, &[u8]), ValueError> {
    match *bytes {
        [family @ 2, mask @ 0..=32, _, _, _, _] => Ok((family, mask, &bytes[2..])),
        [family @ 3, mask @ 0..=128, ..] if bytes.len() == 18 => Ok((family, mask, &bytes[2..])),
        _ => Err(ValueError::Malformed("network address")),
    }
}

fn text<const IS_CIDR: bool>(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let (_, mask, address) = parse(bytes)?;
    if address.len() == 4 {
        write_ipv4(address, out)
    } else {
        write_ipv6(address, out)
    }
    if IS_CIDR || usize::from(mask) != 8 * address.len() {
        out.push(b'/');
        write_integer(mask, out);
    }
    Ok(())
}

fn send<const IS_CIDR: bool>(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    let (family, mask, address) = parse(bytes)?;
    out.extend_from_slice(&[family, mask, IS_CIDR.into(), address.len() as u8]);
    out.extend_from_slice(address);
    Ok(())
}

fn write_ipv4(address: &[u8], out: &mut Vec<u8>) {
    for &octet in address {
        write_integer(octet, out);
        out.push(b'.');
    }
    out.pop();
}

/// Unlike Rust's formatter, the server also writes `::a.b.c.d`.
fn write_ipv6(address: &[u8], out: &mut Vec<u8>) {
    let words: [u16; 8] =
        std::array::from_fn(|index| u16::from_be_bytes([address[2 * index], address[2 * index + 1]]));
    let zeros_at = |start: usize| start..start + words[start..].iter().take_while(|&&word| word == 0).count();
    let longest =
        (0..8).rev().map(zeros_at).max_by_key(|run| run.len()).filter(|run| run.len() > 1).unwrap_or(8..8);
    for (index, word) in words.into_iter().enumerate() {
        if longest.contains(&index) {
            out.extend_from_slice(if index == longest.start { b"::" } else { b"" });
            continue;
        }
        out.extend_from_slice(if index == 0 || index == longest.end { b"" } else { b":" });
        if index == 6 && (longest == (0..6) || (longest == (0..5) && words[5] == 0xFFFF)) {
            return write_ipv4(&address[12..], out);
        }
        // Writing to a vector cannot fail.
        let _ = write!(out, "{word:x}");
    }
}

fn mac<const SIZE: usize>(bytes: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Result<(), ValueError> {
    for byte in fixed::<SIZE>(bytes)? {
        out.extend_from_slice(&hex_pair(byte));
        out.push(b':');
    }
    out.pop();
    Ok(())
}
