//! Whatever runs jobs, behind one trait: the agents on real nodes, a trace on a virtual clock,
//! Kubernetes, or a real Slurm.

pub mod agents;
pub mod beside_slurm;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod mirror;
mod other_system;
pub mod virtual_clock;

use std::any::Any;

use crate::engine::{Effect, Engine};
use crate::model::{Job, JobId, Millis, NodeId, ResourceUsage, Time};
use crate::rpc::SignalScope;
use crate::rpc::proto::{Activity, Host, HostLoad};
use crate::store::Store;
pub use other_system::{Deed, OtherSystem};

/// The link between the engine and the place where jobs run. In each batch, the driver calls
/// [`Self::poll`], has the engine schedule, passes on the changed jobs and the effects, commits the
/// changes, and calls [`Self::send`].
///
/// An effect is a request, and the executor reports what really happened. It may therefore report
/// work that was never ordered: a job that another system accepted (`Command::Submit`), started
/// (`Command::AttemptStarted`) or ended (`Observation::AttemptEnded`).
pub trait Executor: Any + Send {
    /// When the executor next wants to be polled, even if no request arrives.
    fn next_poll(&self, engine: &Engine) -> Option<Time>;

    /// Tells the engine what has happened up to the engine's time.
    fn poll(&mut self, engine: &mut Engine);

    /// A job's record has changed. One that has ended is seen here for the last time.
    fn job_changed(&mut self, _job: &Job) {}

    /// Gets ready to carry out an effect. Nothing may leave the process before [`Self::send`].
    fn prepare(&mut self, effect: &Effect, engine: &Engine, store: &Store);

    /// Carries out what was prepared, now that the changes behind it are stored.
    fn send(&mut self) {}

    /// Prepares a signal for a running job. Returns false if its jobs have no processes.
    fn signal(&mut self, _job: &Job, _signal: i32, _scope: SignalScope) -> bool {
        false
    }

    /// Prepares a signal for the tasks of one step of a running job.
    fn signal_step(&mut self, _job: &Job, _step: u32, _signal: i32) {}

    fn node_report(&self, _node: NodeId) -> NodeReport {
        NodeReport::default()
    }

    /// Absent unless the job is running, and has been sampled.
    fn job_report(&self, _job: &Job, _engine: &Engine) -> Option<JobReport> {
        None
    }

    /// The jobs that have been flagged for their idle GPUs since this was last asked.
    fn take_idle_jobs(&mut self) -> Vec<JobId> {
        Vec::new()
    }

    /// The date has been set, and the engine's time has moved with it.
    fn clock_stepped(&mut self, _by: Millis) {}

    /// A virtual clock has stopped until it is next advanced.
    fn paused(&mut self, _engine: &Engine) {}

    /// Absent if the jobs and the nodes are ttcc's own.
    fn other_system(&self) -> Option<&dyn OtherSystem> {
        None
    }
}

/// What an executor has seen of a job's running attempt.
pub struct JobReport {
    pub used: ResourceUsage,
    pub activity: Activity,
}

/// What an executor knows of a node, and the engine does not.
#[derive(Default)]
pub struct NodeReport {
    /// What to give as the reason if the node is down.
    pub absence: Option<&'static str>,
    /// The kinds of lease that the node holds its jobs to.
    pub enforces: Vec<String>,
    /// The NUMA nodes whose memory belongs to its pool.
    pub far_numa_nodes: Vec<u32>,
    pub withheld: Vec<WithheldCard>,
    /// Why it may have cards that are not listed.
    pub gpu_fault: Option<String>,
    pub host: Option<Host>,
    pub load: Option<HostLoad>,
}

/// A card that is not leased out.
#[derive(Clone, PartialEq)]
pub struct WithheldCard {
    pub index: u16,
    /// It follows the card's name, as in "is missing".
    pub reason: String,
    /// Whether the card is sound, and something outside ttcc is using it.
    pub is_foreign: bool,
}
