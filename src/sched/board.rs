//! The cluster as the scheduler sees it: who waits, who holds what, and what is free.
//!
//! The board runs ahead of the nodes. A job that has been told to move or yield is already off its
//! old leases here, while the engine still counts them as held.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bookings::{Bookings, serve_bookers};
use super::books::{Books, Vacant, WHOLE_CARD};
use super::capacity::{Amounts, Capacity};
use super::cluster::{Cluster, PoolId};
use super::draft::{Draft, Plan};
use super::entry::{Entry, Queued};
use super::holders::{End, Holder, Holders};
use super::memo::Memo;
use super::place::{Packing, fits};
use super::policy::{Policy, PolicyKind};
use super::reservation::Reservation;
use super::shape::{Shape, ShapeId, Shapes};
use super::shortage;
use super::spill::Spill;
use super::tenants::{Tenant, TenantId, Tenants, Usage};
use crate::model::{
    Allocation, GpuShare, Job, JobId, JobMap, Lease, Memory, Millis, NodeId, NodeSpec, Rank,
    Request, Settings, Time,
};

#[derive(Clone)]
pub struct Board {
    pub(super) settings: Arc<Settings>,
    pub(super) cluster: Cluster,
    pub(super) shapes: Shapes,
    pub(super) capacity: Capacity,
    pub(super) holders: Holders,
    pub(super) tenants: Tenants,
    pub(super) queued: JobMap<Queued>,
    pub(super) memo: Memo,
    pub(super) bookings: Bookings,
    /// The sum over the nodes that are not retired.
    pub(super) size: Amounts,
    pub(super) held_by_class: Vec<Amounts>,
    pub(super) has_owners: bool,
    /// Cards that are kept from jobs, as if leased to one that never ends.
    pub(super) withheld: BTreeMap<NodeId, Lease>,
    /// How many jobs have been started.
    pub(super) starts: u64,
    /// For policies that are only an order of jobs.
    pub(super) packing: Packing,
    /// What each new entry starts with.
    spill: Spill,
}

impl Board {
    pub fn new(settings: Arc<Settings>, policy: PolicyKind) -> Self {
        let (packing, spill) = policy.placing(settings.placement);
        Self {
            packing,
            spill,
            cluster: Cluster::new(&settings.pools),
            shapes: Shapes::default(),
            capacity: Capacity::default(),
            holders: Holders::default(),
            tenants: Tenants::new(settings.fair_share_half_life),
            queued: JobMap::default(),
            memo: Memo::default(),
            bookings: Bookings::default(),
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

    pub fn books(&self) -> &Books {
        self.capacity.books()
    }

    pub fn holder(&self, job: JobId) -> Option<&Holder> {
        self.holders.get(job)
    }

    pub fn holders_on(&self, node: NodeId) -> impl Iterator<Item = &Holder> {
        self.holders.on(node)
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
        self.memo.forget();
        node
    }

    pub fn set_open(&mut self, node: NodeId, open: bool) {
        self.cluster.set_open(node, open);
        self.capacity.reindex(&self.cluster, node);
        self.memo.forget();
    }

    /// Keeps those of `cards` that are idle from jobs, and frees any others that were being kept.
    /// Returns whether that changes anything.
    pub fn withhold(&mut self, node: NodeId, cards: &[u16]) -> bool {
        let before = self.withheld.remove(&node);
        self.capacity.give(&self.cluster, before.as_slice());
        let (spec, free) = (&self.cluster.node(node).spec, &self.books().node(node).cards);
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
            self.memo.forget();
        }
        changed
    }

    pub fn withheld(&self, node: NodeId) -> &[GpuShare] {
        self.withheld.get(&node).map_or(&[], |lease| &lease.gpus)
    }

    /// Describes a job to the scheduler. Every entry made is given back through [`Self::dismiss`].
    pub fn enter(&mut self, job: &Job) -> Entry {
        let (spec, settings) = (&job.spec, &*self.settings);
        let shape = self.shapes.acquire(&spec.request, &self.cluster, settings);
        self.memo.forget_shape(shape);
        let account = spec.account.clone().map(Tenant::Account);
        let mut entry = Entry {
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
            spill: self.spill,
        };
        *self.tenants.entered(entry.user) += 1;
        self.update(&mut entry, job);
        entry
    }

    /// Drops the job's own copy of its request for the one that its shape has.
    pub fn share_request(&self, entry: &Entry, job: &mut Job) {
        let shared = &self.shape(entry).request;
        if !Arc::ptr_eq(shared, &job.spec.request) {
            Arc::make_mut(&mut job.spec).request = shared.clone();
        }
    }

    /// Brings the parts of an entry that change over a job's life up to date.
    pub fn update(&self, entry: &mut Entry, job: &Job) {
        let assumed = self.settings.assumed_time;
        entry.eligible = job.eligible.unwrap_or(job.submitted);
        entry.estimate = job.estimate_left();
        entry.length = entry.estimate.unwrap_or(assumed);
        let asked = job.spec.limit.or(job.spec.estimate).unwrap_or(assumed);
        let earliest =
            entry.eligible + asked.scaled(self.settings.class(entry.qos).deadline_factor);
        entry.deadline = job.spec.deadline.map_or(earliest, |deadline| deadline.max(earliest));
    }

    pub fn dismiss(&mut self, entry: &Entry) {
        self.shapes.release(entry.shape);
        *self.tenants.entered(entry.user) -= 1;
    }

    /// How many entries the job's user has.
    pub fn entries_of_user(&mut self, entry: &Entry) -> u32 {
        *self.tenants.entered(entry.user)
    }

    /// Why the job could not run even if every known node were up and idle.
    pub fn never_fits(&self, entry: &Entry) -> Option<String> {
        let shape = self.shape(entry);
        (!shape.possible).then(|| shortage::explain(&self.cluster, shape, &self.settings))
    }

    pub(super) fn fits_now(&self, shape: ShapeId, spill: Spill) -> bool {
        let shape = self.shapes.get(shape);
        let pooled = self.within_pools(shape.most_pooled(spill));
        let roomy = self.capacity.nodes_with(shape.least(pooled));
        fits(&self.cluster, self.books(), shape, pooled, roomy)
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
        self.cluster.pool(pool).size - self.books().pool_in_use(pool)
    }

    pub(super) fn pool_free_on(&self, node: NodeId) -> Memory {
        self.cluster.node(node).pool.map_or(Memory::ZERO, |pool| self.pool_free(pool))
    }

    /// Whether it would fit if the nodes that take work were idle.
    pub fn fits_open_nodes(&self, entry: &Entry) -> bool {
        let open = self.cluster.members().filter(|&node| self.cluster.node(node).open);
        let shape = self.shape(entry);
        fits(&self.cluster, &Vacant(&self.cluster), shape, shape.most_pooled(entry.spill), open)
    }

    /// The limit of its user or account that keeps the job from starting.
    pub fn limit_reached(&self, entry: &Entry) -> Option<String> {
        self.tenant_at_limit(entry).map(|tenant| self.tenants.describe_limit(tenant))
    }

    pub(super) fn tenant_at_limit(&self, entry: &Entry) -> Option<TenantId> {
        let gpus = self.request(entry).total_gpus();
        entry.tenants().find(|&tenant| !self.tenants.may_add(tenant, gpus))
    }

    /// Sets how many times the job may start: 0 or 1, or more for an array. Its entry must not change
    /// while it is queued.
    pub fn set_queued(
        &mut self,
        entry: &Entry,
        count: u64,
        is_array: bool,
        policy: &mut dyn Policy,
    ) {
        if let Some(old) = self.queued.get_mut(entry.id) {
            if count > 0 && old.count > 0 {
                old.count = count;
                return;
            }
            policy.dequeue(old.evicted.as_deref().unwrap_or(entry));
            self.queued.remove(entry.id);
            self.bookings.waiting.remove(&entry.arrival());
        }
        if count > 0 {
            self.queued.insert(entry.id, Queued { count, is_array, evicted: None });
            policy.enqueue(entry);
            if self.is_booker(entry) {
                self.bookings.waiting.insert(entry.arrival(), *entry);
            }
        }
    }

    /// How many more times the job may start. Zero only between a pass and its commit.
    pub fn queued_count(&self, job: JobId) -> Option<u64> {
        self.queued.get(job).map(|queued| queued.count)
    }

    /// Runs one pass. Tasks that leave their array take their ids from `next_id` on. `leased` is
    /// what attempts leave free at this moment.
    pub fn plan(
        &mut self,
        now: Time,
        next_id: JobId,
        leased: &Books,
        policy: &mut dyn Policy,
    ) -> Plan {
        let mut draft = Draft::new(self, leased, now, next_id);
        match serve_bookers(&mut draft) {
            true => draft.wake_at(now),
            false => policy.plan(&mut draft),
        }
        draft.finish()
    }

    /// When the job would fit in local memory if no other came first, if that is known.
    pub(super) fn earliest_start(&self, entry: &Entry, now: Time) -> Option<Time> {
        Reservation::earliest(self, &Entry { spill: Spill::NEVER, ..*entry }, now)?.start()
    }

    /// What the nodes that are not retired have, and what jobs hold of it.
    pub fn size_and_use(&self) -> (Amounts, Amounts) {
        (self.size, self.held_by_class.iter().fold(Amounts::default(), |sum, &held| sum + held))
    }

    pub fn holder_count(&self) -> usize {
        self.holders.len()
    }

    /// Whether the two could want the same hardware.
    pub fn compete(&self, a: &Entry, b: &Entry) -> bool {
        self.shape(a).footprint.meets(self.shape(b).footprint)
    }

    pub fn all_usage(&self) -> impl Iterator<Item = (Tenant, Usage)> {
        self.tenants
            .ids()
            .map(|id| self.tenants.usage(id))
            .map(|(tenant, usage)| (tenant.clone(), usage))
    }

    /// A holder that cannot be moved.
    pub fn holder_for(
        &self,
        entry: Entry,
        allocation: Allocation,
        since: Time,
        end: End,
    ) -> Box<Holder> {
        let satisfaction = self.shape(&entry).satisfaction(&self.cluster, &allocation);
        Box::new(Holder {
            entry,
            allocation,
            satisfaction,
            since,
            serial: 0,
            end,
            movable_from: None,
            steady: false,
        })
    }

    /// The caller has checked that the leases are free.
    pub fn hold(&mut self, holder: Box<Holder>) {
        self.capacity.take(&self.cluster, &holder.allocation);
        let (size, class) = (Amounts::of(&holder.allocation), usize::from(holder.entry.qos.0));
        holder.entry.tenants().for_each(|tenant| self.tenants.count_in(tenant, size));
        self.held_by_class[class] = self.held_by_class[class] + size;
        self.holders.insert(holder);
    }

    pub fn release(&mut self, job: JobId) -> Option<Box<Holder>> {
        let holder = self.holders.remove(job)?;
        self.capacity.give(&self.cluster, &holder.allocation);
        let (size, class) = (Amounts::of(&holder.allocation), usize::from(holder.entry.qos.0));
        holder.entry.tenants().for_each(|tenant| self.tenants.count_out(tenant, size));
        self.held_by_class[class] = self.held_by_class[class] - size;
        self.memo.forget();
        Some(holder)
    }

    /// Corrects when a holder will end, from when it may move, and whether it is running undisturbed.
    pub fn retime(&mut self, job: JobId, end: End, movable_from: Option<Time>, steady: bool) {
        let Some(holder) = self.holders.get(job) else { return };
        let could_gain = || holder.satisfaction < self.shape(&holder.entry).best_satisfaction();
        let movable_from = movable_from.filter(|_| could_gain());
        // Only a job on a pool needs the mark, and most others are then left as they are.
        let steady =
            steady && holder.allocation.iter().any(|lease| lease.pool_memory > Memory::ZERO);
        if (holder.end, holder.movable_from, holder.steady) != (end, movable_from, steady)
            && let Some(mut holder) = self.holders.remove(job)
        {
            (holder.end, holder.movable_from, holder.steady) = (end, movable_from, steady);
            self.holders.insert(holder);
        }
    }

    /// The rank of the worst unit in the leases.
    pub fn worst_rank(&self, entry: &Entry, leases: &[Lease]) -> Rank {
        match self.shape(entry).ranks[..] {
            [only] => only,
            _ => self.shape(entry).unit_ranks(&self.cluster, leases).max().unwrap_or(Rank::FIRST),
        }
    }

    /// The fraction of the cluster that the leases count for in fair share.
    pub fn weigh(&self, leases: &[Lease]) -> f64 {
        Amounts::of(leases).dominant_share(self.size)
    }

    /// From `now`, the job's user and account use the fraction `by` more of the cluster.
    pub fn charge(&mut self, entry: &Entry, now: Time, by: f64) {
        entry.tenants().for_each(|tenant| self.tenants.charge(tenant, now, by));
    }

    pub fn usage_of(&self, entry: &Entry) -> impl Iterator<Item = (&Tenant, Usage)> + use<'_> {
        entry.tenants().map(|tenant| self.tenants.usage(tenant))
    }

    pub fn restore_usage(&mut self, now: Time, tenant: Tenant, usage: Usage) {
        let id = self.tenants.id(tenant, &self.settings);
        self.tenants.restore(id, now, usage);
    }

    /// Rises by one at every release, and at any other change that could make room.
    pub(super) fn changes(&self) -> u64 {
        self.memo.epoch()
    }

    pub(super) fn shape(&self, entry: &Entry) -> &Shape {
        self.shapes.get(entry.shape)
    }

    pub(super) fn request(&self, entry: &Entry) -> &Request {
        &self.shape(entry).request
    }
}
