//! A step's server as a process of its own, and the relay through which `srun` reaches it. Both run inside
//! the job, as its user. A relay lasts as long as one tunnel does, and the server outlasts them all.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc;

use super::{DirectOutput, Link, NODE_PROGRAM, SERVE_FLAG, serve};

/// Starts the step's server unless it has one, and relays to it.
pub fn open(step: &OsStr) -> io::Result<()> {
    enter_directory_of_sockets()?;
    match UnixListener::bind(step) {
        Ok(listener) => {
            let mut server = Command::new(NODE_PROGRAM);
            server.arg0("ttcc-step").arg(SERVE_FLAG).arg(step).process_group(0);
            server
                .stdin(OwnedFd::from(listener))
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
        }
        Err(why) if why.kind() == io::ErrorKind::AddrInUse => {}
        Err(why) => return Err(why),
    }
    resume(step)
}

/// Relays between our standard streams and the step's server, until the server hangs up.
pub fn resume(step: &OsStr) -> io::Result<()> {
    outlive_signals_but(Signal::SIGHUP)?;
    enter_directory_of_sockets()?;
    let from_server = UnixStream::connect(step).map_err(|why| {
        io::Error::other(format!(
            "the process that ran its tasks has gone ({why}): see whether it ran out of memory"
        ))
    })?;
    let to_server = from_server.try_clone()?;
    std::thread::spawn(move || {
        _ = pass_on(io::stdin(), &to_server);
        _ = to_server.shutdown(Shutdown::Write);
    });
    // Standard output itself would hold bytes back until a newline.
    _ = pass_on(&from_server, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    Ok(())
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for a socket.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut chunk)? {
        to.write_all(&chunk[..count])?;
    }
    Ok(())
}

/// The server's own `main`. Its standard input is its listening socket.
pub fn run_server(step: &OsStr) -> io::Result<()> {
    outlive_signals_but(Signal::SIGCHLD)?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve_connections(listener))?;
    fs::remove_file(step)
}

async fn serve_connections(listener: UnixListener) -> io::Result<()> {
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let (to_server, orders) = mpsc::channel(16);
    let (reports, from_server) = mpsc::channel(16);
    tokio::spawn(serve(orders, reports, DirectOutput::new()));
    let mut link = Link::new(from_server, to_server);
    let mut connection = None;
    loop {
        let work = async {
            if let Some(connection) = connection.take()
                && link.carry(connection).await.is_ok()
            {
                return;
            }
            link.hold().await;
        };
        // A new connection replaces the old one, whose relay may not yet know that it is cut off.
        let (next, _) = tokio::select! {
            () = work => return Ok(()),
            accepted = listener.accept() => accepted?,
        };
        connection = Some(next);
    }
}

/// A socket's path must be short, so each is named from this directory, which only the job's user can enter.
fn enter_directory_of_sockets() -> io::Result<()> {
    let dir =
        std::env::var_os("TTCC_STEPS").ok_or_else(|| io::Error::other("this is not in a job"))?;
    fs::create_dir_all(&dir)?;
    std::env::set_current_dir(dir)
}

/// A signal for the whole job, such as its warning, must not cut off the output that tasks then write.
fn outlive_signals_but(heeded: Signal) -> io::Result<()> {
    let mut blocked = SigSet::all();
    blocked.remove(heeded);
    Ok(blocked.thread_set_mask()?)
}
