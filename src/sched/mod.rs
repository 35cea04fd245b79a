//! Deciding what runs where.
//!
//! Each folder uses only those before it:
//!
//! 1. `state`: the cluster as it is planned, with who waits, who holds what, and what is free.
//! 2. `place`: which nodes and cards a job fits, and which of them are best.
//! 3. `reserve`: the starts that are protected, by backfill reservations and advance reservations.
//! 4. `diagnose`: what keeps a job from starting, as data.
//! 5. `pass`: what a policy may read, and the transaction through which it acts.
//! 6. `policy`: the policies.
//!
//! The engine holds one [`Scheduler`], which ties a state to a policy.

pub mod diagnose;
mod pass;
mod place;
mod policy;
mod reserve;
mod scheduler;
mod state;

pub use pass::{Decision, HoldOut, PlannedTrade, ReservedStart};
pub use policy::{Advantage, PolicyKind, Rivals};
pub use reserve::advance::{jobs_in_the_way, overbooked_node};
pub use scheduler::Scheduler;
pub use state::{
    Amounts, Cluster, ExpectedEnd, FreeResources, JobInfo, LimitCheck, LimitReached, Preemptible,
    SchedState, Spending, Standing, Standings, Tenancy, Tenant, TenantId, Usage, worth,
};
