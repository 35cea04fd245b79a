//! The parts of the scheduler's state, and the changes that must touch several of them at once.
//!
//! The state runs ahead of the nodes. A job that has been told to move or yield is already off its
//! old leases here, while the engine still counts them as held.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::assignments::{Assignment, Assignments, Preemptible, Progress};
use super::calendar::Calendar;
use super::capacity::CapacityIndex;
use super::cluster::{Cluster, PoolId};
use super::expected_end::ExpectedEnd;
use super::free::FreeResources;
use super::job_info::JobInfo;
use super::no_fit::NoFitCache;
use super::pool_policy::PoolPolicy;
use super::queue::{Queue, Queued};
use super::shape::{Shape, ShapeKey};
use super::shape_table::{FamilyId, ShapeId, ShapeTable};
use super::tenants::{Tenant, TenantId, Tenants};
use super::usage::{Usage, UsageLedger};
use super::worth;
use crate::model::{
    AdvanceReservation, Allocation, GpuShare, Job, JobId, Lease, Memory, Name, NodeId, NodeSpec,
    Settings, SlowdownFactor, Time,
};

/// Works out what a request comes to on a cluster.
type Matcher = fn(ShapeKey, &Cluster, &Settings) -> Shape;

/// When a running job will end, and what a policy may do to it until then.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub end: ExpectedEnd,
    pub movable_from: Option<Time>,
    pub preemptible: Option<Preemptible>,
    /// It has not been told to stop.
    pub undisturbed: bool,
}

#[derive(Clone)]
pub struct SchedState {
    settings: Arc<Settings>,
    cluster: Cluster,
    shapes: ShapeTable,
    /// The one record of what each job holds. `capacity` and `tenants` are derived from it, and only
    /// [`Self::assign`] and [`Self::unassign`] change the three.
    assignments: Assignments,
    capacity: CapacityIndex,
    tenants: Tenants,
    usage: UsageLedger,
    /// Cards that are kept from jobs, as if leased to one that never ends.
    withheld: BTreeMap<NodeId, Lease>,
    calendar: Calendar,
    pub(in crate::sched) queue: Queue,
    pub(in crate::sched) no_fit: NoFitCache,
}

/// Reads.
impl SchedState {
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn assignments(&self) -> &Assignments {
        &self.assignments
    }

    pub fn capacity(&self) -> &CapacityIndex {
        &self.capacity
    }

    pub fn free(&self) -> &FreeResources {
        self.capacity.free()
    }

    pub fn tenants(&self) -> &Tenants {
        &self.tenants
    }

    pub fn usage(&self) -> &UsageLedger {
        &self.usage
    }

    pub fn withheld(&self) -> &BTreeMap<NodeId, Lease> {
        &self.withheld
    }

    /// What is kept from jobs of the node's cards.
    pub fn withheld_on(&self, node: NodeId) -> &[GpuShare] {
        self.withheld.get(&node).map_or(&[], |lease| &lease.gpus)
    }

    /// Those that have not ended, by their start.
    pub fn advance_reservations(&self) -> &[AdvanceReservation] {
        self.calendar.all()
    }

    pub fn family_of(&self, shape: ShapeId) -> FamilyId {
        self.shapes.family_of(shape)
    }

    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    pub fn shape(&self, job: &JobInfo) -> &Shape {
        self.shapes.get(job.shape)
    }

    pub fn shape_by_id(&self, shape: ShapeId) -> &Shape {
        self.shapes.get(shape)
    }

    /// How much longer the job takes on `leases` than at full speed.
    #[inline]
    pub fn slowdown_on(&self, job: &JobInfo, leases: &[Lease]) -> SlowdownFactor {
        job.slowdown_on(self.shape(job), leases)
    }

    /// How many more times the job may start, if it is in the queue.
    pub fn queued_count(&self, job: JobId) -> Option<u64> {
        self.queue.get(job).map(|queued| queued.count)
    }

    /// The account that the job names, for which an advance reservation may be kept.
    pub fn account_of(&self, job: &JobInfo) -> Option<&Name> {
        job.named_account.map(|account| self.tenants.name(account))
    }

    /// Whether the account that the job counts against owns the node.
    pub fn is_at_home(&self, job: &JobInfo, node: NodeId) -> bool {
        let owner = self.cluster.node(node).spec.owner.as_ref();
        owner.is_some() && owner == job.tenancy.account.map(|account| self.tenants.name(account))
    }

    /// The nodes that the account owns.
    pub fn nodes_of(&self, account: TenantId) -> &[NodeId] {
        self.cluster.owned_by(self.tenants.name(account))
    }

    /// Whether the job's account has an advance reservation. If so, it may start where other jobs of
    /// its shape may not.
    pub fn has_advance_reservation(&self, job: &JobInfo) -> bool {
        self.account_of(job).is_some_and(|account| self.calendar.accounts().contains(account))
    }

    pub fn pool_free(&self, pool: PoolId) -> Memory {
        self.cluster.pool(pool).size - self.free().pool_in_use(pool)
    }

    /// What is free in the node's pool, if it has one.
    pub fn pool_free_on(&self, node: NodeId) -> Memory {
        self.cluster.node(node).pool.map_or(Memory::ZERO, |pool| self.pool_free(pool))
    }
}

/// Changes.
impl SchedState {
    pub(in crate::sched) fn new(settings: Arc<Settings>) -> Self {
        Self {
            cluster: Cluster::new(&settings.pools),
            shapes: ShapeTable::default(),
            assignments: Assignments::default(),
            capacity: CapacityIndex::default(),
            tenants: Tenants::new(settings.classes.len()),
            withheld: BTreeMap::new(),
            calendar: Calendar::default(),
            queue: Queue::default(),
            usage: UsageLedger::new(settings.fair_share_half_life),
            no_fit: NoFitCache::default(),
            settings,
        }
    }

    pub(in crate::sched) fn define_node(
        &mut self,
        spec: NodeSpec,
        retired: bool,
        matcher: Matcher,
    ) -> NodeId {
        let known = self.cluster.find(&spec.name);
        let assigned: Vec<Lease> = known
            .iter()
            .flat_map(|&node| self.assignments.on(node).filter_map(move |each| each.lease_on(node)))
            .cloned()
            .collect();
        self.capacity.give(&self.cluster, &assigned);
        let node = self.cluster.define(spec, retired);
        self.withheld.remove(&node);
        self.capacity.reset(&self.cluster, node);
        self.capacity.take(&self.cluster, &assigned);
        self.shapes.rematch(|key| matcher(key, &self.cluster, &self.settings));
        self.no_fit.clear();
        node
    }

    pub(in crate::sched) fn set_open(&mut self, node: NodeId, open: bool) {
        self.cluster.set_open(node, open);
        self.capacity.reindex(&self.cluster, node);
        self.no_fit.clear();
    }

    pub(in crate::sched) fn withhold(&mut self, node: NodeId, cards: &[u16]) -> bool {
        let before = self.withheld.remove(&node);
        self.capacity.give(&self.cluster, before.as_slice());

        let free = &self.free().node(node).cards;
        let gpus: Vec<_> = (0..)
            .zip(&self.cluster.node(node).spec.gpus)
            .zip(free)
            .filter(|((card, _), free)| cards.contains(card) && **free > 0)
            .map(|((card, gpu), &free)| GpuShare {
                card,
                thousandths: free,
                kind: gpu.kind.clone(),
            })
            .collect();
        let after = (!gpus.is_empty()).then(|| Lease { gpus, ..Lease::empty(node) });
        self.capacity.take(&self.cluster, after.as_slice());

        let changed = before != after;
        if changed {
            self.no_fit.clear();
        }
        if let Some(lease) = after {
            self.withheld.insert(node, lease);
        }
        changed
    }

    pub(in crate::sched) fn set_advance_reservations<'a>(
        &mut self,
        reservations: Vec<AdvanceReservation>,
        jobs: impl Iterator<Item = &'a JobInfo>,
    ) {
        let old = std::mem::replace(&mut self.calendar, Calendar::new(reservations));
        self.no_fit.clear();
        if old.accounts() == self.calendar.accounts() {
            return;
        }
        self.queue.with_advance_reservation = jobs
            .filter(|job| self.queue.get(job.id).is_some() && self.has_advance_reservation(job))
            .map(|job| (job.arrival(), *job))
            .collect();
    }

    pub(in crate::sched) fn register(
        &mut self,
        job: &Job,
        pool_policy: PoolPolicy,
        matcher: Matcher,
    ) -> JobInfo {
        let settings = &*self.settings;
        let key = ShapeKey {
            request: job.spec.request.clone(),
            barred_by: settings.rules_against(&job.spec),
        };
        let shape = self.shapes.acquire(key, |key| matcher(key, &self.cluster, settings));
        // The id may have been another shape's until now.
        self.no_fit.clear_shape(shape);
        let tenancy = self.tenants.tenancy(&job.spec, settings);
        let named = job.spec.account.clone();
        let named = named.map(|name| self.tenants.id(Tenant::Account(name), settings));
        self.tenants.job_registered(tenancy.user);
        JobInfo::new(
            job,
            shape,
            self.shapes.get(shape).top_speed,
            tenancy,
            named,
            pool_policy,
            settings,
        )
    }

    pub(in crate::sched) fn unregister(&mut self, job: &JobInfo) {
        self.shapes.release(job.shape);
        self.tenants.job_unregistered(job.tenancy.user);
    }

    pub(in crate::sched) fn restore_usage(&mut self, tenant: Tenant, usage: Usage) {
        let id = self.tenants.id(tenant, &self.settings);
        self.usage.restore(id, usage);
    }

    pub(in crate::sched) fn start_charging(
        &mut self,
        job: &JobInfo,
        leases: &[Lease],
        started: Time,
    ) {
        let worth = worth::of_leases(&self.cluster, &self.settings, leases);
        let fraction = worth * job.usage_factor(&self.settings) / worth::of_cluster(&self.cluster);
        self.usage.start_charging(job, fraction, started);
    }

    /// The attempt `ran` on these leases, and the engine has learnt of its end `now`.
    pub(in crate::sched) fn stop_charging(
        &mut self,
        job: &JobInfo,
        leases: &[Lease],
        ran: Range<Time>,
        now: Time,
    ) {
        self.usage.stop_charging(job, now);
        let weighted_gpus = worth::weighted_gpus(&self.settings, job, leases);
        if weighted_gpus > 0.0 {
            for tenant in job.tenancy.with_quotas() {
                let period = self.tenants.quota(tenant).budget.period;
                self.usage.spend(tenant, period, weighted_gpus, ran.clone());
            }
        }
    }

    pub(in crate::sched) fn enqueue(&mut self, job: &JobInfo, queued: Queued) {
        self.queue.insert(job.id, queued);
        if self.has_advance_reservation(job) {
            self.queue.with_advance_reservation.insert(job.arrival(), *job);
        }
    }

    pub(in crate::sched) fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(job.id);
        self.queue.with_advance_reservation.remove(&job.arrival());
    }

    /// An assignment that may not be moved, preempted or rebalanced, until [`Self::set_outlook`] says so.
    pub(in crate::sched) fn new_assignment(
        &self,
        job: JobInfo,
        allocation: Allocation,
        since: Time,
        end: ExpectedEnd,
    ) -> Box<Assignment> {
        Box::new(Assignment {
            satisfaction: self.shape(&job).satisfaction(&self.cluster, &allocation),
            progress: Progress { done: job.work_done, as_of: since },
            info: job,
            allocation,
            since,
            serial: 0,
            end,
            movable_from: None,
            rebalanceable: false,
            preemptible: None,
        })
    }

    /// The caller has checked that the leases are free.
    pub(in crate::sched) fn assign(&mut self, assignment: Box<Assignment>) {
        self.capacity.take(&self.cluster, &assignment.allocation);
        let shape = self.shapes.get(assignment.info.shape);
        self.tenants.add_assignment(
            &assignment.info,
            shape,
            &assignment.allocation,
            &self.settings,
        );
        self.assignments.insert(assignment);
    }

    pub(in crate::sched) fn unassign(&mut self, job: JobId) -> Option<Box<Assignment>> {
        let assignment = self.assignments.remove(job)?;
        self.capacity.give(&self.cluster, &assignment.allocation);
        let shape = self.shapes.get(assignment.info.shape);
        self.tenants.remove_assignment(
            &assignment.info,
            shape,
            &assignment.allocation,
            &self.settings,
        );
        self.no_fit.clear();
        Some(assignment)
    }

    pub(in crate::sched) fn set_outlook(&mut self, job: JobId, outlook: Outlook) {
        let Outlook { end, movable_from, preemptible, undisturbed } = outlook;
        let Some(assignment) = self.assignments.get(job) else { return };
        let could_gain = assignment.satisfaction < self.shape(&assignment.info).best_satisfaction();
        let movable_from = movable_from.filter(|_| could_gain);
        let is_pooled = assignment.allocation.iter().any(|lease| lease.pool_memory > Memory::ZERO);
        let rebalanceable = undisturbed && is_pooled;
        let unchanged = assignment.end == end
            && assignment.movable_from == movable_from
            && assignment.preemptible == preemptible
            && assignment.rebalanceable == rebalanceable;
        if unchanged {
            return;
        }
        // The indexes rest on these fields, so the assignment is taken out while they change.
        if let Some(mut assignment) = self.assignments.remove(job) {
            assignment.end = end;
            assignment.movable_from = movable_from;
            assignment.preemptible = preemptible;
            assignment.rebalanceable = rebalanceable;
            self.assignments.insert(assignment);
        }
    }

    pub(in crate::sched) fn set_progress(&mut self, job: JobId, progress: Progress) {
        self.assignments.set_progress(job, progress);
    }

    /// The policy has no more use for the node's free local memory, until something ends there.
    pub(in crate::sched) fn skip_rebalancing(&mut self, node: NodeId) {
        self.assignments.skip_rebalancing(node);
    }
}
