//! A step's side of one node: a server that starts its tasks there, carries their streams, and serves MPI.
//!
//! On its own node, `srun` runs the server itself. On any other, the server is a process of the job's, which
//! `srun` reaches through a tunnel and a relay. The tunnel breaks whenever a daemon restarts, so both ends
//! keep their messages in a [`Link`], and go on over the next tunnel.

mod link;
mod messages;
mod mpi;
mod pmi;
mod relay;
mod sample;
mod server;
mod task;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

pub use link::Link;
pub use messages::{
    MpiChoice, NodeTasks, Order, Protocol, Report, StepLaunch, Stream, TaskEnd, TaskExit,
    TaskLaunch, TaskUsage,
};
pub use mpi::PMIX_LIBRARY;
pub use sample::TaskSample;
pub use server::serve;
pub use task::DirectOutput;

/// As a command in a job, this is the supervisor's own program, wherever it is installed.
pub const NODE_PROGRAM: &str = "/proc/self/exe";
/// With this and a step's number, that program connects its streams to the step's server.
pub const RESUME_FLAG: &str = "--step-resume";
/// The same, and it first starts the server if there is none.
pub const OPEN_FLAG: &str = "--step-open";
/// With this, it prints what each task on the node has used, as a list of [`TaskSample`] in JSON.
pub const SAMPLE_FLAG: &str = "--step-sample";
const SERVE_FLAG: &str = "--step-serve";

/// If the `arguments` ask for one of those, does it and returns the exit code.
pub fn run_helper(arguments: &[OsString]) -> Option<ExitCode> {
    let outcome = match arguments {
        [flag, step] if flag == OPEN_FLAG => relay::open(step),
        [flag, step] if flag == RESUME_FLAG => relay::resume(step),
        [flag, step] if flag == SERVE_FLAG => relay::run_server(step),
        [flag] if flag == SAMPLE_FLAG => sample::print(),
        _ => return None,
    };
    if let Err(why) = &outcome {
        _ = writeln!(io::stderr(), "{why}");
    }
    Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
