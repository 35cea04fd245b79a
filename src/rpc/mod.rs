//! gRPC: the generated messages, their conversions, who is calling, and the client.

mod authority;
mod call_error;
mod client;
mod connection;
mod controllers;
mod convert;
mod etcd;
mod identity;
mod leader;
mod packed;
mod socket;
mod tls;
mod token;

pub use authority::{Authority, Fingerprint, new_key};
pub use call_error::{CallError, CallErrorKind};
pub use client::{Client, ClientError, JobPages, Tunnel};
pub use connection::{Connection, Peer, Pings, dial};
pub use convert::{
    MAX_SCRIPT_MIB, MAX_TEXT_BYTES, check_program, checked_text, exited, read_exited, short,
};
pub use etcd::{EtcdClient, EtcdTls, EtcdUrl};
pub use identity::{
    CALLER_HEADER, DirectoryDown, Identified, local_caller, named_caller, user_name, user_named,
};
pub use leader::{await_leader, connect_to_any};
pub use packed::{pack, unpack};
pub use proto::{Manner as StopMode, Reach as SignalScope};
pub use socket::{Listener, socket_path};
pub use tls::{Acceptor, Credentials, TlsError, connect_tls};
pub use token::Token;

/// No message is larger. A submission's own limits add up to less.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// One call lists the steps of no more jobs than this.
pub const MAX_JOBS_WITH_STEPS: usize = 1000;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

#[allow(clippy::all, reason = "generated")]
pub mod proto {
    tonic::include_proto!("ttcc.v1");
}
