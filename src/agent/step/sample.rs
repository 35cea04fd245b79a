//! What each of a job's running tasks on this node has used so far, for `sstat`.

use std::collections::BTreeMap;
use std::io;

use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};

use super::TaskUsage;
use crate::agent::processes::{self, number_in_variable, sum_in};

/// One task, with all its processes.
#[derive(Default, Serialize, Deserialize)]
pub struct TaskSample {
    /// Absent for the job's script, and whatever else belongs to no step.
    pub step: Option<u32>,
    pub rank: u32,
    pub pids: Vec<i32>,
    pub usage: TaskUsage,
    /// At its peak.
    pub virtual_bytes: u64,
}

/// This process is a command in the job, so its parent is the job's supervisor.
pub fn print() -> io::Result<()> {
    let mut tasks: BTreeMap<_, TaskSample> = BTreeMap::new();
    for pid in processes::descendants(&[getppid()]).into_iter().filter(|&pid| pid != Pid::this()) {
        let step = number_in_variable(pid, "SLURM_STEP_ID");
        let rank = step.and_then(|_| number_in_variable(pid, "SLURM_PROCID")).unwrap_or(0);
        tasks
            .entry((step, rank))
            .or_insert(TaskSample { step, rank, ..TaskSample::default() })
            .add(pid);
    }
    Ok(serde_json::to_writer(io::stdout(), &Vec::from_iter(tasks.into_values()))?)
}

impl TaskSample {
    fn add(&mut self, pid: Pid) {
        let counters = processes::counters(pid);
        self.pids.push(pid.as_raw());
        self.usage.cpu_ms += (counters.user_cpu + counters.system_cpu).0 as u64;
        self.usage.system_cpu_ms += counters.system_cpu.0 as u64;
        self.usage.major_faults += counters.major_faults;
        self.usage.resident_bytes += sum_in(pid, "status", &["VmHWM"]) << 10;
        self.usage.read_bytes += sum_in(pid, "io", &["read_bytes"]);
        self.usage.written_bytes += sum_in(pid, "io", &["write_bytes"]);
        self.virtual_bytes += sum_in(pid, "status", &["VmPeak"]) << 10;
    }
}
