//! The engine's state, in types that each own one part of it and know nothing of the others.

mod arrays;
mod counters;
mod dependencies;
mod jobs;
mod leases;
mod namesakes;
mod nodes;
mod timers;

pub use arrays::{ArrayIndex, TaskStage};
pub use counters::Counters;
pub use dependencies::{Awaited, DependencyIndex, Edge};
pub use jobs::{JobRecord, JobTable};
pub use leases::ActiveLeases;
pub use namesakes::Namesakes;
pub use nodes::NodeTable;
pub use timers::Timers;
