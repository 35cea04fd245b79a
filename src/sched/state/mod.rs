//! The cluster as it is planned: who waits, who holds what, and what is free.

mod amounts;
mod assignments;
mod calendar;
mod capacity;
mod cards;
mod cluster;
mod expected_end;
mod footprint;
mod free;
mod job_info;
mod limits;
mod no_fit;
mod pool_policy;
mod precedence;
mod queue;
mod sched_state;
mod shape;
mod shape_table;
mod standings;
mod tenants;
mod usage;
pub mod worth;

use std::collections::BTreeMap;

pub use amounts::Amounts;
pub use assignments::{Assignment, Assignments, Preemptible, Progress};
pub use capacity::CapacityIndex;
pub use cards::CardSet;
pub use cluster::{Cluster, GpuGroup, GpuModel, NodeClass, PoolId};
pub use expected_end::{EndOrder, ExpectedEnd};
pub use footprint::Footprint;
pub use free::{CapacityView, EmptyCluster, FreeOnNode, FreeResources, WHOLE_CARD, pool_use};
pub use job_info::{Arrival, JobInfo, Preemption};
pub use limits::{LimitCheck, LimitReached};
pub use pool_policy::PoolPolicy;
pub use precedence::Precedence;
pub use queue::Queued;
pub use sched_state::{Outlook, SchedState};
pub use shape::{ClassDemand, RankedGroups, Shape, ShapeKey};
pub use shape_table::{FamilyId, ShapeId};
pub use standings::{Standing, Standings};
pub use tenants::{Tenancy, Tenant, TenantId, Tenants};
pub use usage::{Spending, Usage};

/// Takes one off a key's count, and forgets the key at zero.
fn count_down<Key: Ord>(counts: &mut BTreeMap<Key, u32>, key: Key) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => _ = counts.remove(&key),
    }
}
