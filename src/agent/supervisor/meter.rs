//! Measuring a job's CPU time and memory: from its cgroup if it has one, and otherwise from its processes.

use nix::unistd::getpid;

use crate::agent::isolation::cgroup::{Cgroup, memory_of};
use crate::agent::processes;
use crate::model::{Memory, Millis, ResourceUsage};
use crate::rpc::proto::Launch;

/// The interval between polls is a tenth of the job's age, within these bounds.
const MIN_POLL_INTERVAL: Millis = Millis(200);
const MAX_POLL_INTERVAL: Millis = Millis::secs(3);

pub struct UsageMeter {
    cgroup: Option<Cgroup>,
    /// The memory limit to enforce by polling. It is `None` if the kernel enforces it, or nothing is to.
    limit: Option<Memory>,
    next_poll: Millis,
    /// The usage of the processes that have been reaped, or seen by polling.
    seen: ResourceUsage,
}

impl UsageMeter {
    pub fn new(launch: &Launch) -> Self {
        let cgroup = Cgroup::of(launch);
        let isolated = launch.fence.as_ref().is_some_and(|fence| !fence.cpus.is_empty());
        let polled = isolated && !cgroup.as_ref().is_some_and(Cgroup::limits_memory);
        let limit = polled.then(|| memory_of(launch));
        Self { cgroup, limit, next_poll: MIN_POLL_INTERVAL, seen: ResourceUsage::default() }
    }

    pub fn add(&mut self, used: ResourceUsage) {
        self.seen = self.seen.and(used);
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.limit.map(|_| self.next_poll)
    }

    /// Polls the job's memory if that is due, and returns whether the poll found it over its limit.
    pub fn is_over(&mut self, now: Millis) -> bool {
        let Some(limit) = self.limit.filter(|_| now >= self.next_poll) else { return false };
        self.next_poll = now + now.scaled(0.1).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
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
