//! HTTPS for the tests' own servers.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// Steward trusts it in place of the system's authorities.
pub static AUTHORITY: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut own = CertificateParams::default();
    own.distinguished_name.push(DnType::CommonName, "Steward's tests");
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap()
});

/// As PEM, for a server that is another program.
pub fn certificate_and_key(name: &str) -> String {
    let (key, leaf) =
        (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
    leaf.signed_by(&key, &AUTHORITY).unwrap().pem() + &key.serialize_pem()
}

pub struct TlsListener(pub TcpListener, pub TlsAcceptor);

pub fn acceptor(name: &str, is_trusted: bool) -> TlsAcceptor {
    let (key, leaf) =
        (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
    let signed = if is_trusted { leaf.signed_by(&key, &AUTHORITY) } else { leaf.self_signed(&key) };
    let provider = ::steward::net::tls().unwrap().crypto_provider().clone();
    let builder =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![signed.unwrap().into()], key.into());
    Arc::new(config.unwrap()).into()
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
