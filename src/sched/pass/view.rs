//! All that a policy may read.

use crate::model::{Lease, Memory, Name, NodeId, Settings, Time};
use crate::sched::place::fits_now;
use crate::sched::reserve::BackfillReservation;
use crate::sched::state::{
    Assignments, CapacityIndex, Cluster, ExpectedEnd, JobInfo, PoolPolicy, SchedState, Shape,
    Tenant, TenantId, Tenants,
};

/// The planned state of the cluster, with the steps of the current pass so far in it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    state: &'a SchedState,
}

impl<'a> View<'a> {
    pub(in crate::sched) fn of(state: &'a SchedState) -> Self {
        Self { state }
    }

    pub fn settings(self) -> &'a Settings {
        self.state.settings()
    }

    /// The hardware.
    pub fn cluster(self) -> &'a Cluster {
        self.state.cluster()
    }

    /// What is free.
    pub fn capacity(self) -> &'a CapacityIndex {
        self.state.capacity()
    }

    /// What is free in the node's pool, if it has one.
    pub fn pool_free_on(self, node: NodeId) -> Memory {
        self.state.pool_free_on(node)
    }

    /// What each job holds.
    pub fn assignments(self) -> &'a Assignments {
        self.state.assignments()
    }

    /// The cards that something outside ttcc is using.
    pub fn withheld(self) -> impl Iterator<Item = &'a Lease> {
        self.state.withheld().values()
    }

    /// What each user, account and class holds.
    pub fn tenants(self) -> &'a Tenants {
        self.state.tenants()
    }

    /// The tenant's part of everyone's recent usage, from 0 to 1.
    pub fn share_of_usage(self, tenant: TenantId, now: Time) -> f64 {
        let usage = self.state.usage();
        let users = self.tenants().iter().filter(|(tenant, _)| matches!(tenant, Tenant::User(_)));
        let total: f64 = users.map(|(_, user)| usage.cluster_hours(user, now)).sum();
        usage.cluster_hours(tenant, now) / total.max(f64::EPSILON)
    }

    /// What the job asks for, and what that comes to on each class of node.
    pub fn shape(self, job: &JobInfo) -> &'a Shape {
        self.state.shape(job)
    }

    pub fn account_of(self, job: &JobInfo) -> Option<&'a Name> {
        self.state.account_of(job)
    }

    /// Whether any account has an advance reservation. The transaction keeps other jobs off those.
    pub fn has_advance_reservations(self) -> bool {
        !self.state.advance_reservations().is_empty()
    }

    /// Whether the job's account has one, so that it may start where others of its shape may not.
    pub fn has_advance_reservation(self, job: &JobInfo) -> bool {
        self.state.has_advance_reservation(job)
    }

    /// Whether there is room for the job now, reservations aside.
    pub fn fits_now(self, job: &JobInfo) -> bool {
        fits_now(self.state, self.shape(job), job.pool_policy)
    }

    /// The reservation that the job would get if no other came first.
    pub fn earliest_reservation(self, job: &JobInfo, now: Time) -> Option<BackfillReservation> {
        BackfillReservation::earliest(self.state, job, now)
    }

    /// When the job would fit in local memory if no other came first, if that is known.
    pub fn earliest_local_start(self, job: &JobInfo, now: Time) -> Option<Time> {
        self.earliest_reservation(&JobInfo { pool_policy: PoolPolicy::NEVER, ..*job }, now)?.start()
    }

    /// Whether `leases`, held until `end`, would delay the reserved job.
    pub fn delays(
        self,
        reserved: &BackfillReservation,
        leases: &[Lease],
        end: ExpectedEnd,
    ) -> bool {
        !reserved.allows(self.state, leases, end)
    }

    /// A count that rises by one at every release, and at any other change that could make room.
    pub fn generation(self) -> u64 {
        self.state.no_fit.generation()
    }
}
