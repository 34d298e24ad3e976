//! The certificate authority that only this process's sandboxes trust. Its key is never stored.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

pub struct Authority {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let (key, mut own) = (KeyPair::generate()?, CertificateParams::default());
        own.distinguished_name.push(DnType::CommonName, "Steward's sandbox proxy");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { pem: own.self_signed(&key)?.pem(), issuer: Issuer::new(own, key) })
    }

    /// Speaks TLS as `host`, which is a name or an address.
    pub fn acceptor_for(&self, host: &str) -> Result<TlsAcceptor> {
        let (key, mut leaf) = (KeyPair::generate()?, CertificateParams::new([host.to_owned()])?);
        leaf.distinguished_name.push(DnType::CommonName, crate::text::head(host, 64));
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![leaf.signed_by(&key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}
