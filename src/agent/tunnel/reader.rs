//! Reading a job's output as the job's user, which takes a process of its own.

use std::ffi::OsString;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{CHUNK_BYTES, ToClient};
use crate::agent::user::Identity;
use crate::config::paths::open_plain_file;
use crate::model::printable;
use crate::rpc::proto::{ReadFile, frame::Frame};

/// A daemon run under this name is a reader.
pub const NAME: &str = "ttcc-reader";
const FAILED: u8 = 2;
/// After this long a reader that waits gives up, so that its client can see whether the job has moved.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// It looks, since inotify does not hear of what other machines write to a shared file system.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Sends the file to the client. Returns 0, or 1 if there is no such file.
pub(super) async fn read(user: &str, file: &ReadFile, to_client: &ToClient) -> io::Result<i32> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).args([user, &file.path, &file.offset.to_string()]).kill_on_drop(true);
    command.args(file.wait.then_some("wait"));
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    while let Some(output) = &mut child.stdout {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if output.read_buf(&mut chunk).await? == 0
            || to_client.send(Frame::Data(chunk).into()).await.is_err()
        {
            child.stdout = None;
        }
    }
    let ended = child.wait_with_output().await?;
    ended.status.code().filter(|&code| code < FAILED.into()).ok_or_else(|| {
        let why = String::from_utf8_lossy(&ended.stderr);
        io::Error::other(format!(
            "cannot read {} on its node: {}",
            printable(&file.path),
            why.trim()
        ))
    })
}

/// The reader's own `main`.
pub fn run(arguments: &[OsString]) -> ExitCode {
    let copy = || {
        let [user, path, offset, wait @ ..] = arguments else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        Identity::of(&user.to_string_lossy()).map_err(io::Error::other)?.assume()?;
        let mut file = open_plain_file(Path::new(path))?;
        let offset = file.seek(SeekFrom::Start(offset.to_string_lossy().parse().unwrap_or(0)))?;
        let began = Instant::now();
        while !wait.is_empty() && file.metadata()?.len() <= offset && began.elapsed() < MAX_WAIT {
            std::thread::sleep(LOOK_EVERY);
        }
        io::copy(&mut file, &mut io::stdout().lock())?;
        io::Write::flush(&mut io::stdout())
    };
    match copy() {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) if why.kind() == io::ErrorKind::NotFound => ExitCode::FAILURE,
        Err(why) => {
            _ = io::Write::write_all(&mut io::stderr(), why.to_string().as_bytes());
            FAILED.into()
        }
    }
}
