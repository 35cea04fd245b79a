//! Sending a backup. It goes through a file, so that the store's snapshot stays open only for as long as a
//! disk takes, however slow the client is.

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek};

use tokio::sync::mpsc;

use super::Pages;
use crate::rpc::CallError;
use crate::rpc::proto::{self, frame::Frame};
use crate::store::StoreSnapshot;

const CHUNK_BYTES: u64 = 1 << 20;

fn failed(why: impl Display) -> CallError {
    CallError::aborted(format!("cannot stage the backup in the controller's TMPDIR: {why}"))
}

/// Writes the backup to a temporary file, which is ready to be read.
pub fn stage(store: &StoreSnapshot) -> Result<File, CallError> {
    let mut file = tempfile::tempfile().map_err(failed)?;
    store.back_up(&file).map_err(failed)?;
    file.rewind().map_err(failed)?;
    Ok(file)
}

/// The last frame is an exit, by which the client knows that it has the whole file.
pub fn stream_file(file: File) -> Pages<proto::Frame> {
    let (sender, frames) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        loop {
            let mut chunk = Vec::new();
            let frame = match (&file).take(CHUNK_BYTES).read_to_end(&mut chunk) {
                Ok(0) => Ok(Frame::Exit(0)),
                Ok(_) => Ok(Frame::Data(chunk)),
                Err(why) => Err(failed(why).into()),
            };
            let is_last = !matches!(frame, Ok(Frame::Data(_)));
            if sender.blocking_send(frame.map(Into::into)).is_err() || is_last {
                return;
            }
        }
    });
    frames.into()
}
