//! Questions that can be asked of the engine. None of them changes it.

mod find;
mod forecast;
mod order;
mod partition;
mod preemption;
mod remedies;
mod shares;
mod totals;
mod wait_reason;

pub use find::{find, find_own};
pub use forecast::{Forecast, Start, forecast};
pub use order::{JobAhead, QueuePositions, jobs_ahead, queue_positions, standing_of};
pub use partition::partition_of;
pub use preemption::{Ground, Preemption, preemption};
pub use remedies::{JobChange, Remedy, remedies};
pub use shares::{BudgetStatus, Share, shares};
pub use totals::job_counts;
pub use wait_reason::{WaitReason, blocking_resource, guaranteed_start, wait_reason};
