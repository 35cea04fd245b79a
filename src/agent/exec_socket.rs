//! The socket through which an agent asks a supervisor to start a command in its job.
//!
//! The agent sends the request's length along with the command's three standard streams, and then the
//! request, which names its attempt. The supervisor answers with a byte once the command has started,
//! and later with its exit status. Each further byte from the agent is a signal for the command, and
//! closing the connection sends it SIGHUP.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use prost::Message;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use super::spool::SupervisorDir;
use crate::model::AttemptId;
use crate::rpc::proto::{Enter, Open, open::What};

/// An agent that stalls in mid-request must not keep a supervisor from its time limit.
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// The socket's name in a supervisor's directory. Supervisors of earlier releases listen there too.
const FILE_NAME: &str = "entrance";
/// Room for a control message that carries three file descriptors.
const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// A socket's path must be short, so it is reached through an open directory.
fn at<T>(dir: &SupervisorDir, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(&dir.0)?;
    open(format!("/proc/self/fd/{}/{FILE_NAME}", dir.as_raw_fd()))
}

pub fn open(dir: &SupervisorDir) -> io::Result<UnixListener> {
    at(dir, UnixListener::bind)
}

pub fn connect(dir: &SupervisorDir) -> io::Result<UnixStream> {
    at(dir, UnixStream::connect)
}

pub fn request(
    mut stream: &UnixStream,
    attempt: AttemptId,
    what: &Enter,
    streams: [OwnedFd; 3],
) -> io::Result<()> {
    let open = Open {
        attempt: Some(attempt.into()),
        what: Some(What::Enter(what.clone())),
        ..Open::default()
    };
    let bytes = open.encode_to_vec();
    let fds = streams.each_ref().map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    sendmsg(
        stream,
        &[IoSlice::new(&(bytes.len() as u32).to_be_bytes())],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    stream.write_all(&bytes)
}

/// Reads one request. It is refused unless it names `attempt`, since it may have been meant for the
/// supervisor's previous attempt, which may have been another user's.
pub fn accept(
    listener: &UnixListener,
    attempt: AttemptId,
) -> io::Result<(UnixStream, Enter, [OwnedFd; 3])> {
    let (mut stream, _) = listener.accept()?;
    stream.set_read_timeout(Some(REQUEST_TIME))?;
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let streams: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    let streams = streams.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut bytes)?;
    match Open::decode(&bytes[..])? {
        Open { attempt: meant, what: Some(What::Enter(what)), .. } if attempt == meant.into() => {
            Ok((stream, what, streams))
        }
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
