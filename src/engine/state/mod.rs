//! The engine's state, in types that each own one part of it and know nothing of the others.

mod arrays;
mod counters;
mod dependencies;
mod jobs;
mod leases;
mod nodes;
mod timers;

pub use arrays::{ArrayIndex, TaskStage};
pub use counters::Counters;
pub use dependencies::DependencyIndex;
pub use jobs::{JobRecord, JobTable};
pub use leases::ActiveLeases;
pub use nodes::NodeTable;
pub use timers::Timers;
