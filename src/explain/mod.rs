//! The words for the engine's reasons. Every sentence that tells a user why is made here.

mod findings;
mod infeasible;
mod job;
mod maintenance;
mod order;
mod outlook;
mod phrases;
mod refusal;
mod waiting;

pub use findings::findings;
pub use job::{end_reason, status_note, trade};
pub use maintenance::runs_into_maintenance;
pub use order::{jobs_ahead, standing};
pub use outlook::{advice, outlook};
pub use refusal::{refusal, restore_error};
pub use waiting::{slurm_reason, wait_cause};
