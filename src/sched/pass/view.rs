//! All that a policy may read.

use crate::model::{JobId, Lease, Memory, Millis, NodeId, Settings, SlowdownFactor, Time};
use crate::sched::place::fits_now;
use crate::sched::reserve::{BackfillReservation, ReservationTerms, advance};
use crate::sched::state::{
    Amounts, Assignment, Assignments, CapacityIndex, Cluster, ExpectedEnd, FamilyId, JobInfo,
    PoolPolicy, Precedence, SchedState, Shape, ShapeId, Standings, Tenancy, Tenant, TenantId,
    Tenants,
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

    /// The cards that are missing, faulty or in use outside ttcc.
    pub fn withheld(self) -> impl Iterator<Item = &'a Lease> {
        self.state.withheld().values()
    }

    /// What each user, account and class holds.
    pub fn tenants(self) -> &'a Tenants {
        self.state.tenants()
    }

    /// The standings of those who have a job running, and of those who are `waiting`.
    pub fn standings(self, now: Time, waiting: impl Iterator<Item = Tenancy>) -> Standings {
        Standings::new(self.state, now, waiting)
    }

    /// How many more times the job may start, if it is in the queue.
    pub fn queued_count(self, job: JobId) -> Option<u64> {
        self.state.queued_count(job)
    }

    pub fn shape_by_id(self, shape: ShapeId) -> &'a Shape {
        self.state.shape_by_id(shape)
    }

    /// What the job asks for, and what that comes to on each class of node.
    pub fn shape(self, job: &JobInfo) -> &'a Shape {
        self.state.shape(job)
    }

    /// How much longer the job takes on `leases` than at full speed.
    pub fn slowdown_on(self, job: &JobInfo, leases: &[Lease]) -> SlowdownFactor {
        self.state.slowdown_on(job, leases)
    }

    /// How much work the job has done by `now`, at full speed.
    pub fn work_done(self, holder: &Assignment, now: Time) -> Millis {
        let elapsed = (now - holder.progress.as_of).max(Millis::ZERO);
        holder.progress.done + self.slowdown_on(&holder.info, &holder.allocation).undo(elapsed)
    }

    /// The account that owns the node, if there is one and it has ever had a job.
    pub fn owner_of(self, node: NodeId) -> Option<TenantId> {
        let owner = self.cluster().node(node).spec.owner.clone()?;
        self.tenants().find(&Tenant::Account(owner))
    }

    /// The nodes that the account owns, in order.
    pub fn nodes_of(self, account: TenantId) -> &'a [NodeId] {
        self.state.nodes_of(account)
    }

    /// Whether the job's account owns the node.
    pub fn is_at_home(self, job: &JobInfo, node: NodeId) -> bool {
        self.state.is_at_home(job, node)
    }

    /// Whether a running job must give up its lease on the node for a waiting one.
    pub fn precedence(self, holder: &Assignment, node: NodeId, job: &JobInfo) -> Precedence {
        Precedence::between(self.state, holder, node, job)
    }

    /// The same by the two jobs' own rights, whatever the terms on which the first one runs.
    pub fn precedence_by_right(self, holder: &JobInfo, node: NodeId, job: &JobInfo) -> Precedence {
        Precedence::by_right(self.state, holder, node, job)
    }

    /// Whether any account has an advance reservation, so that its jobs may start where others of
    /// their shape may not.
    pub fn has_advance_reservations(self) -> bool {
        !self.state.calendar().accounts().is_empty()
    }

    /// Whether the jobs that name this account have an advance reservation.
    pub fn has_advance_reservation(self, account: TenantId) -> bool {
        self.state.calendar().accounts().contains(self.state.tenants().name(account))
    }

    /// What will be free on the node when the reserved job is to start.
    pub fn free_at_start_of(self, reserved: &BackfillReservation, node: NodeId) -> Amounts {
        reserved.free_at_start(self.state, node)
    }

    /// Whether the reserved job still fits at its time.
    pub fn keeps(self, reserved: &BackfillReservation) -> bool {
        reserved.holds_beside(self.state, &[])
    }

    /// The end of the advance reservation that would keep the job off the node at `start`, if there is one.
    pub fn reserved_until(self, job: &JobInfo, node: NodeId, start: Time) -> Option<Time> {
        advance::barring(self.state, job, node, start, &[]).map(|reservation| reservation.until)
    }

    pub fn family_of(self, shape: ShapeId) -> FamilyId {
        self.state.family_of(shape)
    }

    /// Whether there is room for the job now, reservations aside.
    pub fn fits_now(self, job: &JobInfo) -> bool {
        fits_now(self.state, self.shape(job), job.pool_policy)
    }

    /// The reservation that the job would get if no other came first.
    pub fn earliest_reservation(
        self,
        job: &JobInfo,
        now: Time,
        terms: ReservationTerms,
    ) -> Option<BackfillReservation> {
        BackfillReservation::earliest(self.state, job, now, terms)
    }

    /// Whether `new`'s job, if it started at its time, would delay the job of `held`.
    pub fn clashes(self, new: &BackfillReservation, held: &BackfillReservation) -> bool {
        new.would_delay(self.state, held)
    }

    /// When the job would fit in local memory if no other came first, if that is known.
    pub fn earliest_local_start(self, job: &JobInfo, now: Time) -> Option<Time> {
        let local = JobInfo { pool_policy: PoolPolicy::NEVER, ..*job };
        self.earliest_reservation(&local, now, ReservationTerms::PLAIN)?.start()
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
