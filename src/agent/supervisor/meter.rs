//! Measuring a job's CPU time and memory: from its cgroup if it has one, and otherwise from its processes.

use crate::agent::isolation::cgroup::{Cgroup, memory_of};
use crate::agent::processes;
use crate::agent::spool::SupervisorDir;
use crate::agent::sys::Reaped;
use crate::model::{Cores, Memory, Millis, ResourceUsage};
use crate::rpc::proto::{Activity, JobSample, Launch};

/// The interval between polls of a memory limit is a tenth of the job's age, within these bounds.
const MIN_POLL_INTERVAL: Millis = Millis(200);
const MAX_POLL_INTERVAL: Millis = Millis::secs(3);
/// So is that between samples. A job that ends before its first sample costs nothing.
const MIN_SAMPLE_INTERVAL: Millis = Millis::secs(1);
const MAX_SAMPLE_INTERVAL: Millis = Millis::secs(15);

pub struct UsageMeter<'a> {
    launch: &'a Launch,
    dir: &'a SupervisorDir,
    cgroup: Option<Cgroup>,
    /// The memory limit to enforce by polling. It is `None` if the kernel enforces it, or nothing is to.
    limit: Option<Memory>,
    next_poll: Millis,
    last_sample: CpuReading,
    /// The usage of the processes that have been reaped, with the most memory that has been seen.
    seen: ResourceUsage,
}

#[derive(Default)]
struct CpuReading {
    at: Millis,
    cpu: Millis,
}

impl<'a> UsageMeter<'a> {
    pub fn new(launch: &'a Launch, dir: &'a SupervisorDir) -> Self {
        let cgroup = Cgroup::of(launch);
        let isolated = launch.fence.as_ref().is_some_and(|fence| !fence.cpus.is_empty());
        let polled = isolated && !cgroup.as_ref().is_some_and(Cgroup::limits_memory);
        Self {
            launch,
            dir,
            cgroup,
            limit: polled.then(|| memory_of(launch)),
            next_poll: MIN_POLL_INTERVAL,
            last_sample: CpuReading::default(),
            seen: ResourceUsage::default(),
        }
    }

    pub fn add_reaped(&mut self, child: &Reaped) {
        self.add(ResourceUsage {
            cpu: (child.user_cpu + child.system_cpu).into(),
            system_cpu: child.system_cpu.into(),
            peak_memory: Memory(child.peak_resident_bytes.div_ceil(1 << 20)),
            ..ResourceUsage::default()
        });
    }

    fn add(&mut self, used: ResourceUsage) {
        self.seen = self.seen.and(used);
    }

    pub fn next_due(&self) -> Millis {
        if self.limit.is_some() {
            self.next_poll.min(self.next_sample())
        } else {
            self.next_sample()
        }
    }

    fn next_sample(&self) -> Millis {
        let last = self.last_sample.at;
        last + last.scaled(0.1).clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL)
    }

    /// Polls the job's memory if that is due, and returns whether the poll found it over its limit.
    pub fn is_over(&mut self, now: Millis) -> bool {
        let Some(limit) = self.limit.filter(|_| now >= self.next_poll) else { return false };
        self.next_poll = now + now.scaled(0.1).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        let used = processes::memory(&processes::own_descendants(), limit);
        self.add(ResourceUsage { peak_memory: used, ..ResourceUsage::default() });
        used > limit
    }

    /// Leaves a sample for the agent, if one is due.
    pub fn sample(&mut self, now: Millis) {
        if now < self.next_sample() {
            return;
        }
        let cgroup = self.cgroup.as_ref();
        let cpu = cgroup
            .and_then(Cgroup::cpu_time)
            .unwrap_or_else(|| self.seen.cpu + processes::cpu_time(&processes::own_descendants()));
        let memory = cgroup.and_then(Cgroup::held_memory).unwrap_or_else(|| {
            processes::memory(&processes::own_descendants(), memory_of(self.launch))
        });
        self.add(ResourceUsage { peak_memory: memory, ..ResourceUsage::default() });

        let last = std::mem::replace(&mut self.last_sample, CpuReading { at: now, cpu });
        let busy_cores = (cpu - last.cpu).seconds() / (now - last.at).seconds();
        let sample = JobSample {
            attempt: self.launch.attempt,
            used: Some(ResourceUsage { cpu, ..self.used() }.into()),
            activity: Some(Activity {
                millicores: (busy_cores * Cores::ONE.0 as f64) as u64,
                memory_mib: memory.0,
                ..Activity::default()
            }),
        };
        // A job does not suffer for a sample that cannot be written.
        _ = self.dir.write_sample(&sample);
    }

    pub fn was_killed_for_memory(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory)
    }

    pub fn used(&self) -> ResourceUsage {
        let cgroup = self.cgroup.as_ref();
        ResourceUsage {
            cpu: cgroup.and_then(Cgroup::cpu_time).unwrap_or(self.seen.cpu),
            system_cpu: cgroup.and_then(Cgroup::system_cpu_time).unwrap_or(self.seen.system_cpu),
            peak_memory: cgroup.and_then(Cgroup::peak_memory).unwrap_or(self.seen.peak_memory),
            ..ResourceUsage::default()
        }
    }
}
