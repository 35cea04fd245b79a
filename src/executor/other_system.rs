//! What the controller asks of an executor whose jobs and nodes belong to another system.

use crate::engine::Engine;
use crate::model::Job;

/// Something that only the other system can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Submit,
    /// To cancel, hold, requeue, signal or update it.
    ChangeJob,
    /// To read its output, or run something in it.
    ReachJob,
    Reserve,
    /// To add, drain or remove one.
    ChangeNode,
    BackUp,
}

pub trait OtherSystem {
    /// As in "Slurm".
    fn name(&self) -> &'static str;

    /// What does it there, as in "`sbatch`".
    fn tool_for(&self, deed: Deed) -> &'static str;

    /// A sentence that the job's user should see in `ttctl why`.
    fn remark(&self, _job: &Job) -> Option<String> {
        None
    }

    /// Why the job waits, where the reason is one that the engine does not know.
    fn wait_reason(&self, job: &Job, engine: &Engine) -> Option<String>;
}
