//! Local and pooled memory as ranked goods: who goes on a pool, and who comes off it.

use smallvec::SmallVec;

use super::pass::Pass;
use crate::model::{JobId, Memory, Millis, NodeId, SlowdownCurve, Time};
use crate::sched::pass::PassTxn;
use crate::sched::reserve::ReservationTerms;
use crate::sched::state::{JobInfo, PoolPolicy, ShapeId};

/// A job that a pool barely slows goes there first, if that costs it no more than this.
const NEGLIGIBLE_DELAY: Millis = Millis::secs(10);
/// Such a job also goes to a pool first once this share of the cluster's local memory is leased.
const HIGH_PRESSURE: f64 = 0.8;

/// For each shape that a pass has asked about, when local memory would hold it.
pub type Forecasts = SmallVec<[(ShapeId, Time); 2]>;

/// The job's curve, if it has a choice between the two kinds of memory.
fn curve(info: &JobInfo, txn: &PassTxn) -> Option<SlowdownCurve> {
    let shape = txn.view().shape(info);
    info.curve.filter(|_| shape.poolable > Memory::ZERO && shape.possible_locally)
}

/// The share of the cluster's local memory that is leased.
fn pressure(txn: &PassTxn) -> f64 {
    let view = txn.view();
    1.0 - view.capacity().total_free().memory.0 as f64
        / view.cluster().size().memory.0.max(1) as f64
}

/// It may spill as far as costs it less than `wait`.
fn spilling_within(info: &JobInfo, curve: SlowdownCurve, wait: Millis, txn: &PassTxn) -> JobInfo {
    let share = curve.share_within(wait.0 as f64 / info.length.0.max(1) as f64);
    let memory = txn.view().shape(info).least(Memory::ZERO).memory;
    let most = if share < 1.0 { Memory((memory.0 as f64 * share) as u64) } else { Memory::MAX };
    JobInfo { pool_policy: PoolPolicy::up_to(most), ..*info }
}

/// The job, with a use of pools that it will accept in every later pass, so that a reservation can rest on it.
pub fn with_lasting_pool_policy(info: &JobInfo, txn: &PassTxn) -> JobInfo {
    match curve(info, txn) {
        Some(curve) if !info.is_insensitive_to_pool() => {
            spilling_within(info, curve, txn.now() - info.eligible, txn)
        }
        _ => *info,
    }
}

/// Whether some running job should have local memory that is free.
pub fn any_would_gain(txn: &mut PassTxn) -> bool {
    while let Some(&node) = txn.view().assignments().nodes_to_rebalance().first() {
        if !offers(node, txn).is_empty() {
            return true;
        }
        txn.skip_rebalancing(node);
    }
    false
}

impl Pass<'_, '_> {
    /// The job, with as much pooled memory as it accepts now.
    pub(super) fn with_pool_policy(&mut self, info: &JobInfo) -> JobInfo {
        let Some(curve) = curve(info, self.txn) else { return *info };
        if info.is_insensitive_to_pool() {
            let costs_little = info.length.scaled(curve.excess(1.0)) <= NEGLIGIBLE_DELAY;
            let first = costs_little || pressure(self.txn) > HIGH_PRESSURE;
            return JobInfo {
                pool_policy: if first { PoolPolicy::FIRST } else { PoolPolicy::AS_NEEDED },
                ..*info
            };
        }
        let local = JobInfo { pool_policy: PoolPolicy::NEVER, ..*info };
        let now = self.txn.now();
        let waited = now - info.eligible;
        if self.txn.has_room(&local) || !self.txn.has_room(info) {
            return spilling_within(info, curve, waited, self.txn);
        }
        // The forecast ignores the jobs ahead, so a job that keeps being passed counts its past wait.
        let wait = waited.max(self.local_start(&local) - now);
        spilling_within(info, curve, wait, self.txn)
    }

    /// The earliest that local memory would hold the job, if no other came first.
    fn local_start(&mut self, local: &JobInfo) -> Time {
        if let Some(&(_, start)) = self.local_starts.iter().find(|known| known.0 == local.shape) {
            return start;
        }
        let found =
            self.txn.view().earliest_reservation(local, self.txn.now(), ReservationTerms::PLAIN);
        // The jobs that it waits for have no limit, so it looks again then.
        if let Some(guess) = found.as_ref().filter(|found| found.start().is_none()) {
            self.txn.wake_at(guess.at);
        }
        let start = found.map_or(Time::MAX, |found| found.at);
        self.local_starts.push((local.shape, start));
        start
    }

    /// Hands the local memory that no waiting job took to the jobs that a pool slows. Returns
    /// whether there were any.
    pub fn localize_memory(&mut self) -> bool {
        let mut promoted = false;
        for node in self.txn.view().assignments().nodes_to_rebalance().clone() {
            let mut refused = false;
            for (job, amount) in offers(node, self.txn) {
                let done = self.txn.localize_memory(job, node, amount);
                promoted |= done;
                refused |= !done;
            }
            if !refused {
                self.txn.skip_rebalancing(node);
            }
        }
        promoted
    }
}

/// Who should have how much of the node's free local memory.
fn offers(node: NodeId, txn: &PassTxn) -> Vec<(JobId, Memory)> {
    let view = txn.view();
    let mut free = view.capacity().free_on(node).memory;
    let mut offers = Vec::new();
    for assignment in view.assignments().slowed_on(node) {
        if free == Memory::ZERO {
            break;
        }
        let Some(lease) = assignment.allocation.iter().find(|lease| lease.node == node) else {
            continue;
        };
        let lasts = assignment.end.latest() > txn.now() + view.settings().move_cost;
        if lasts && free * 2 >= lease.pool_memory {
            offers.push((assignment.info.id, free.min(lease.pool_memory)));
            free -= lease.pool_memory;
        }
    }
    offers
}
