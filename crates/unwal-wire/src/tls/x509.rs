//! Reads the parts of a certificate that webpki does not expose, and version 1 certificates, which
//! it refuses and which OpenSSL long made by default. Nothing here decides trust.

use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::der::{BIT_STRING, BOOLEAN, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, SET, explicit};

const COMMON_NAME: &[u8] = b"\x55\x04\x03";
const KEY_USAGE: &[u8] = b"\x55\x1d\x0f";
const ALT_NAMES: &[u8] = b"\x55\x1d\x11";
const BASIC_CONSTRAINTS: &[u8] = b"\x55\x1d\x13";
const NAME_CONSTRAINTS: &[u8] = b"\x55\x1d\x1e";
const EXTENDED_KEY_USAGE: &[u8] = b"\x55\x1d\x25";
const SERVER_AUTH: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x01";
/// The arcs under which signature and hash algorithms are numbered.
const PKCS1: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
const ECDSA: &[u8] = b"\x2a\x86\x48\xce\x3d\x04";
const NIST_HASH: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct PublicKey<'a> {
    pub(super) algorithm: &'a [u8],
    pub(super) bits: &'a [u8],
}

/// The names that a certificate is for.
#[derive(Debug, Default)]
pub(super) struct Names<'a> {
    pub(super) common: Option<&'a [u8]>,
    pub(super) dns: Vec<&'a [u8]>,
    pub(super) addresses: Vec<&'a [u8]>,
}

#[derive(Debug, Default)]
pub(super) struct Certificate<'a> {
    pub(super) der: &'a [u8],
    /// The bytes that `signature` covers.
    pub(super) signed: &'a [u8],
    pub(super) signature_algorithm: &'a [u8],
    pub(super) signature: &'a [u8],
    pub(super) is_version_1: bool,
    pub(super) issuer: &'a [u8],
    pub(super) subject: &'a [u8],
    pub(super) not_before: i64,
    pub(super) not_after: i64,
    pub(super) key: PublicKey<'a>,
    pub(super) names: Names<'a>,
    pub(super) constrains_names: bool,
    /// Its extended key usage leaves out TLS servers.
    pub(super) excludes_servers: bool,
    is_authority: bool,
    excludes_issuing: bool,
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Certificate<'a>> {
        let mut outer = Reader(der).enter(SEQUENCE)?;
        let start = outer.0;
        let mut body = outer.enter(SEQUENCE)?;
        let mut certificate = Certificate {
            der,
            signed: &start[..start.len() - outer.0.len()],
            signature_algorithm: outer.take(SEQUENCE)?,
            signature: outer.bits()?,
            is_version_1: body.take(explicit(0)).is_none(),
            ..Certificate::default()
        };
        body.take(INTEGER)?;
        body.take(SEQUENCE).filter(|&algorithm| algorithm == certificate.signature_algorithm)?;
        certificate.issuer = body.take(SEQUENCE)?;
        let mut validity = body.enter(SEQUENCE)?;
        (certificate.not_before, certificate.not_after) = (validity.time()?, validity.time()?);
        certificate.subject = body.take(SEQUENCE)?;
        certificate.names.common = common_name(Reader(certificate.subject));
        certificate.key = public_key(body.0)?;
        body.any()?;
        while !body.is_empty() {
            let (tag, contents) = body.any().filter(|_| !certificate.is_version_1)?;
            if tag == explicit(3) {
                let mut extensions = Reader(contents).enter(SEQUENCE)?;
                while !extensions.is_empty() {
                    certificate.read_extension(extensions.enter(SEQUENCE)?)?;
                }
            }
        }
        Some(certificate)
    }

    fn read_extension(&mut self, mut extension: Reader<'a>) -> Option<()> {
        const DNS_NAME: u8 = 0x82;
        const IP_ADDRESS: u8 = 0x87;
        const KEY_CERT_SIGN: u8 = 0x04;
        let id = extension.take(OID)?;
        let _critical = extension.take(BOOLEAN);
        let mut value = extension.enter(OCTET_STRING)?;
        match id {
            ALT_NAMES => {
                let mut names = value.enter(SEQUENCE)?;
                while !names.is_empty() {
                    match names.any()? {
                        (DNS_NAME, name) => self.names.dns.push(name),
                        (IP_ADDRESS, address) => self.names.addresses.push(address),
                        _ => {}
                    }
                }
            }
            BASIC_CONSTRAINTS => {
                self.is_authority = matches!(value.enter(SEQUENCE)?.take(BOOLEAN), Some([1..=0xff]))
            }
            KEY_USAGE => self.excludes_issuing = value.take(BIT_STRING)?.get(1)? & KEY_CERT_SIGN == 0,
            EXTENDED_KEY_USAGE => {
                let mut usages = value.enter(SEQUENCE)?;
                self.excludes_servers = !std::iter::from_fn(|| usages.take(OID)).any(|id| id == SERVER_AUTH);
            }
            NAME_CONSTRAINTS => self.constrains_names = true,
            _ => {}
        }
        Some(())
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.issuer == self.subject
    }

    /// Whether it is meant to sign servers' certificates. A version 1 root has no way to say so.
    pub(super) fn may_issue(&self) -> bool {
        let authority = self.is_authority || self.is_version_1 && self.is_self_issued();
        authority && !self.excludes_issuing && !self.excludes_servers
    }

    /// The certificate's hash by its signature's hash function, with SHA-256 in place of MD5 and
    /// SHA-1 (RFC 5929). Ed25519 names no such function.
    pub(super) fn end_point_hash(&self) -> Option<Vec<u8>> {
        let mut algorithm = Reader(self.signature_algorithm);
        let mut id = algorithm.take(OID)?;
        // RSA-PSS names its hash in a parameter, which is left out for SHA-1.
        if id.strip_prefix(PKCS1) == Some(&[10]) {
            let Some(mut hash) = algorithm.enter(SEQUENCE)?.enter(explicit(0)) else {
                return Some(Sha256::digest(self.der).to_vec());
            };
            id = hash.enter(SEQUENCE)?.take(OID)?;
        }
        Some(match [PKCS1, ECDSA, NIST_HASH].map(|arc| id.strip_prefix(arc).unwrap_or_default()) {
            [[4 | 5 | 11], _, _] | [_, [1] | [3, 2], _] | [_, _, [1]] => Sha256::digest(self.der).to_vec(),
            [[12], _, _] | [_, [3, 3], _] | [_, _, [2]] => Sha384::digest(self.der).to_vec(),
            [[13], _, _] | [_, [3, 4], _] | [_, _, [3]] => Sha512::digest(self.der).to_vec(),
            [[14], _, _] | [_, [3, 1], _] | [_, _, [4]] => Sha224::digest(self.der).to_vec(),
            _ => return None,
        })
    }
}

/// Reads the SubjectPublicKeyInfo at the front of `der`.
pub(super) fn public_key(der: &[u8]) -> Option<PublicKey<'_>> {
    let mut info = Reader(der).enter(SEQUENCE)?;
    Some(PublicKey { algorithm: info.take(SEQUENCE)?, bits: info.bits()? })
}

/// The first one, as libpq takes it.
fn common_name(mut subject: Reader<'_>) -> Option<&[u8]> {
    loop {
        let mut attributes = subject.enter(SET)?;
        while let Some(mut attribute) = attributes.enter(SEQUENCE) {
            if attribute.take(OID)? == COMMON_NAME {
                return Some(attribute.any()?.1);
            }
        }
    }
}
