//! The server's side of TLS: its certificate, and what channel binding makes of it.

use std::path::Path;
use std::sync::Arc;

use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, ServerConnection};

use super::x509::Certificate;
use super::{ALPN, TlsError, files, provider};

pub(crate) struct TlsOffer {
    config: Arc<ServerConfig>,
    /// The data for `tls-server-end-point`, if the certificate's signature names a hash function.
    pub(crate) end_point_hash: Option<Vec<u8>>,
}

impl TlsOffer {
    pub(crate) fn load(certificate: &Path, key: &Path) -> Result<TlsOffer, TlsError> {
        let provider = provider::provider()?;
        let key = files::server_identity(certificate, key, &provider)?;
        let end_point_hash = key.cert.first().and_then(|leaf| Certificate::parse(leaf)?.end_point_hash());
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(|error| TlsError::Handshake(error.to_string()))?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        // PostgreSQL resumes no sessions either.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(TlsOffer { config: Arc::new(config), end_point_hash })
    }

    pub(crate) fn accept(&self) -> Result<ServerConnection, rustls::Error> {
        ServerConnection::new(self.config.clone())
    }
}
