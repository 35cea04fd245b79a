//! The cluster as the scheduler sees it: who waits, who holds what, and what is free.
//!
//! The board runs ahead of the nodes. A job that has been told to move or yield is already off its
//! old leases here, while the engine still counts them as held.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::advance::{AdvanceReservations, start_on_advance_reservations};
use super::assignments::{Assignment, Assignments, ExpectedEnd};
use super::backfill::BackfillReservation;
use super::capacity::{Amounts, CapacityIndex};
use super::cluster::{Cluster, PoolId};
use super::free::{EmptyCluster, FreeResources, WHOLE_CARD};
use super::infeasible;
use super::job_info::{JobInfo, Queued};
use super::no_fit::NoFitCache;
use super::place::{NodeScorer, fits};
use super::policy::{Policy, PolicyKind};
use super::pool_policy::PoolPolicy;
use super::shape::{Shape, ShapeId, Shapes};
use super::tenants::{Tenant, TenantId, Tenants, Usage};
use super::txn::{PassTxn, Plan};
use crate::model::{
    Allocation, GpuShare, Job, JobId, JobMap, Lease, Memory, Millis, NodeId, NodeSpec, Rank,
    Request, Settings, Time,
};

#[derive(Clone)]
pub struct SchedState {
    pub(super) settings: Arc<Settings>,
    pub(super) cluster: Cluster,
    pub(super) shapes: Shapes,
    pub(super) capacity: CapacityIndex,
    pub(super) assignments: Assignments,
    pub(super) tenants: Tenants,
    pub(super) queued: JobMap<Queued>,
    pub(super) no_fit: NoFitCache,
    pub(super) advance_reservations: AdvanceReservations,
    /// The sum over the nodes that are not retired.
    pub(super) size: Amounts,
    pub(super) held_by_class: Vec<Amounts>,
    pub(super) has_owners: bool,
    /// Cards that are kept from jobs, as if leased to one that never ends.
    pub(super) withheld: BTreeMap<NodeId, Lease>,
    /// How many jobs have been started.
    pub(super) starts: u64,
    /// For policies that are only an order of jobs.
    pub(super) scorer: NodeScorer,
    /// What each new entry starts with.
    pool_policy: PoolPolicy,
}

impl SchedState {
    pub fn new(settings: Arc<Settings>, policy: PolicyKind) -> Self {
        let (scorer, pool_policy) = policy.placing(settings.placement);
        Self {
            scorer,
            pool_policy,
            cluster: Cluster::new(&settings.pools),
            shapes: Shapes::default(),
            capacity: CapacityIndex::default(),
            assignments: Assignments::default(),
            tenants: Tenants::new(settings.fair_share_half_life),
            queued: JobMap::default(),
            no_fit: NoFitCache::default(),
            advance_reservations: AdvanceReservations::default(),
            size: Amounts::default(),
            held_by_class: vec![Amounts::default(); settings.classes.len()],
            has_owners: false,
            withheld: BTreeMap::new(),
            starts: 0,
            settings,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn free_resources(&self) -> &FreeResources {
        self.capacity.free_resources()
    }

    pub fn assignment(&self, job: JobId) -> Option<&Assignment> {
        self.assignments.get(job)
    }

    pub fn assignments_on(&self, node: NodeId) -> impl Iterator<Item = &Assignment> {
        self.assignments.on(node)
    }

    /// Adds or redefines a node, closed. Nothing may hold a lease on it.
    pub fn define_node(&mut self, spec: NodeSpec, retired: bool) -> NodeId {
        let counted = |cluster: &Cluster, node: NodeId| {
            let class = cluster.class_of(node);
            let all = Amounts { cores: class.cores, memory: class.memory, gpus: class.gpus() };
            all.times(u32::from(!cluster.node(node).retired))
        };
        if let Some(old) = self.cluster.find(&spec.name) {
            self.size = self.size - counted(&self.cluster, old);
        }
        self.has_owners |= spec.owner.is_some();
        let node = self.cluster.define(spec, retired);
        self.size = self.size + counted(&self.cluster, node);
        self.withheld.remove(&node);
        self.capacity.reset(&self.cluster, node);
        self.shapes.rematch(&self.cluster, &self.settings);
        self.no_fit.forget();
        node
    }

    pub fn set_open(&mut self, node: NodeId, open: bool) {
        self.cluster.set_open(node, open);
        self.capacity.reindex(&self.cluster, node);
        self.no_fit.forget();
    }

    /// Keeps those of `cards` that are idle from jobs, and frees any others that were being kept.
    /// Returns whether that changes anything.
    pub fn withhold(&mut self, node: NodeId, cards: &[u16]) -> bool {
        let before = self.withheld.remove(&node);
        self.capacity.give(&self.cluster, before.as_slice());
        let (spec, free) = (&self.cluster.node(node).spec, &self.free_resources().node(node).cards);
        let idle = (0..)
            .zip(&spec.gpus)
            .zip(free)
            .filter(|&((card, _), &free)| free == WHOLE_CARD && cards.contains(&card));
        let gpus: Vec<_> = idle
            .map(|((card, gpu), _)| GpuShare {
                card,
                thousandths: WHOLE_CARD,
                kind: gpu.kind.clone(),
            })
            .collect();
        let after = (!gpus.is_empty()).then(|| Lease { gpus, ..Lease::empty(node) });
        self.capacity.take(&self.cluster, after.as_slice());
        let changed = before != after;
        self.withheld.extend(after.map(|lease| (node, lease)));
        if changed {
            self.no_fit.forget();
        }
        changed
    }

    pub fn withheld(&self, node: NodeId) -> &[GpuShare] {
        self.withheld.get(&node).map_or(&[], |lease| &lease.gpus)
    }

    /// Describes a job to the scheduler. Every entry made is given back through [`Self::unregister`].
    pub fn register(&mut self, job: &Job) -> JobInfo {
        let (spec, settings) = (&job.spec, &*self.settings);
        let shape = self.shapes.acquire(&spec.request, &self.cluster, settings);
        self.no_fit.forget_shape(shape);
        let account = spec.account.clone().map(Tenant::Account);
        let mut info = JobInfo {
            id: job.id,
            shape,
            user: self.tenants.id(Tenant::User(spec.user.clone()), settings),
            account: account.map(|account| self.tenants.id(account, settings)),
            qos: settings.class_or_default(spec.qos.as_ref()),
            submitted: job.submitted,
            eligible: job.submitted,
            estimate: None,
            length: Millis::ZERO,
            deadline: job.submitted,
            curve: spec.slowdown.as_ref().map(|curve| curve.scaled(settings.slowdown_scale)),
            shrinks_from: spec.request.min_cores.and(spec.request.cores).unwrap_or_default(),
            pool_policy: self.pool_policy,
        };
        *self.tenants.registered(info.user) += 1;
        self.update(&mut info, job);
        info
    }

    /// Drops the job's own copy of its request for the one that its shape has.
    pub fn share_request(&self, info: &JobInfo, job: &mut Job) {
        let shared = &self.shape(info).request;
        if !Arc::ptr_eq(shared, &job.spec.request) {
            Arc::make_mut(&mut job.spec).request = shared.clone();
        }
    }

    /// Brings the parts of an entry that change over a job's life up to date.
    pub fn update(&self, info: &mut JobInfo, job: &Job) {
        let assumed = self.settings.assumed_time;
        info.eligible = job.eligible.unwrap_or(job.submitted);
        info.estimate = job.estimate_left();
        info.length = info.estimate.unwrap_or(assumed);
        let asked = job.spec.limit.or(job.spec.estimate).unwrap_or(assumed);
        let earliest = info.eligible + asked.scaled(self.settings.class(info.qos).deadline_factor);
        info.deadline = job.spec.deadline.map_or(earliest, |deadline| deadline.max(earliest));
    }

    pub fn unregister(&mut self, info: &JobInfo) {
        self.shapes.release(info.shape);
        *self.tenants.registered(info.user) -= 1;
    }

    /// How many entries the job's user has.
    pub fn registered_by_user(&mut self, info: &JobInfo) -> u32 {
        *self.tenants.registered(info.user)
    }

    /// Why the job could not run even if every known node were up and idle.
    pub fn infeasible(&self, info: &JobInfo) -> Option<String> {
        let shape = self.shape(info);
        (!shape.possible).then(|| infeasible::explain(&self.cluster, shape, &self.settings))
    }

    pub(super) fn fits_now(&self, shape: ShapeId, pool_policy: PoolPolicy) -> bool {
        let shape = self.shapes.get(shape);
        let pooled = self.within_pools(shape.most_pooled(pool_policy));
        let roomy = self.capacity.nodes_with(shape.least(pooled));
        fits(&self.cluster, self.free_resources(), shape, pooled, roomy)
    }

    /// As much of `pooled` as some pool has free.
    pub(super) fn within_pools(&self, pooled: Memory) -> Memory {
        let mut most = Memory::ZERO;
        for pool in 0..self.cluster.pools().len() {
            if most >= pooled {
                break;
            }
            most = most.max(self.pool_free(PoolId(pool)));
        }
        most.min(pooled)
    }

    pub(super) fn pool_free(&self, pool: PoolId) -> Memory {
        self.cluster.pool(pool).size - self.free_resources().pool_in_use(pool)
    }

    pub(super) fn pool_free_on(&self, node: NodeId) -> Memory {
        self.cluster.node(node).pool.map_or(Memory::ZERO, |pool| self.pool_free(pool))
    }

    /// Whether it would fit if the nodes that take work were idle.
    pub fn fits_open_nodes(&self, info: &JobInfo) -> bool {
        let open = self.cluster.members().filter(|&node| self.cluster.node(node).open);
        let shape = self.shape(info);
        fits(
            &self.cluster,
            &EmptyCluster(&self.cluster),
            shape,
            shape.most_pooled(info.pool_policy),
            open,
        )
    }

    /// The limit of its user or account that keeps the job from starting.
    pub fn limit_reached(&self, info: &JobInfo) -> Option<String> {
        self.tenant_at_limit(info).map(|tenant| self.tenants.describe_limit(tenant))
    }

    pub(super) fn tenant_at_limit(&self, info: &JobInfo) -> Option<TenantId> {
        let gpus = self.request(info).total_gpus();
        info.tenants().find(|&tenant| !self.tenants.may_add(tenant, gpus))
    }

    /// Sets how many times the job may start: 0 or 1, or more for an array. Its entry must not change
    /// while it is queued.
    pub fn set_queued(
        &mut self,
        info: &JobInfo,
        count: u64,
        is_array: bool,
        policy: &mut dyn Policy,
    ) {
        if let Some(old) = self.queued.get_mut(info.id) {
            if count > 0 && old.count > 0 {
                old.count = count;
                return;
            }
            policy.dequeue(old.evicted.as_deref().unwrap_or(info));
            self.queued.remove(info.id);
            self.advance_reservations.waiting.remove(&info.arrival());
        }
        if count > 0 {
            self.queued.insert(info.id, Queued { count, is_array, evicted: None });
            policy.enqueue(info);
            if self.has_advance_reservation(info) {
                self.advance_reservations.waiting.insert(info.arrival(), *info);
            }
        }
    }

    /// How many more times the job may start. Zero only between a pass and its commit.
    pub fn queued_count(&self, job: JobId) -> Option<u64> {
        self.queued.get(job).map(|queued| queued.count)
    }

    /// Runs one pass. Tasks that leave their array take their ids from `next_id` on. `actual_free` is
    /// what attempts leave free at this moment.
    pub fn plan(
        &mut self,
        now: Time,
        next_id: JobId,
        actual_free: &FreeResources,
        policy: &mut dyn Policy,
    ) -> Plan {
        let mut txn = PassTxn::new(self, actual_free, now, next_id);
        match start_on_advance_reservations(&mut txn) {
            true => txn.wake_at(now),
            false => policy.plan(&mut txn),
        }
        txn.finish()
    }

    /// When the job would fit in local memory if no other came first, if that is known.
    pub(super) fn earliest_start(&self, info: &JobInfo, now: Time) -> Option<Time> {
        BackfillReservation::earliest(
            self,
            &JobInfo { pool_policy: PoolPolicy::NEVER, ..*info },
            now,
        )?
        .start()
    }

    /// What the nodes that are not retired have, and what jobs hold of it.
    pub fn size_and_use(&self) -> (Amounts, Amounts) {
        (self.size, self.held_by_class.iter().fold(Amounts::default(), |sum, &held| sum + held))
    }

    pub fn assignment_count(&self) -> usize {
        self.assignments.len()
    }

    /// Whether the two could want the same hardware.
    pub fn compete(&self, a: &JobInfo, b: &JobInfo) -> bool {
        self.shape(a).footprint.meets(self.shape(b).footprint)
    }

    pub fn all_usage(&self) -> impl Iterator<Item = (Tenant, Usage)> {
        self.tenants
            .ids()
            .map(|id| self.tenants.usage(id))
            .map(|(tenant, usage)| (tenant.clone(), usage))
    }

    /// A holder that cannot be moved.
    pub fn assignment_for(
        &self,
        info: JobInfo,
        allocation: Allocation,
        since: Time,
        end: ExpectedEnd,
    ) -> Box<Assignment> {
        let satisfaction = self.shape(&info).satisfaction(&self.cluster, &allocation);
        Box::new(Assignment {
            info,
            allocation,
            satisfaction,
            since,
            serial: 0,
            end,
            movable_from: None,
            rebalanceable: false,
        })
    }

    /// The caller has checked that the leases are free.
    pub fn assign(&mut self, assignment: Box<Assignment>) {
        self.capacity.take(&self.cluster, &assignment.allocation);
        let (size, class) =
            (Amounts::of(&assignment.allocation), usize::from(assignment.info.qos.0));
        assignment.info.tenants().for_each(|tenant| self.tenants.count_in(tenant, size));
        self.held_by_class[class] = self.held_by_class[class] + size;
        self.assignments.insert(assignment);
    }

    pub fn unassign(&mut self, job: JobId) -> Option<Box<Assignment>> {
        let assignment = self.assignments.remove(job)?;
        self.capacity.give(&self.cluster, &assignment.allocation);
        let (size, class) =
            (Amounts::of(&assignment.allocation), usize::from(assignment.info.qos.0));
        assignment.info.tenants().for_each(|tenant| self.tenants.count_out(tenant, size));
        self.held_by_class[class] = self.held_by_class[class] - size;
        self.no_fit.forget();
        Some(assignment)
    }

    /// Corrects when a holder will end, from when it may move, and whether it is running undisturbed.
    pub fn set_expected_end(
        &mut self,
        job: JobId,
        end: ExpectedEnd,
        movable_from: Option<Time>,
        rebalanceable: bool,
    ) {
        let Some(assignment) = self.assignments.get(job) else { return };
        let could_gain =
            || assignment.satisfaction < self.shape(&assignment.info).best_satisfaction();
        let movable_from = movable_from.filter(|_| could_gain());
        // Only a job on a pool needs the mark, and most others are then left as they are.
        let rebalanceable = rebalanceable
            && assignment.allocation.iter().any(|lease| lease.pool_memory > Memory::ZERO);
        if (assignment.end, assignment.movable_from, assignment.rebalanceable)
            != (end, movable_from, rebalanceable)
            && let Some(mut assignment) = self.assignments.remove(job)
        {
            (assignment.end, assignment.movable_from, assignment.rebalanceable) =
                (end, movable_from, rebalanceable);
            self.assignments.insert(assignment);
        }
    }

    /// The rank of the worst unit in the leases.
    pub fn worst_rank(&self, info: &JobInfo, leases: &[Lease]) -> Rank {
        match self.shape(info).ranks[..] {
            [only] => only,
            _ => self.shape(info).unit_ranks(&self.cluster, leases).max().unwrap_or(Rank::FIRST),
        }
    }

    /// The fraction of the cluster that the leases count for in fair share.
    pub fn weigh(&self, leases: &[Lease]) -> f64 {
        Amounts::of(leases).dominant_share(self.size)
    }

    /// From `now`, the job's user and account use the fraction `by` more of the cluster.
    pub fn charge(&mut self, info: &JobInfo, now: Time, by: f64) {
        info.tenants().for_each(|tenant| self.tenants.charge(tenant, now, by));
    }

    pub fn usage_of(&self, info: &JobInfo) -> impl Iterator<Item = (&Tenant, Usage)> + use<'_> {
        info.tenants().map(|tenant| self.tenants.usage(tenant))
    }

    pub fn restore_usage(&mut self, now: Time, tenant: Tenant, usage: Usage) {
        let id = self.tenants.id(tenant, &self.settings);
        self.tenants.restore(id, now, usage);
    }

    /// Rises by one at every release, and at any other change that could make room.
    pub(super) fn changes(&self) -> u64 {
        self.no_fit.epoch()
    }

    pub(super) fn shape(&self, info: &JobInfo) -> &Shape {
        self.shapes.get(info.shape)
    }

    pub(super) fn request(&self, info: &JobInfo) -> &Request {
        &self.shape(info).request
    }
}
