//! A batch scheduler for shared GPU labs and research testbeds.
//!
//! The product is three programs, `ttccd`, `ttagent` and `ttctl`. The library offers two things
//! beside them: [`Replay`], to run a trace through the scheduler, and [`Client`], to talk to a
//! running controller.

mod agent;
mod api;
mod app;
mod cli;
mod config;
mod controller;
mod engine;
mod executor;
mod experiment;
mod explain;
mod model;
mod replay;
mod report;
mod rpc;
mod sched;
mod slurm;
mod stats;
mod store;
#[cfg(test)]
mod testing;
mod trace;
mod web;

pub use api::{Client, Error, Replay};
pub use stats::Summary;

/// The three programs. Each reads the process's arguments, and is to be called first thing in
/// `main`: a daemon runs its own executable again as the supervisor of each job.
pub mod main {
    pub use crate::app::{ttagent, ttccd};

    /// The client. Run by the name of one of Slurm's commands, it is that command.
    pub fn ttctl() -> std::process::ExitCode {
        crate::slurm::run_by_name()
            .or_else(crate::agent::run_helper)
            .unwrap_or_else(crate::cli::ttctl)
    }
}
