//! Finding a job's processes in `/proc`.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::{Memory, Millis};

/// Each process, with its parent.
fn all() -> impl Iterator<Item = (Pid, Pid)> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?);
        Some((pid, parent_in(&fs::read(format!("/proc/{pid}/stat")).ok()?)?))
    })
}

/// The fields of `/proc/PID/stat` that follow the name. A process chooses its own name, which may hold
/// anything, so they count from the last `)`.
fn fields_in(stat: &[u8]) -> impl Iterator<Item = &str> {
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    std::str::from_utf8(after_name).unwrap_or_default().split_whitespace()
}

fn parent_in(stat: &[u8]) -> Option<Pid> {
    Some(Pid::from_raw(fields_in(stat).nth(1)?.parse().ok()?))
}

/// What a process has taken, with the children that it has reaped.
pub struct Counters {
    pub user_cpu: Millis,
    pub system_cpu: Millis,
    pub major_faults: u64,
}

pub fn counters(pid: Pid) -> Counters {
    let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields: Vec<_> = fields_in(&stat).map(|field| field.parse::<u64>().unwrap_or(0)).collect();
    // The numbers are those in proc(5), of a field and of its twin for the children.
    let sum = |numbers: [usize; 2]| {
        numbers.iter().filter_map(|number| fields.get(number - 3)).sum::<u64>()
    };
    let time = |ticks: u64| {
        Millis::secs(1).scaled(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    };
    Counters {
        user_cpu: time(sum([14, 16])),
        system_cpu: time(sum([15, 17])),
        major_faults: sum([12, 13]),
    }
}

/// The CPU time of the processes, and of the children that they have reaped.
pub fn cpu_time(processes: &[Pid]) -> Millis {
    let all = processes.iter().map(|&pid| counters(pid));
    all.fold(Millis::ZERO, |sum, counters| sum + counters.user_cpu + counters.system_cpu)
}

/// Everything beneath this process. It costs far less than [`descendants`] on a machine with many jobs,
/// but may miss a process whose sibling is just ending, so it is for measuring and not for killing.
pub fn own_descendants() -> Vec<Pid> {
    if !fs::exists("/proc/thread-self/children").unwrap_or(false) {
        // The kernel was built without CONFIG_PROC_CHILDREN.
        return descendants(&[Pid::this()]);
    }
    let mut found = vec![Pid::this()];
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().flat_map(str::parse).map(Pid::from_raw));
        }
        next += 1;
    }
    found.split_off(1)
}

/// Everything beneath the `roots`, parents first.
pub fn descendants(roots: &[Pid]) -> Vec<Pid> {
    let mut children: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
    for (pid, parent) in all() {
        children.entry(parent).or_default().push(pid);
    }
    let mut found = roots.to_vec();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found.split_off(roots.len())
}

/// The number that the process was started with in the variable `name`.
pub fn number_in_variable(pid: Pid, name: &str) -> Option<u32> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables
        .find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

pub fn signal_all(processes: &[Pid], number: i32) {
    for &pid in processes {
        _ = kill(pid, Signal::try_from(number).ok());
    }
}

/// The processes beneath `root` that belong to any step, or to `only` one, and all beneath those.
pub fn of_steps(root: Pid, only: Option<u32>) -> Vec<Pid> {
    let mut marked = descendants(&[root]);
    marked.retain(|&pid| {
        number_in_variable(pid, "SLURM_STEP_ID")
            .is_some_and(|step| only.is_none_or(|only| only == step))
    });
    marked.extend(descendants(&marked));
    marked.sort_unstable();
    marked.dedup();
    marked
}

/// The memory that the processes hold, not counting the file cache.
///
/// The quick measure counts a shared page once for each process. The exact one is slow, so it is
/// taken only if the quick one is over `exact_above`.
pub fn memory(processes: &[Pid], exact_above: Memory) -> Memory {
    let sum = |file, keys| {
        let kib: u64 = processes.iter().map(|&pid| sum_in(pid, file, keys)).sum();
        Memory(kib >> 10)
    };
    let rough = sum("status", &["RssAnon", "RssShmem"]);
    if rough > exact_above { sum("smaps_rollup", &["Pss_Anon", "Pss_Shmem"]) } else { rough }
}

/// The sum of the lines such as `RssAnon: 12 kB` that have one of the `keys`, in a file of `/proc/PID`.
pub fn sum_in(pid: Pid, file: &str, keys: &[&str]) -> u64 {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes)
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(key, _)| keys.contains(key))
        .filter_map(|(_, value)| value.trim_end_matches("kB").trim().parse::<u64>().ok())
        .sum()
}

/// Kills the processes that have `marker` in their environment, and their descendants. Returns
/// whether there were any.
pub fn kill_marked(marker: &[u8]) -> bool {
    let marked = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == marker)
    };
    let roots: Vec<_> = all().map(|(pid, _)| pid).filter(marked).collect();
    let mut killed_any = false;
    for pid in roots.iter().copied().chain(descendants(&roots)) {
        killed_any |= kill(pid, Signal::SIGKILL).is_ok();
    }
    killed_any
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(parent_in(b"12 (\xff) S 1 (x) R 34 12 12 0"), Some(Pid::from_raw(34)));
    }
}
