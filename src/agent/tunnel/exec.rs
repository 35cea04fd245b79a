//! Running a command in a job. The agent makes its terminal or pipes and carries their traffic. The
//! supervisor starts it, so that it is isolated and ended as the rest of the job is.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, isatty, tcsetwinsize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::WriteHalf;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{mpsc, watch};
use tonic::Streaming;

use super::{CHUNK_BYTES, ToClient};
use crate::agent::exec_socket;
use crate::agent::spool::SupervisorDir;
use crate::model::AttemptId;
use crate::rpc::proto::{self, Enter, Terminal, frame::Frame};

/// How many more chunks are read once the command has ended. There is a limit because a process that
/// it left behind may go on writing. The limit is more than a pipe holds.
const LAST_CHUNKS: usize = 64;
/// How many frames of input the client may send before it must wait for more credit.
const CREDIT: u32 = 8;

/// Our ends of the command's streams. A terminal has no separate one for errors.
struct Ends {
    input: Sender,
    output: Receiver,
    errors: Option<Receiver>,
}

fn resize(master: impl AsFd, size: &Terminal) {
    _ = tcsetwinsize(
        master,
        Winsize {
            ws_row: size.rows as u16,
            ws_col: size.columns as u16,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    );
}

/// Makes a terminal or three pipes. Returns our ends, and the command's three standard streams.
fn streams(terminal: Option<&Terminal>) -> io::Result<(Ends, [OwnedFd; 3])> {
    let Some(size) = terminal else {
        let (stdin, input) = io::pipe()?;
        let (output, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;
        let ends = Ends {
            input: Sender::from_owned_fd(input.into())?,
            output: Receiver::from_owned_fd(output.into())?,
            errors: Some(Receiver::from_owned_fd(errors.into())?),
        };
        return Ok((ends, [stdin.into(), stdout.into(), stderr.into()]));
    };
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    resize(&master, size);
    // A terminal that does not block can be driven as a pipe is.
    rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK)?;
    let input = Sender::from_owned_fd_unchecked(master.try_clone()?)?;
    let ends = Ends { input, output: Receiver::from_owned_fd_unchecked(master)?, errors: None };
    Ok((ends, [slave.try_clone()?, slave.try_clone()?, slave]))
}

/// Returns the command's exit status.
pub(super) async fn run(
    dir: Option<SupervisorDir>,
    attempt: AttemptId,
    what: &Enter,
    from_client: &mut Streaming<proto::Frame>,
    to_client: &ToClient,
) -> io::Result<i32> {
    let gone = || io::Error::other("the job ended before the command did: see `ttctl show`");
    let dir = dir.ok_or_else(gone)?;
    let (Ends { input, output, errors }, theirs) = streams(what.terminal.as_ref())?;
    let request = what.clone();
    let supervisor = tokio::task::spawn_blocking(move || {
        let supervisor = exec_socket::connect(&dir)?;
        exec_socket::request(&supervisor, attempt, &request, theirs)?;
        io::Result::Ok(supervisor)
    });
    let supervisor = supervisor.await?.map_err(|_| gone())?;
    supervisor.set_nonblocking(true)?;
    let mut supervisor = UnixStream::from_std(supervisor)?;
    tokio::select! {
        started = supervisor.read_u8() => started.map_err(|_| gone())?,
        // A prolog may take long, and the client sends nothing meanwhile unless it leaves.
        _ = async { while let Ok(Some(_)) = from_client.message().await {} } => return Err(gone()),
    };

    let ended = watch::Sender::new(false);
    let mut forwarders = tokio::task::JoinSet::new();
    forwarders.spawn(forward_output(output, Frame::Data, to_client.clone(), ended.subscribe()));
    if let Some(errors) = errors {
        forwarders.spawn(forward_output(
            errors,
            Frame::ErrorData,
            to_client.clone(),
            ended.subscribe(),
        ));
    }
    let (mut from_supervisor, to_supervisor) = supervisor.split();
    let status = tokio::select! {
        code = from_supervisor.read_i32() => code.map_err(|_| gone()),
        // Returning closes the connection to the supervisor, which sends the command SIGHUP.
        () = forward_input(input, to_supervisor, from_client, to_client) => return Err(gone()),
    };
    ended.send_replace(true);
    forwarders.join_all().await;
    status
}

/// Passes output on until its end or, once the command has `ended`, until none is waiting.
async fn forward_output(
    mut end: Receiver,
    frame: fn(Vec<u8>) -> Frame,
    to_client: ToClient,
    mut ended: watch::Receiver<bool>,
) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut chunks_left = LAST_CHUNKS;
    loop {
        let count = tokio::select! {
            biased;
            _ = async { ended.wait_for(|&ended| ended).await.is_ok() } => {
                if chunks_left == 0 {
                    return;
                }
                chunks_left -= 1;
                // This read does not wait, so it fails once no output is left.
                rustix::io::read(&end, &mut chunk[..]).ok()
            }
            count = end.read(&mut chunk) => count.ok(),
        };
        let Some(count @ 1..) = count else { return };
        _ = to_client.send(frame(chunk[..count].into()).into()).await;
    }
}

/// Passes input and signals on until the client has gone.
async fn forward_input(
    mut input: Sender,
    mut supervisor: WriteHalf<'_>,
    from_client: &mut Streaming<proto::Frame>,
    to_client: &ToClient,
) {
    let master = input.as_fd().try_clone_to_owned().ok().filter(|fd| isatty(fd));
    let (queue, mut queued) = mpsc::channel(CREDIT as usize);
    let receive = async {
        while let Ok(Some(frame)) = from_client.message().await {
            match (frame.frame, &master) {
                (Some(Frame::Data(bytes)), _) => _ = queue.try_send(bytes),
                (Some(Frame::Resize(size)), Some(master)) => resize(master, &size),
                (Some(Frame::Signal(number)), _) => _ = supervisor.write_u8(number as u8).await,
                _ => {}
            }
        }
    };
    let write = async move {
        let mut credit = CREDIT;
        while to_client.send(Frame::Credit(credit).into()).await.is_ok()
            && let Some(bytes) = queued.recv().await.filter(|bytes: &Vec<u8>| !bytes.is_empty())
            && input.write_all(&bytes).await.is_ok()
        {
            credit = 1;
        }
        // The input has ended, but the client may still send signals, so `receive` must go on.
        drop(input);
        std::future::pending().await
    };
    tokio::select! {
        () = receive => {}
        () = write => {}
    }
}
