//! Keeping a job's pages on the side, local or pooled, that its lease says. The kernel caps only
//! their total and the set of nodes, so the split is watched and mended.

use super::hooks;
use super::pages::Sweep;
use crate::agent::fence::cgroup::{Cgroup, memory_of};
use crate::agent::record::Record;
use crate::model::{Memory, Millis};
use crate::rpc::proto::{Fence, Launch};

/// Looks grow rarer as a job ages, between these.
const LOOK_EVERY: [Millis; 2] = [Millis(100), Millis::secs(1)];
/// After a sweep that could move nothing.
const REST: Millis = Millis::secs(5);
/// Less than this on the wrong side is left there. A transparent huge page moves whole.
const SLACK_BYTES: u64 = 2 << 20;

pub struct Split<'a> {
    launch: &'a Launch,
    record: &'a Record,
    /// Absent if the lease is only accounted.
    fenced: Option<(Cgroup, &'a Fence)>,
    /// What its lease has of the pool now.
    pooled: Memory,
    /// What the pool has not yet been told that it has back, beside `pooled`.
    owed: Memory,
    sweep: Option<Sweep>,
    next_look: Option<Millis>,
    pub overshoot: Option<Memory>,
    pub fault: Option<String>,
}

impl<'a> Split<'a> {
    pub fn new(launch: &'a Launch, record: &'a Record) -> Self {
        let fence = launch.fence.as_ref().filter(|fence| !fence.far_nodes.is_empty());
        let (fenced, pooled) = (Cgroup::of(launch).zip(fence), record.pooled(launch));
        let watched = fenced.is_some() && pooled > Memory::ZERO;
        Self {
            launch,
            record,
            fenced,
            pooled,
            owed: Memory::ZERO,
            sweep: None,
            next_look: watched.then_some(LOOK_EVERY[0]),
            overshoot: watched.then_some(Memory::ZERO),
            fault: None,
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.next_look
    }

    /// The lease now has `pooled` from the pool, and the rest is local.
    pub fn shrink(&mut self, now: Millis, pooled: Memory) {
        if pooled < self.pooled {
            (self.owed, self.pooled) = (self.owed + (self.pooled - pooled), pooled);
            (self.sweep, self.next_look) = (None, Some(now));
            self.confine(self.pooled + self.owed);
        }
    }

    /// Looks, if that is due, and moves some of what is on the wrong side.
    pub fn tend(&mut self, now: Millis) {
        if self.next_look.is_none_or(|due| now < due) {
            return;
        }
        let rest = self.mend(now);
        if rest > Millis::ZERO && self.owed > Memory::ZERO {
            self.confine(self.pooled);
            let owed = std::mem::take(&mut self.owed);
            self.fault = hooks::release(self.launch, self.record, owed).err().or(self.fault.take());
        }
        let watched = self.fenced.is_some() && self.pooled + self.owed > Memory::ZERO;
        self.next_look = watched.then_some(now + rest);
    }

    /// Returns how long to wait before the next look, which is no time while pages are moving.
    fn mend(&mut self, now: Millis) -> Millis {
        let calm = now.scaled(0.1).clamp(LOOK_EVERY[0], LOOK_EVERY[1]);
        let Some((cgroup, Fence { near_nodes, far_nodes, .. })) = &self.fenced else { return calm };
        let over = |nodes, leased: Memory| cgroup.bytes_on(nodes).saturating_sub(leased.0 << 20);
        let near = over(near_nodes, self.local());
        let (from, to, bytes) = match over(far_nodes, self.pooled) {
            far if far > near => (far_nodes, near_nodes, far),
            _ => (near_nodes, far_nodes, near),
        };
        if bytes <= SLACK_BYTES {
            self.sweep = None;
            return calm;
        }
        // Pages that a smaller lease is still bringing home are no overshoot.
        let beyond = near.max(over(far_nodes, self.pooled + self.owed));
        self.overshoot = self.overshoot.max(Some(Memory(beyond >> 20)));
        self.sweep.take_if(|sweep| !sweep.takes_from(from));
        let sweep = self.sweep.get_or_insert_with(|| Sweep::begin(&cgroup.processes(), from, to));
        sweep.advance(bytes);
        match self.sweep.take_if(|sweep| sweep.is_over()) {
            Some(sweep) if !sweep.moved_any => REST,
            _ => Millis::ZERO,
        }
    }

    fn local(&self) -> Memory {
        memory_of(self.launch) - self.pooled
    }

    fn confine(&self, pooled: Memory) {
        // If this fails the job keeps the nodes that it had, and is watched all the same.
        _ = self.fenced.as_ref().map(|(cgroup, fence)| cgroup.confine(fence, self.local(), pooled));
    }
}
