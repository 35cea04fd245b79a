//! Mutual TLS between the controller and its agents.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::sockopt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore,
    ServerConfig, SignatureScheme,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::Sender;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::Channel;

use super::authority::{Authority, Fingerprint, SERVER_NAME, failed, fingerprint};
use super::connection::{Connection, Peer, Pings, dial_far};
use super::token::{Pin, pin_of};
use crate::model::Invalid;

const HANDSHAKE_TIME: Duration = Duration::from_secs(20);
const PROBE_EVERY: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// The most connections at once that have shown no certificate, each for a short time.
const MAX_STRANGERS: usize = 256;

/// What a node needs in order to reach its controller.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    #[serde(with = "hex")]
    pub pin: Pin,
    #[serde(with = "hex")]
    pub private_key: Vec<u8>,
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
    /// Empty until it has joined.
    #[serde(with = "hex")]
    pub certificate: Vec<u8>,
}

pub enum TlsError {
    /// Trying again may help.
    Unreachable(io::Error),
    Refused(&'static str),
}

#[derive(Clone)]
pub struct Acceptor {
    tls: TlsAcceptor,
    authority_key: Option<Fingerprint>,
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds anywhere"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn roots(authority: &CertificateDer) -> Result<RootCertStore, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.clone().into_owned()).map(|()| roots)
}

impl Acceptor {
    pub fn new(authority: &Authority) -> Result<Self, Invalid> {
        let (certificate, key) = authority.server()?;
        let roots = roots(&authority.certificate).map_err(failed)?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
            .allow_unauthenticated();
        let chain = vec![certificate, authority.certificate.clone()];
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(failed)?
            .with_client_cert_verifier(clients.build().map_err(failed)?)
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key).into())
            .map_err(failed)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self {
            tls: Arc::new(config).into(),
            authority_key: fingerprint(&authority.certificate),
        })
    }

    /// Hands each connection to `serve`, for ever.
    pub async fn run(self, listener: Arc<TcpListener>, serve: Sender<Connection>) -> Infallible {
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        loop {
            let permit = strangers.clone().acquire_owned().await;
            let accepted = listener.accept().await;
            let (Ok(permit), Ok((stream, from))) = (permit, accepted) else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let acceptor = self.clone();
            let serve = serve.clone();
            tokio::spawn(async move {
                if let Ok(Err(why)) = timeout(HANDSHAKE_TIME, admit(acceptor, stream, serve)).await
                {
                    tracing::debug!("refused a connection from {from}: {why}");
                }
                drop(permit);
            });
        }
    }
}

/// Returns at once for a node. For a stranger it carries the traffic, so that dropping the future
/// ends the connection.
async fn admit(acceptor: Acceptor, stream: TcpStream, serve: Sender<Connection>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    drop_when_silent(&stream)?;
    let mut stream = acceptor.tls.accept(stream).await?;
    if let Some(key) =
        stream.get_ref().1.peer_certificates().and_then(|chain| fingerprint(chain.first()?))
    {
        let peer =
            if Some(key) == acceptor.authority_key { Peer::Standby } else { Peer::Certified(key) };
        _ = serve.send(Connection { stream: Box::new(stream), peer }).await;
        return Ok(());
    }
    let (mut ours, theirs) = tokio::io::duplex(4096);
    _ = serve.send(Connection { stream: Box::new(theirs), peer: Peer::Stranger }).await;
    let (mut from, mut to) = tokio::io::split(&mut stream);
    let (mut replies, mut requests) = tokio::io::split(&mut ours);
    // A request to join is small.
    let mut limited = tokio::io::AsyncReadExt::take(&mut from, 64 << 10);
    tokio::select! {
        ended = tokio::io::copy(&mut limited, &mut requests) => ended.map(drop),
        ended = tokio::io::copy(&mut replies, &mut to) => ended.map(drop),
    }
}

/// Has the kernel end a connection whose machine has lost power, so that the leases of that machine's
/// `salloc` and `ttctl run` sessions are freed. By default it would wait for two hours.
fn drop_when_silent(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_EVERY)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_EVERY)?;
    // This bounds the wait for an answer to a probe, and for the acknowledgement of data too.
    Ok(sockopt::set_tcp_user_timeout(stream, MAX_SILENCE.as_millis() as u32)?)
}

/// Trusts a server whose chain has the pinned authority in it, and leads to that.
#[derive(Debug)]
struct Pinned {
    pin: Pin,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|certificate| pin_of(certificate) == self.pin);
        let roots = roots(authority.ok_or(CertificateError::UnknownIssuer)?)?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&leaf, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Connects to `HOST:PORT`, with a certificate if `credentials` have one.
pub async fn connect_tls(
    address: &str,
    credentials: &Credentials,
    pings: Pings,
) -> Result<Channel, TlsError> {
    let pinned =
        Pinned { pin: credentials.pin, algorithms: provider().signature_verification_algorithms };
    let config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(|why| TlsError::Unreachable(io::Error::other(why)))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(pinned));
    let key = PrivatePkcs8KeyDer::from(credentials.private_key.clone()).into();
    let mut config = match credentials.certificate.clone() {
        none if none.is_empty() => config.with_no_client_auth(),
        certificate => config
            .with_client_auth_cert(vec![certificate.into()], key)
            .map_err(|_| TlsError::Refused("this node's saved certificate is damaged"))?,
    };
    config.alpn_protocols = vec![b"h2".into()];
    let connect = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
        let mut stream =
            BufReader::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?);
        // The server speaks first, so this is where it says if it refuses our certificate.
        stream.fill_buf().await?;
        dial_far(stream, pings).await
    };
    timeout(HANDSHAKE_TIME, connect).await.unwrap_or_else(|late| Err(late.into())).map_err(explain)
}

fn explain(error: io::Error) -> TlsError {
    TlsError::Refused(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "its certificate is not from the authority that this node's token named"
        }
        Some(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)) => {
            "this node's certificate has expired"
        }
        Some(rustls::Error::AlertReceived(
            AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::DecryptError,
        )) => "this node's certificate is not from its authority",
        _ => return TlsError::Unreachable(error),
    })
}
