//! Keeping a job's pages on the side, local or pooled, that its lease says. The kernel caps only
//! their total and the set of nodes, so the split is watched and mended.

use super::hooks;
use super::pages::PageMigration;
use crate::agent::isolation::cgroup::{Cgroup, memory_of};
use crate::agent::record::AttemptRecord;
use crate::model::{Memory, Millis};
use crate::rpc::proto::{Fence, Launch};

/// Looks grow rarer as a job ages, between these.
const POLL_EVERY: [Millis; 2] = [Millis(100), Millis::secs(1)];
/// After a sweep that could move nothing.
const REST: Millis = Millis::secs(5);
/// Less than this on the wrong side is left there. A transparent huge page moves whole.
const SLACK_BYTES: u64 = 2 << 20;

pub struct MemorySplit<'a> {
    launch: &'a Launch,
    record: &'a AttemptRecord,
    /// Absent if the lease is only accounted.
    enforced: Option<(Cgroup, &'a Fence)>,
    /// What its lease has of the pool now.
    pooled: Memory,
    /// What the pool has not yet been told that it has back, beside `pooled`.
    unreleased: Memory,
    migration: Option<PageMigration>,
    next_poll: Option<Millis>,
    pub overshoot: Option<Memory>,
    pub fault: Option<String>,
}

impl<'a> MemorySplit<'a> {
    pub fn new(launch: &'a Launch, record: &'a AttemptRecord) -> Self {
        let fence = launch.fence.as_ref().filter(|fence| !fence.far_nodes.is_empty());
        let (enforced, pooled) = (Cgroup::of(launch).zip(fence), record.pooled(launch));
        let watched = enforced.is_some() && pooled > Memory::ZERO;
        Self {
            launch,
            record,
            enforced,
            pooled,
            unreleased: Memory::ZERO,
            migration: None,
            next_poll: watched.then_some(POLL_EVERY[0]),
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
            (self.unreleased, self.pooled) = (self.unreleased + (self.pooled - pooled), pooled);
            (self.migration, self.next_poll) = (None, Some(now));
            self.confine(self.pooled + self.unreleased);
        }
    }

    /// Looks, if that is due, and moves some of what is on the wrong side.
    pub fn poll(&mut self, now: Millis) {
        if self.next_poll.is_none_or(|due| now < due) {
            return;
        }
        let rest = self.rebalance(now);
        if rest > Millis::ZERO && self.unreleased > Memory::ZERO {
            self.confine(self.pooled);
            let unreleased = std::mem::take(&mut self.unreleased);
            self.fault =
                hooks::release(self.launch, self.record, unreleased).err().or(self.fault.take());
        }
        let watched = self.enforced.is_some() && self.pooled + self.unreleased > Memory::ZERO;
        self.next_poll = watched.then_some(now + rest);
    }

    /// Returns how long to wait before the next look, which is no time while pages are moving.
    fn rebalance(&mut self, now: Millis) -> Millis {
        let calm = now.scaled(0.1).clamp(POLL_EVERY[0], POLL_EVERY[1]);
        let Some((cgroup, Fence { near_nodes, far_nodes, .. })) = &self.enforced else {
            return calm;
        };
        let over = |nodes, leased: Memory| cgroup.bytes_on(nodes).saturating_sub(leased.0 << 20);
        let near = over(near_nodes, self.local());
        let (from, to, bytes) = match over(far_nodes, self.pooled) {
            far if far > near => (far_nodes, near_nodes, far),
            _ => (near_nodes, far_nodes, near),
        };
        if bytes <= SLACK_BYTES {
            self.migration = None;
            return calm;
        }
        // Pages that a smaller lease is still bringing home are no overshoot.
        let beyond = near.max(over(far_nodes, self.pooled + self.unreleased));
        self.overshoot = self.overshoot.max(Some(Memory(beyond >> 20)));
        self.migration.take_if(|migration| !migration.takes_from(from));
        let migration = self
            .migration
            .get_or_insert_with(|| PageMigration::begin(&cgroup.processes(), from, to));
        migration.advance(bytes);
        match self.migration.take_if(|migration| migration.is_over()) {
            Some(migration) if !migration.moved_any => REST,
            _ => Millis::ZERO,
        }
    }

    fn local(&self) -> Memory {
        memory_of(self.launch) - self.pooled
    }

    fn confine(&self, pooled: Memory) {
        // If this fails the job keeps the nodes that it had, and is watched all the same.
        _ = self
            .enforced
            .as_ref()
            .map(|(cgroup, fence)| cgroup.confine(fence, self.local(), pooled));
    }
}
