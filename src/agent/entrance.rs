//! The socket through which an agent asks a supervisor to start a command in its job.
//!
//! The agent sends the command's three streams with a length, and then the request. The supervisor
//! answers with a byte once it has started, and later with its exit status. A byte from
//! the agent is a signal for the command, and to close the connection hangs it up.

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

use super::spool::AttemptDir;
use crate::rpc::proto::Enter;

/// An agent that stalls in mid-request must not keep a supervisor from its time limit.
const REQUEST_TIME: Duration = Duration::from_secs(2);
const SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// A socket's path must be short, so it is reached through an open directory.
fn at<T>(dir: &AttemptDir, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(&dir.0)?;
    open(format!("/proc/self/fd/{}/entrance", dir.as_raw_fd()))
}

pub fn open(dir: &AttemptDir) -> io::Result<UnixListener> {
    at(dir, UnixListener::bind)
}

pub fn knock(dir: &AttemptDir) -> io::Result<UnixStream> {
    at(dir, UnixStream::connect)
}

pub fn request(mut stream: &UnixStream, what: &Enter, streams: [OwnedFd; 3]) -> io::Result<()> {
    let (bytes, fds) = (what.encode_to_vec(), streams.each_ref().map(AsFd::as_fd));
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

pub fn accept(listener: &UnixListener) -> io::Result<(UnixStream, Enter, [OwnedFd; 3])> {
    let (mut stream, _) = listener.accept()?;
    stream.set_read_timeout(Some(REQUEST_TIME))?;
    let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); SPACE]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let streams: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    let streams = streams.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut bytes)?;
    Ok((stream, Enter::decode(&bytes[..])?, streams))
}
