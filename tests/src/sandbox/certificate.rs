//! TLS for servers on loopback: the API server, and a test's own webhooks.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A certificate for 127.0.0.1 from an authority of its own. Each part is PEM.
pub struct LoopbackCertificate {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl LoopbackCertificate {
    pub fn generate() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Slipway sandbox authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let server = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        Ok(Self {
            certificate: server.signed_by(&key, &authority)?.pem(),
            authority: authority.pem(),
            key: key.serialize_pem(),
        })
    }
}
