//! A TLS peer that shows a certificate which is not its own, or is damaged.

use std::io::Write;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection};
use unwal_wire::ClientError;

use crate::mock::on_loopback;
use crate::support::{assert_refused, connect};
use crate::tls::{EC, Lab, NAMED};

/// Settings that lead to a peer which does one handshake and hangs up.
fn peer(certificate: &[u8], key: &[u8]) -> String {
    let provider = Arc::new(rustls_graviola::default_provider());
    let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key).unwrap()).unwrap();
    let identity = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.to_vec().into()], key));
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(config.with_no_client_auth().with_cert_resolver(Arc::new(identity)));
    on_loopback(move |stream| {
        stream.write_all(b"S").unwrap();
        let _ = ServerConnection::new(config).unwrap().complete_io(stream);
        let _ = stream.shutdown(std::net::Shutdown::Write);
    })
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_certificate_is_worthless_without_its_key_or_with_any_byte_changed() {
    let lab = Lab::new();
    for extension in ["", NAMED] {
        lab.issue("db", "db.test", Some("root"), &format!("{EC} {extension}"));
        let certificate = CertificateDer::from_pem_slice(&lab.read("db.crt")).unwrap().to_vec();
        let settings = |certificate: &[u8], key: &str, more: &str| {
            lab.conninfo(&format!("{} sslmode=require {more}", peer(certificate, &lab.read(key))))
        };
        for version in ["TLSv1.2", "TLSv1.3"] {
            let version = format!("ssl_max_protocol_version={version}");
            assert_refused(&settings(&certificate, "other.key", &version), "impostor");
        }
        let outcome =
            |certificate: &[u8]| connect(&settings(certificate, "db.key", "sslrootcert=~/root.crt"));
        assert!(matches!(outcome(&certificate), Err(ClientError::Lost { .. })), "the handshake should pass");
        for at in 0..certificate.len() {
            let mut damaged = certificate.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(matches!(outcome(&damaged), Err(ClientError::Tls { .. })), "byte {at}");
        }
    }
}
