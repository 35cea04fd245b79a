//! The node side. [`machine`] decides what to do. [`session`] connects it to the controller, and
//! [`runner`] connects it to the supervisors. Each attempt has a supervisor, which outlives the agent.

mod aftermath;
pub mod check;
mod detect;
mod exec_socket;
mod exec_steps;
mod gpus;
pub mod hook;
mod isolation;
pub mod machine;
mod numa;
mod processes;
pub mod proxy;
mod record;
mod recovery;
mod route;
mod runner;
mod session;
mod spool;
pub mod step;
mod supervisor;
mod supervisor_pool;
mod sys;
mod tunnel;
mod user;
mod watchdog;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::model::{Invalid, Time};
use crate::rpc::proto::{self, Inventory};
use detect::Hardware;
pub use detect::host_name;
#[cfg(feature = "kubernetes")]
pub use gpus::nvidia::names::{gpu_type, mig_type};
pub use isolation::IsolationMode;
pub use route::{Remote, Route};
pub use session::Agent;
pub use spool::{Spool, has_attempts};

fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// This machine, which several simulated nodes may share.
pub struct Host {
    hardware: Hardware,
    description: Option<proto::Host>,
    isolation: isolation::Isolation,
    /// A simulated host has no GPUs of its own, and does not isolate its jobs.
    is_simulated: bool,
    /// Where jobs are told to find the controller.
    socket: PathBuf,
}

impl Host {
    pub fn detect(leases: IsolationMode, socket: &Path) -> Result<Self, Invalid> {
        let isolation = isolation::Isolation::probe(leases)?;
        for finding in check::system_services() {
            if let Some(remedy) = finding.remedy {
                tracing::warn!("{}: {}; {remedy}", finding.subject, finding.found);
            }
        }
        Ok(Self { isolation, is_simulated: false, ..Self::simulated(socket) })
    }

    pub fn simulated(socket: &Path) -> Self {
        Self {
            hardware: Hardware::detect(),
            description: detect::describe_host(),
            isolation: Default::default(),
            is_simulated: true,
            socket: std::path::absolute(socket).unwrap_or_else(|_| socket.into()),
        }
    }

    fn inventory(&self, survey: &gpus::Survey) -> Inventory {
        Inventory { simulated: self.is_simulated, ..self.hardware.inventory(survey) }
    }
}

/// A daemon runs its own executable again, under another name, for work that needs a separate process.
/// If this process is one of those, does the work and returns its exit code. Call it before any
/// thread exists.
pub fn run_helper() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().collect();
    match &arguments[..] {
        [name, dir] if name == supervisor::NAME => {
            let outcome = supervisor::run(&spool::SupervisorDir(dir.into()));
            Some(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
        }
        [name, rest @ ..] if name == tunnel::reader::NAME => Some(tunnel::reader::run(rest)),
        [_, rest @ ..] => step::run_helper(rest),
        [] => None,
    }
}
