//! An attempt's cgroup.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::Pid;

use crate::agent::numa;
use crate::model::{Memory, Millis};
use crate::rpc::proto::{Fence, Launch};

const PERIOD_MICROS: u64 = 100_000;

/// All the memory that the launch's job may use.
pub fn memory_of(launch: &Launch) -> Memory {
    launch.lease.as_ref().map_or(Memory(1), |lease| {
        Memory(lease.local_memory_mib.saturating_add(lease.pool_memory_mib).max(1))
    })
}

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Returns `None` if the attempt is to have no cgroup.
    pub fn of(launch: &Launch) -> Option<Self> {
        Some(Self(launch.fence.as_ref()?.cgroup.as_ref()?.into()))
    }

    /// Creates the cgroup, with every limit for which there is a controller.
    pub fn create(&self, launch: &Launch) -> io::Result<()> {
        let fence = launch.fence.clone().unwrap_or_default();
        let millicores = launch.lease.as_ref().map_or(0, |lease| lease.millicores);
        let cpus: Vec<_> = fence.cpus.keys().map(u32::to_string).collect();
        // Whole cores need no quota, and one would only throttle them at the margins.
        let quota = match millicores % 1000 {
            0 if millicores > 0 => "max".into(),
            _ => (millicores * (PERIOD_MICROS / 1000)).max(1000).to_string(),
        };
        fs::create_dir_all(&self.0)?;
        let limits = [
            ("cpuset.cpus", cpus.join(",")),
            ("cpu.max", format!("{quota} {PERIOD_MICROS}")),
            ("memory.max", format!("{}M", memory_of(launch).0)),
            ("memory.swap.max", "0".into()),
            ("memory.oom.group", "1".into()),
            ("pids.max", launch.max_processes.to_string()),
        ];
        for (file, value) in limits.into_iter().filter(|(file, _)| self.0.join(file).exists()) {
            fs::write(self.0.join(file), value)
                .map_err(|why| io::Error::other(format!("{file}: {why}")))?;
        }
        if let Some(lease) = launch.lease.as_ref().filter(|_| !fence.far_nodes.is_empty()) {
            self.confine(&fence, Memory(lease.local_memory_mib), Memory(lease.pool_memory_mib))?;
        }
        if fence.denied.is_empty() {
            Ok(())
        } else {
            super::devices::deny(&File::open(&self.0)?, &fence.denied)
        }
    }

    /// Allows the job the near NUMA nodes only if it has `local` memory, and the far ones only if it has
    /// `pooled` memory.
    pub fn confine(&self, fence: &Fence, local: Memory, pooled: Memory) -> io::Result<()> {
        // Kernel memory, such as a pipe's, cannot live on a node that is kept movable so that it can be
        // unplugged. If every far node is like that, the job needs the near nodes too.
        let self_sufficient =
            || numa::listed("has_normal_memory").iter().any(|node| fence.far_nodes.contains(node));
        let far = pooled > Memory::ZERO;
        let near = local > Memory::ZERO || !far || !self_sufficient();
        let mut nodes: Vec<u32> = Vec::new();
        if near {
            nodes.extend(&fence.near_nodes);
        }
        if far {
            nodes.extend(&fence.far_nodes);
        }
        fs::write(self.0.join("cpuset.mems"), numa::write_list(&nodes))
            .map_err(|why| io::Error::other(format!("cpuset.mems: {why}")))
    }

    /// What the job holds on these NUMA nodes, less the file cache, which the kernel can drop.
    pub fn bytes_on(&self, nodes: &[u32]) -> u64 {
        let text = fs::read_to_string(self.0.join("memory.numa_stat")).unwrap_or_default();
        let held =
            text.lines().filter(|line| line.starts_with("anon ") || line.starts_with("shmem "));
        held.map(|line| numa::count_on(nodes, line)).sum()
    }

    pub fn processes(&self) -> Vec<Pid> {
        let text = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).map(Pid::from_raw).collect()
    }

    /// The file through which a process joins the cgroup.
    pub fn procs_file(&self) -> PathBuf {
        self.0.join("cgroup.procs")
    }

    pub fn limits_memory(&self) -> bool {
        self.0.join("memory.max").exists()
    }

    /// The number in a file, or after `key` on one of its lines.
    fn number(&self, file: &str, key: &str) -> Option<u64> {
        let text = fs::read_to_string(self.0.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.number("memory.events", "oom_kill ") > Some(0)
    }

    pub fn cpu_time(&self) -> Option<Millis> {
        self.number("cpu.stat", "usage_usec ").map(|micros| Duration::from_micros(micros).into())
    }

    pub fn system_cpu_time(&self) -> Option<Millis> {
        self.number("cpu.stat", "system_usec ").map(|micros| Duration::from_micros(micros).into())
    }

    /// What the job holds now, less the file cache.
    pub fn held_memory(&self) -> Option<Memory> {
        let bytes = self.number("memory.stat", "anon ")? + self.number("memory.stat", "shmem ")?;
        Some(Memory(bytes >> 20))
    }

    pub fn peak_memory(&self) -> Option<Memory> {
        self.number("memory.peak", "").map(|bytes| Memory(bytes.div_ceil(1 << 20)))
    }

    pub fn kill(&self) {
        _ = fs::write(self.0.join("cgroup.kill"), "1");
    }

    /// Kills what is left in the cgroup and removes it. Returns whether it still had processes, in which
    /// case the caller should try again.
    pub fn clear(&self) -> bool {
        self.kill();
        let populated = self.number("cgroup.events", "populated ") == Some(1);
        _ = fs::remove_dir(&self.0);
        populated
    }
}
