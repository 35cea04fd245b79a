//! Deciding what runs where.
//!
//! The [`SchedState`] is the cluster as the scheduler sees it. In a pass, a [`Policy`] works on a
//! [`PassTxn`] of the board, which refuses any step that would overdraw a resource, and the draft
//! becomes a [`Plan`] for the engine to carry out.

mod advance;
mod assignments;
mod backfill;
mod blocking;
mod candidate;
mod capacity;
mod cards;
mod cluster;
mod deficit;
mod footprint;
mod free;
mod infeasible;
mod job_info;
mod no_fit;
mod place;
mod policy;
mod pool_policy;
mod score;
mod shape;
mod state;
mod tenants;
mod txn;
mod waste;

pub use assignments::ExpectedEnd;
pub use blocking::BlockingResource;
pub use capacity::Amounts;
pub use cluster::Cluster;
pub use deficit::{NodeDeficit, Resource};
pub use free::FreeResources;
pub use job_info::JobInfo;
pub use policy::{Policy, PolicyKind};
pub use state::SchedState;
pub use tenants::{Tenant, Usage};
pub use txn::{Decision, PlannedTrade};
