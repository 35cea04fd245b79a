//! Finding a job's processes in `/proc`.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::Memory;

/// Each process, with its parent.
fn all() -> impl Iterator<Item = (Pid, Pid)> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?);
        Some((pid, parent_in(&fs::read(format!("/proc/{pid}/stat")).ok()?)?))
    })
}

/// A process chooses its own name, which may hold anything, so fields count from the last `)`.
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let fields = std::str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?))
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

/// The processes beneath `root` that were started with a variable that begins with `marker`, and
/// all beneath those.
pub fn marked_beneath(root: Pid, marker: &[u8]) -> Vec<Pid> {
    let mut marked = descendants(&[root]);
    marked.retain(|pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable.starts_with(marker))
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
        let kib: u64 = processes.iter().map(|&pid| kib_in(pid, file, keys)).sum();
        Memory(kib >> 10)
    };
    let rough = sum("status", ["RssAnon", "RssShmem"]);
    if rough > exact_above { sum("smaps_rollup", ["Pss_Anon", "Pss_Shmem"]) } else { rough }
}

/// The sum of the lines such as `RssAnon: 12 kB` that have one of the `keys`, in a file of `/proc/PID`.
fn kib_in(pid: Pid, file: &str, keys: [&str; 2]) -> u64 {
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
