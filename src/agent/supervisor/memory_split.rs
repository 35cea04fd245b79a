//! Keeping a job's pages divided between local and pooled memory as its lease says. The kernel limits
//! only their total and the set of NUMA nodes, so the supervisor polls the split and moves pages.

use super::hooks;
use super::pages::PageMigration;
use crate::agent::isolation::cgroup::{Cgroup, memory_of};
use crate::agent::record::AttemptRecord;
use crate::model::{Memory, Millis};
use crate::rpc::proto::{Fence, Launch};

/// The interval between polls is a tenth of the job's age, within these bounds.
const MIN_POLL_INTERVAL: Millis = Millis(100);
const MAX_POLL_INTERVAL: Millis = Millis::secs(1);
/// The pause after a migration that could move nothing.
const STUCK_PAUSE: Millis = Millis::secs(5);
/// Less than this on the wrong side is left there, since a transparent huge page moves whole.
const SLACK_BYTES: u64 = 2 << 20;

pub struct MemorySplit<'a> {
    launch: &'a Launch,
    record: &'a AttemptRecord,
    /// It is `None` if the split is only accounted for, and not enforced.
    enforced: Option<(Cgroup, &'a Fence)>,
    /// How much pooled memory the lease has now.
    pooled: Memory,
    /// Pooled memory that the lease has lost, but whose release hook has not run yet.
    unreleased: Memory,
    migration: Option<PageMigration>,
    next_poll: Option<Millis>,
    pub overshoot: Option<Memory>,
    pub fault: Option<String>,
}

impl<'a> MemorySplit<'a> {
    pub fn new(launch: &'a Launch, record: &'a AttemptRecord) -> Self {
        let fence = launch.fence.as_ref().filter(|fence| !fence.far_nodes.is_empty());
        let enforced = Cgroup::of(launch).zip(fence);
        let pooled = record.pooled(launch);
        let watched = enforced.is_some() && pooled > Memory::ZERO;
        Self {
            launch,
            record,
            enforced,
            pooled,
            unreleased: Memory::ZERO,
            migration: None,
            next_poll: watched.then_some(MIN_POLL_INTERVAL),
            overshoot: watched.then_some(Memory::ZERO),
            fault: None,
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.next_poll
    }

    /// The lease now has `pooled` from the pool, and the rest is local.
    pub fn shrink(&mut self, now: Millis, pooled: Memory) {
        if pooled < self.pooled {
            self.unreleased += self.pooled - pooled;
            self.pooled = pooled;
            self.migration = None;
            self.next_poll = Some(now);
            self.confine(self.pooled + self.unreleased);
        }
    }

    /// If a poll is due, moves some of the pages that are on the wrong side. Once no more are moving, it
    /// releases the memory that the lease has lost.
    pub fn poll(&mut self, now: Millis) {
        if self.next_poll.is_none_or(|due| now < due) {
            return;
        }
        let pause = self.rebalance(now);
        if pause > Millis::ZERO && self.unreleased > Memory::ZERO {
            self.confine(self.pooled);
            let unreleased = std::mem::take(&mut self.unreleased);
            if let Err(why) = hooks::release(self.launch, self.record, unreleased) {
                self.fault = Some(why);
            }
        }
        let watched = self.enforced.is_some() && self.pooled + self.unreleased > Memory::ZERO;
        self.next_poll = watched.then_some(now + pause);
    }

    /// Returns how long to wait before the next poll, which is zero while pages are moving.
    fn rebalance(&mut self, now: Millis) -> Millis {
        let interval = now.scaled(0.1).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        let Some((cgroup, Fence { near_nodes, far_nodes, .. })) = &self.enforced else {
            return interval;
        };
        let over = |nodes, leased: Memory| cgroup.bytes_on(nodes).saturating_sub(leased.0 << 20);
        let near = over(near_nodes, self.local());
        let far = over(far_nodes, self.pooled);
        let (from, to) = if far > near { (far_nodes, near_nodes) } else { (near_nodes, far_nodes) };
        let bytes = near.max(far);
        if bytes <= SLACK_BYTES {
            self.migration = None;
            return interval;
        }
        // Pages that are still being moved out of the pool after the lease shrank do not count as overshoot.
        let beyond = near.max(over(far_nodes, self.pooled + self.unreleased));
        self.overshoot = self.overshoot.max(Some(Memory(beyond >> 20)));
        if self.migration.as_ref().is_some_and(|migration| !migration.takes_from(from)) {
            self.migration = None;
        }
        let migration = self
            .migration
            .get_or_insert_with(|| PageMigration::begin(&cgroup.processes(), from, to));
        migration.advance(bytes);
        match self.migration.take_if(|migration| migration.is_over()) {
            Some(migration) if !migration.moved_any => STUCK_PAUSE,
            _ => Millis::ZERO,
        }
    }

    fn local(&self) -> Memory {
        memory_of(self.launch) - self.pooled
    }

    fn confine(&self, pooled: Memory) {
        if let Some((cgroup, fence)) = &self.enforced {
            // If this fails the job keeps the nodes that it had, and is polled all the same.
            _ = cgroup.confine(fence, self.local(), pooled);
        }
    }
}
