//! All of the crate's `unsafe`. Only the supervisor calls it, and the supervisor has one thread.

#![allow(unsafe_code)]

use std::io;

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, Pid};

/// Sheds what the daemon inherited from whoever started it: open files, and ignored signals. A
/// shell cannot trap a signal that it was born ignoring, and an ignored CHLD loses exit statuses.
pub fn disinherit() -> io::Result<()> {
    let open: Vec<i32> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: the supervisor has no file of its own open yet, so nothing owns this one.
        unsafe { nix::libc::close(fd) };
    }
    for each in Signal::iterator().filter(|&each| each != Signal::SIGPIPE) {
        // SAFETY: the default action runs none of our code. KILL and STOP refuse, harmlessly.
        _ = unsafe { signal(each, SigHandler::SigDfl) };
    }
    Ok(())
}

/// Runs `child` in a new process, which exits with the code that it returns and drops nothing.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: with one thread no lock is held across the fork, so the child may run any code.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => std::process::exit(child()),
    }
}
