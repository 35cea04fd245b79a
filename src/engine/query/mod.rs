//! Questions that can be asked of the engine. None of them changes it.

mod find;
mod forecast;
mod partition;
mod remedies;
mod shares;
mod totals;
mod wait_reason;

pub use find::{find, find_own};
pub use forecast::{Forecast, Start, forecast};
pub use partition::partition_of;
pub use remedies::{JobChange, Remedy, remedies};
pub use shares::{BudgetStatus, Share, shares, standing_of};
pub use totals::job_counts;
pub use wait_reason::{WaitReason, blocking_resource, guaranteed_start, wait_reason};
