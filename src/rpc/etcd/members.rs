//! Connecting to etcd's members. The log holds the cluster's key and jobs' environments, so a member on
//! another machine is reached only over TLS, with a client certificate.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::config::{read_at_most, shown};
use crate::model::{Invalid, invalid};
use crate::rpc::connection::Stream;
use crate::rpc::tls::provider;

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// etcd hangs up on a client that pings more often than every five seconds.
const PING_EVERY: Duration = Duration::from_secs(10);
const MAX_PEM_MIB: u64 = 1;

/// The address of one member.
#[derive(Clone)]
pub struct EtcdUrl {
    uri: Uri,
    /// Without the brackets of an IPv6 address.
    host: String,
    port: u16,
}

pub struct EtcdTls(TlsConnector);

impl FromStr for EtcdUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let uri: Uri = text.parse().ok()?;
            let host = uri.host()?.trim_matches(['[', ']']).into();
            let is_plain = ["http", "https"].contains(&uri.scheme_str()?) && uri.path() == "/";
            is_plain.then_some(Self { host, port: uri.port_u16()?, uri })
        };
        let url = read().ok_or_else(|| invalid!("use a member's URL, as in https://head1:2379"))?;
        let is_loopback =
            url.host == "localhost" || url.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !url.is_tls() && !is_loopback {
            return Err(invalid!(
                "plain http would show the cluster's key to the network: use https, with --etcd-ca, \
                 --etcd-cert and --etcd-key"
            ));
        }
        Ok(url)
    }
}

impl fmt::Display for EtcdUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uri.host().unwrap_or_default(), self.port)
    }
}

impl EtcdUrl {
    pub fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// It connects when it is first used, and again after a failure.
    pub(super) fn channel(&self, tls: Option<&EtcdTls>) -> Channel {
        let url = self.clone();
        let tls = tls.map(|tls| tls.0.clone());
        let connector = tower::service_fn(move |_| url.clone().connect(tls.clone()));
        Endpoint::from(self.uri.clone())
            .connect_timeout(CONNECT_TIME)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .connect_with_connector_lazy(connector)
    }

    async fn connect(self, tls: Option<TlsConnector>) -> io::Result<TokioIo<Box<dyn Stream>>> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(TokioIo::new(Box::new(stream))) };
        let name = ServerName::try_from(self.host).map_err(io::Error::other)?;
        Ok(TokioIo::new(Box::new(tls.connect(name, stream).await?)))
    }
}

impl EtcdTls {
    /// Reads three PEM files: the authority that etcd's certificates come from, and our certificate and key.
    pub fn read(authority: &Path, certificate: &Path, key: &Path) -> Result<Self, Invalid> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_pem("--etcd-ca", authority, certificates)?);
        let chain = read_pem("--etcd-cert", certificate, certificates)?;
        let key = read_pem("--etcd-key", key, PrivateKeyDer::from_pem_slice)?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|config| config.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map_err(|why| {
                invalid!("cannot use --etcd-cert with --etcd-key ({why}): give a certificate and its own key")
            })?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self(Arc::new(config).into()))
    }
}

fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    let all = CertificateDer::pem_slice_iter(bytes).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
}

fn read_pem<T>(
    option: &str,
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, Invalid> {
    let unusable = |why: &dyn fmt::Display| {
        invalid!("cannot read {}: {why}; give {option} a file in PEM format", shown(path))
    };
    let bytes = read_at_most(path, MAX_PEM_MIB).map_err(|why| unusable(&why))?;
    parse(&bytes).map_err(|why| unusable(&why))
}

#[test]
fn plain_http_is_only_for_loopback() {
    for good in
        ["http://127.0.0.1:2379", "http://[::1]:2379/", "http://localhost:1", "https://a.b:2379"]
    {
        assert!(good.parse::<EtcdUrl>().is_ok(), "{good}");
    }
    for bad in [
        "http://head:2379",
        "http://10.0.0.1:2379",
        "head:2379",
        "https://head",
        "https://a:1/b",
        "",
    ] {
        assert!(bad.parse::<EtcdUrl>().is_err(), "{bad}");
    }
}
