//! The client's side of TLS, set up from the `ssl*` keywords. The public items are those that a server needs too.
//!
//! Whatever `sslmode` says about trust, the server must prove that it holds the key of its certificate, because channel
//! binding depends on that proof.

mod certificate;
mod error;
mod files;
mod names;
mod provider;
mod read;
mod verify;

use std::net::Ipv4Addr;
use std::sync::{Arc, OnceLock};

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, SignatureScheme, StreamOwned};

pub use certificate::end_point_hash;
pub use error::TlsError;
pub use files::load_server_key;
pub use provider::crypto_provider;
pub use read::read_without_sending;

use crate::conninfo::{Host, SslMode, TlsSettings};
use crate::socket::Socket;
use verify::Verifier;

/// The name of PostgreSQL's protocol in a TLS handshake.
pub const ALPN: &[u8] = b"postgresql";

pub(crate) struct TlsStream {
    pub(crate) io: StreamOwned<ClientConnection, Socket>,
    pub(crate) certificate: Arc<ClientCertificate>,
}

impl TlsStream {
    /// Reads the certificates and keys. Nothing is sent yet.
    pub(crate) fn new(socket: Socket, host: &Host, settings: &TlsSettings) -> Result<TlsStream, TlsError> {
        let failed = |error: rustls::Error| TlsError::Handshake(error.to_string());
        let provider = crypto_provider()?;
        let name = host.name().unwrap_or_default();
        let verifier = Verifier {
            roots: files::roots(settings)?,
            host: (settings.mode == SslMode::VerifyFull).then(|| name.to_owned()),
            algorithms: provider.signature_verification_algorithms,
        };
        let key = files::client_key(settings, &provider)?.map(Arc::new);
        let certificate = Arc::new(ClientCertificate { key, sent: OnceLock::new() });
        let versions = [settings.tls13.then_some(&TLS13), settings.tls12.then_some(&TLS12)];
        let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&Vec::from_iter(versions.into_iter().flatten()))
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(certificate.clone());
        config.alpn_protocols = vec![ALPN.to_vec()];
        config.enable_sni = settings.sni;
        config.resumption = Resumption::disabled();
        // This name serves only for SNI, which is not sent for an address.
        let sni = ServerName::try_from(name.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let connection = ClientConnection::new(Arc::new(config), sni).map_err(failed)?;
        Ok(TlsStream { io: StreamOwned::new(connection, socket), certificate })
    }
}

/// The client's certificate, if it has one.
#[derive(Debug)]
pub(crate) struct ClientCertificate {
    pub(crate) key: Option<Arc<CertifiedKey>>,
    /// Whether the certificate was sent. This stays empty unless the server asks for a certificate.
    pub(crate) sent: OnceLock<bool>,
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, _issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let key = self.key.clone().filter(|key| key.key.choose_scheme(schemes).is_some());
        self.sent.get_or_init(|| key.is_some());
        key
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}

/// Reads every field that a handshake reads, and returns the bytes that the certificate's signature covers.
#[cfg(fuzzing)]
pub fn read_certificate(der: &[u8]) -> Option<Vec<u8>> {
    let certificate = certificate::Certificate::parse(der)?;
    let matches = ["db.example.com", "127.0.0.1", "::1"].map(|host| certificate.names.match_as_libpq(host));
    std::hint::black_box((matches, certificate.names.list(), certificate.may_issue(), end_point_hash(der)));
    Some(certificate.signed)
}
