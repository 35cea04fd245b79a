//! The supervisor: one process for each attempt, which needs neither daemon. It fences the job, runs
//! it between its hooks, ends every descendant, and leaves the exit status on disk.

mod child;
pub mod hooks;
mod ladder;
mod meter;
mod pages;
mod scratch;
mod split;
mod watch;

use std::io;
use std::time::Duration;

use nix::sys::prctl;
use nix::unistd::setsid;

use super::fence::cgroup::Cgroup;
use super::spool::AttemptDir;
use super::user::Identity;
use super::{entrance, now, sys};
use crate::model::{Exit, Memory, Span, Status};
use crate::rpc::proto::{Launch, Manner, Reach};
use child::Job;
pub use scratch::Scratch;
use watch::Watch;

/// A daemon run under this name is a supervisor. `pkill ttccd` does not match it.
pub const NAME: &str = "ttcc-supervisor";

/// What an agent tells a supervisor. On the pipe it is a byte and a number.
#[derive(Clone, Copy)]
pub enum Order {
    Stop(Manner),
    Retime(Option<Span>),
    /// How much of its memory is now pooled.
    Pooled(Memory),
    Signal(i32, Reach),
}

impl Order {
    const BYTES: usize = 9;

    pub fn encode(self) -> Vec<u8> {
        let (kind, number) = match self {
            Self::Stop(manner) => (b's', manner as i64),
            Self::Retime(limit) => (b't', limit.map_or(-1, |limit| limit.0)),
            Self::Pooled(amount) => (b'p', amount.0 as i64),
            Self::Signal(signal, reach) => (b'k', (reach as i64) << 32 | i64::from(signal)),
        };
        [&[kind][..], &number.to_be_bytes()].concat()
    }

    /// Absent for an order from a newer agent.
    fn decode([kind, number @ ..]: [u8; Self::BYTES]) -> Option<Self> {
        match (kind, i64::from_be_bytes(number)) {
            (b's', manner) => {
                Some(Self::Stop(Manner::try_from(manner as i32).unwrap_or(Manner::Terminate)))
            }
            (b't', limit) => Some(Self::Retime((limit >= 0).then_some(Span(limit)))),
            (b'p', mib) => Some(Self::Pooled(Memory(mib as u64))),
            (b'k', both) => {
                Some(Self::Signal(both as i32, Reach::try_from((both >> 32) as i32).ok()?))
            }
            _ => None,
        }
    }
}

/// The supervisor's own `main`. No thread may exist yet.
pub fn run(dir: &AttemptDir) -> io::Result<()> {
    sys::disinherit()?;
    setsid()?;
    prctl::set_name(c"ttcc-supervisor")?;
    let launch = dir.launch()?;
    let exit = match Identity::of(&launch.user) {
        Ok(user) => attempt(dir, &launch, user)?,
        Err(why) => Exit::new(Status::Unwelcome(why.to_string()), None, now()),
    };
    // Nobody else knows how the job ended, so wait out a full disk.
    while dir.write_exit(launch.attempt.into(), exit.clone()).is_err() && dir.0.exists() {
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn attempt(dir: &AttemptDir, launch: &Launch, user: Identity) -> io::Result<Exit> {
    let refused = |why: String| Exit::new(Status::Refused(why), None, now());
    let prepare = || -> io::Result<_> {
        let scratch = Scratch::create(launch.script.as_deref(), &user)?;
        dir.mark_started(&scratch.0)?;
        Ok((scratch, entrance::open(dir)?))
    };
    let (scratch, entrance) = match prepare() {
        Ok(prepared) => prepared,
        Err(why) => {
            return Ok(refused(format!("cannot write to its /tmp or state directory: {why}")));
        }
    };
    if let Err(why) = hooks::before(launch, dir) {
        return Ok(Exit { fault: Some(why.clone()), ..refused(why) });
    }
    let cgroup = Cgroup::of(launch);
    let exit = match cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.create(launch)) {
        Ok(()) => {
            Watch::begin(Job { launch, user, scratch }, dir, entrance)?.until_all_are_gone()?
        }
        Err(why) => refused(format!("cannot make a cgroup: {why}")),
    };
    while cgroup.as_ref().is_some_and(Cgroup::clear) {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(Exit { fault: hooks::after(launch, dir).err().or(exit.fault), ..exit })
}
