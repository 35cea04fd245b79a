//! The words for the engine's reasons. Every sentence that tells a user why is made here.

mod findings;
mod infeasible;
mod job;
mod order;
mod outlook;
mod phrases;
mod refusal;
mod waiting;
mod warnings;

pub use findings::findings;
pub use job::{Audience, end_reason, idle_gpus, preemption, status_note, trade};
pub use order::{jobs_ahead, standing};
pub use outlook::{advice, outlook};
pub use refusal::{refusal, restore_error};
pub use waiting::{slurm_reason, wait_cause};
pub use warnings::{budget_warning, runs_into_maintenance};
