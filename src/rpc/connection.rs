//! One connection of any kind, with what is known of its other end.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tonic::transport::server::Connected;
use tonic::transport::{Channel, Endpoint};

use super::Fingerprint;

/// In bytes. One stream whose reader has stalled, as in a pager, must not hold up heartbeats.
const STREAM_WINDOW: u32 = 256 << 10;
const WINDOW: u32 = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub enum Peer {
    /// On this machine, as the kernel says.
    Local(Uid),
    /// It holds this key, and a certificate for it from our authority.
    Certified(Fingerprint),
    /// It holds the authority's own key, as only a standby does.
    Standby,
    Stranger,
}

/// How soon a server that has fallen silent is given up.
#[derive(Clone, Copy)]
pub enum Pings {
    /// After 30 seconds, since there is no other to turn to.
    Slow,
    /// After six, by when another has taken its place.
    Quick,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub struct Connection {
    pub(super) stream: Box<dyn Stream>,
    pub(super) peer: Peer,
}

impl Connection {
    pub fn local(stream: UnixStream) -> io::Result<Self> {
        let peer = Peer::Local(Uid::from_raw(stream.peer_cred()?.uid()));
        Ok(Self { stream: Box::new(stream), peer })
    }

    /// One that stays within this process, and the channel at its other end.
    pub fn internal() -> (Self, impl Future<Output = io::Result<Channel>>) {
        let (ours, theirs) = tokio::io::duplex(STREAM_WINDOW as usize);
        let ours = Self { stream: Box::new(ours), peer: Peer::Local(Uid::effective()) };
        (ours, dial_with(Endpoint::from_static("http://ttccd"), theirs))
    }

    /// A gRPC server for connections like these.
    pub fn server() -> tonic::transport::Server {
        let server = tonic::transport::Server::builder();
        server.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(WINDOW)
    }
}

/// A channel over one connection. It does not reconnect: its user decides what is safe to repeat.
pub async fn dial(stream: UnixStream) -> io::Result<Channel> {
    dial_with(Endpoint::from_static("http://ttccd"), stream).await
}

/// The same over a network, where a peer can vanish without a word.
pub(super) async fn dial_far(stream: impl Stream, pings: Pings) -> io::Result<Channel> {
    let (interval, patience) = match pings {
        Pings::Slow => (Duration::from_secs(15), Duration::from_secs(15)),
        Pings::Quick => (Duration::from_secs(2), Duration::from_secs(4)),
    };
    let endpoint = Endpoint::from_static("http://ttccd").http2_keep_alive_interval(interval);
    dial_with(endpoint.keep_alive_timeout(patience).keep_alive_while_idle(true), stream).await
}

async fn dial_with(endpoint: Endpoint, stream: impl Stream) -> io::Result<Channel> {
    let mut stream = Some(stream);
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)),
        )
    });
    let endpoint =
        endpoint.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(WINDOW);
    endpoint.connect_with_connector(connector).await.map_err(io::Error::other)
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
