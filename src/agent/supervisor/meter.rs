//! What a job takes: by its cgroup if it has one, and otherwise by looking at its processes.

use nix::unistd::getpid;

use crate::agent::isolation::cgroup::{Cgroup, memory_of};
use crate::agent::processes;
use crate::model::{Memory, Millis, ResourceUsage};
use crate::rpc::proto::Launch;

/// Looks grow rarer as a job ages, between these.
const POLL_EVERY: [Millis; 2] = [Millis(200), Millis::secs(3)];

pub struct UsageMeter {
    cgroup: Option<Cgroup>,
    /// The lease that polling holds it to, if the kernel does not.
    limit: Option<Memory>,
    next_poll: Millis,
    /// By the processes that have been collected, or seen by polling.
    seen: ResourceUsage,
}

impl UsageMeter {
    pub fn new(launch: &Launch) -> Self {
        let cgroup = Cgroup::of(launch);
        let fenced = launch.fence.as_ref().is_some_and(|fence| !fence.cpus.is_empty());
        let polled = fenced && !cgroup.as_ref().is_some_and(Cgroup::limits_memory);
        let limit = polled.then(|| memory_of(launch));
        Self { cgroup, limit, next_poll: POLL_EVERY[0], seen: ResourceUsage::default() }
    }

    pub fn add(&mut self, used: ResourceUsage) {
        self.seen = self.seen.and(used);
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.limit.map(|_| self.next_poll)
    }

    /// Whether a look that was due found the job over its lease.
    pub fn is_over(&mut self, now: Millis) -> bool {
        let Some(limit) = self.limit.filter(|_| now >= self.next_poll) else { return false };
        self.next_poll = now + now.scaled(0.1).clamp(POLL_EVERY[0], POLL_EVERY[1]);
        let used = processes::memory(&processes::descendants(&[getpid()]), limit);
        self.add(ResourceUsage { peak_memory: used, ..ResourceUsage::default() });
        used > limit
    }

    pub fn was_killed_for_memory(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory)
    }

    pub fn used(&self) -> ResourceUsage {
        let cgroup = self.cgroup.as_ref();
        ResourceUsage {
            cpu: cgroup.and_then(Cgroup::cpu_time).unwrap_or(self.seen.cpu),
            peak_memory: cgroup.and_then(Cgroup::peak_memory).unwrap_or(self.seen.peak_memory),
            ..ResourceUsage::default()
        }
    }
}
