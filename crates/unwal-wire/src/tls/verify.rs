//! Decides whether to trust a server's certificate.
//!
//! webpki validates chains. It refuses two kinds of certificate that PostgreSQL's manual tells
//! users to make, and neither needs a chain built, so they are decided here:
//!
//! - A self-signed one is trusted if the very same bytes are among the roots.
//! - One of version 1, which has no extensions to honour, is trusted if a root without name
//!   constraints signed it directly.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, PeerMisbehaved, RootCertStore,
    SignatureScheme,
};

use super::TlsError;
use super::x509::{Certificate, PublicKey};

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` trusts any certificate.
    pub(super) roots: Option<Vec<CertificateDer<'static>>>,
    /// `None` accepts any name.
    pub(super) host: Option<String>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_trust(
        &self,
        leaf: &Certificate<'_>,
        intermediates: &[CertificateDer<'_>],
        roots: &[Certificate<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let seconds = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if seconds < leaf.not_before {
            return Err(refusal(TlsError::Certificate("it is not valid yet".to_owned())));
        } else if seconds > leaf.not_after {
            return Err(refusal(TlsError::Certificate("it has expired".to_owned())));
        } else if leaf.excludes_servers {
            return Err(refusal(TlsError::Certificate("it is not meant for a server".to_owned())));
        }
        if leaf.is_self_issued() && roots.iter().any(|root| root.der == leaf.der) {
            return Ok(());
        }
        // webpki takes any anchor on faith. OpenSSL wants a current authority.
        let mut issuers = roots
            .iter()
            .filter(|root| root.may_issue() && (root.not_before..=root.not_after).contains(&seconds));
        if leaf.is_version_1 {
            return if issuers.any(|root| !root.constrains_names && self.issued(root, leaf)) {
                Ok(())
            } else if intermediates
                .iter()
                .filter_map(|der| Certificate::parse(der))
                .any(|c| !c.is_self_issued())
            {
                let problem = "version 1 needs the intermediate that signed it in sslrootcert";
                Err(refusal(TlsError::Certificate(problem.to_owned())))
            } else {
                Err(CertificateError::UnknownIssuer.into())
            };
        }
        if leaf.is_self_issued() && !issuers.clone().any(|root| self.issued(root, leaf)) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(issuers.map(|root| CertificateDer::from(root.der)));
        let der = CertificateDer::from(leaf.der);
        let parsed = ParsedCertificate::try_from(&der)?;
        verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)
    }

    fn issued(&self, issuer: &Certificate<'_>, leaf: &Certificate<'_>) -> bool {
        issuer.subject == leaf.issuer
            && self.algorithms.all.iter().any(|&algorithm| {
                algorithm.signature_alg_id().as_ref() == leaf.signature_algorithm
                    && verifies(algorithm, issuer.key, leaf.signed, leaf.signature)
            })
    }

    /// The algorithms that a scheme may stand for. TLS 1.3 allows only the first.
    fn candidates(&self, scheme: SignatureScheme) -> &[&dyn SignatureVerificationAlgorithm] {
        self.algorithms.mapping.iter().find(|(known, _)| *known == scheme).map_or(&[], |(_, all)| all)
    }
}

fn refusal(error: TlsError) -> Error {
    CertificateError::Other(OtherError(Arc::new(error))).into()
}

fn verifies(
    algorithm: &dyn SignatureVerificationAlgorithm,
    key: PublicKey<'_>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    algorithm.public_key_alg_id().as_ref() == key.algorithm
        && algorithm.verify_signature(key.bits, message, signature).is_ok()
}

/// Whether name constraints may bear on any chain from `leaf`, whichever one webpki found.
fn is_constrained(
    leaf: &Certificate<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[Certificate<'_>],
) -> bool {
    let parsed = intermediates.iter().map(|der| Certificate::parse(der)).collect::<Option<Vec<_>>>();
    let Some(intermediates) = parsed else { return true };
    let is_issuer =
        |root: &Certificate<'_>| intermediates.iter().chain([leaf]).any(|c| c.issuer == root.subject);
    intermediates.iter().any(|intermediate| intermediate.constrains_names)
        || roots.iter().any(|root| root.constrains_names && is_issuer(root))
}

fn check_handshake(
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    certificate: &[u8],
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let key = Certificate::parse(certificate).ok_or(CertificateError::BadEncoding)?.key;
    if algorithms.iter().any(|&algorithm| verifies(algorithm, key, message, signed.signature())) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        let problem = "it did not prove that it holds its certificate's key, so it may be an impostor";
        Err(refusal(TlsError::Handshake(problem.to_owned())))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _sni: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let roots: Vec<_> = roots.iter().filter_map(|der| Certificate::parse(der)).collect();
        let leaf = Certificate::parse(end_entity).ok_or(CertificateError::BadEncoding)?;
        self.check_trust(&leaf, intermediates, &roots, now)?;
        if let Some(host) = &self.host
            && !leaf.names.cover(host, is_constrained(&leaf, intermediates, &roots))
        {
            return Err(refusal(match leaf.names.cover(host, false) {
                true => {
                    TlsError::Certificate("name constraints require a subject alternative name".to_owned())
                }
                false => TlsError::WrongName { host: host.clone(), names: leaf.names.list() },
            }));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_handshake(self.candidates(signed.scheme), message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
        if matches!(signed.scheme, RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512) {
            return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
        }
        check_handshake(
            self.candidates(signed.scheme).get(..1).unwrap_or_default(),
            message,
            certificate,
            signed,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
