//! gRPC: the generated messages, their conversions, who is calling, and the client.

mod client;
mod convert;
mod identity;
mod socket;

pub use client::{Client, ClientError};
pub use convert::{MAX_SCRIPT_MIB, check_program, exited, read_exited};
pub use identity::{caller, user_name};
pub use socket::{Listener, dial, socket_path};

/// No message is larger. A submission's own limits add up to less.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[allow(clippy::all, reason = "generated")]
pub mod proto {
    tonic::include_proto!("ttcc.v1");
}
