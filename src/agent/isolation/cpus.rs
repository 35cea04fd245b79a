//! Which of a machine's CPUs a job gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::agent::numa;
use crate::model::Cores;

const WHOLE: u32 = Cores::ONE.0 as u32;

/// Thousandths of each CPU, by its number.
pub type CpuShares = BTreeMap<u32, u32>;

/// One hardware thread, which is what a lease counts as a core.
#[derive(Clone, Copy)]
pub struct Cpu {
    id: u32,
    /// The lowest id among the threads of its physical core.
    core: u32,
}

/// The CPUs that this process may use.
pub fn allowed() -> Vec<Cpu> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let cpu = |id: u32| {
        let path = format!("/sys/devices/system/cpu/cpu{id}/topology/thread_siblings_list");
        let siblings = numa::read_list(&fs::read_to_string(path).unwrap_or_default());
        Cpu { id, core: siblings.first().copied().unwrap_or(id) }
    };
    (0..CpuSet::count())
        .filter(|&id| allowed.is_set(id) == Ok(true))
        .map(|id| cpu(id as u32))
        .collect()
}

/// How well a CPU suits a job. The best sorts first, by these fields in turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Suitability {
    load: u32,
    shares_a_core_with_others: bool,
    is_far: bool,
    /// The job has no other thread of its core.
    opens_a_core: bool,
    core: u32,
    id: u32,
}

/// Gives a job whole physical cores as far as it can, spread evenly over the sockets of its cards.
/// `near_cards` has the CPUs near each card, and `taken` is what other jobs hold. A fraction goes to
/// the fullest CPU that has room for it.
pub fn choose(cpus: &[Cpu], wanted: Cores, near_cards: &[&[u32]], taken: &CpuShares) -> CpuShares {
    let load = |cpu: &Cpu| taken.get(&cpu.id).copied().unwrap_or(0);
    let busy_cores: BTreeSet<_> =
        cpus.iter().filter(|cpu| load(cpu) > 0).map(|cpu| cpu.core).collect();
    let whole = cpus.len().min((wanted.0 / Cores::ONE.0) as usize);
    let sockets = if near_cards.is_empty() { &[&[][..]] } else { near_cards };

    let mut chosen = CpuShares::new();
    let mut own_cores = BTreeSet::new();
    let mut left = cpus.to_vec();
    for (position, near) in sockets.iter().enumerate() {
        left.sort_by_cached_key(|cpu| Suitability {
            load: load(cpu),
            shares_a_core_with_others: busy_cores.contains(&cpu.core),
            is_far: near.binary_search(&cpu.id).is_err(),
            opens_a_core: !own_cores.contains(&cpu.core),
            core: cpu.core,
            id: cpu.id,
        });
        let due = (whole * (position + 1)).div_ceil(sockets.len());
        for cpu in left.drain(..due - chosen.len()) {
            chosen.insert(cpu.id, WHOLE);
            own_cores.insert(cpu.core);
        }
    }

    let part = (wanted.0.max(1) % Cores::ONE.0) as u32;
    let roomy = left.iter().filter(|cpu| load(cpu) + part <= WHOLE).max_by_key(|cpu| load(cpu));
    if let Some(cpu) = roomy.or(left.first()).filter(|_| part > 0) {
        chosen.insert(cpu.id, part);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each job gets, in turn, with the earlier ones still running.
    fn in_turn(cpus: &[Cpu], jobs: &[(u64, &[&[u32]])]) -> Vec<CpuShares> {
        let mut taken = CpuShares::new();
        let next = |&(millicores, near): &(u64, &[&[u32]])| {
            let chosen = choose(cpus, Cores(millicores), near, &taken);
            for (&cpu, share) in &chosen {
                *taken.entry(cpu).or_default() += share;
            }
            chosen
        };
        jobs.iter().map(next).collect()
    }

    #[test]
    fn fractions_share_a_cpu_and_leave_whole_ones_whole() {
        let cpus = [4, 5, 6, 7].map(|id| Cpu { id, core: id });
        let chosen = in_turn(&cpus, &[(500, &[]), (2000, &[]), (1500, &[]), (250, &[])]);
        let overbooked = [(4, 250)].into();
        let expected: [CpuShares; 4] = [
            [(7, 500)].into(),
            [(4, 1000), (5, 1000)].into(),
            [(6, 1000), (7, 500)].into(),
            overbooked,
        ];
        assert_eq!(chosen, expected);
    }

    #[test]
    fn jobs_get_whole_cores_on_the_sockets_of_their_cards() {
        // Two sockets of four cores, whose second threads are numbered from 8.
        let cpus: Vec<_> = (0..16).map(|id| Cpu { id, core: id % 8 }).collect();
        let first = &[0, 1, 2, 3, 8, 9, 10, 11][..];
        let second = &[4, 5, 6, 7, 12, 13, 14, 15][..];
        let jobs: [(u64, &[&[u32]]); 5] = [
            (4000, &[second]),
            (4000, &[first, second]),
            (1000, &[]),
            (2000, &[first]),
            (5000, &[]),
        ];
        let ids = |shares: CpuShares| shares.into_keys().collect::<Vec<_>>();
        assert_eq!(
            in_turn(&cpus, &jobs).into_iter().map(ids).collect::<Vec<_>>(),
            [&[4, 5, 12, 13][..], &[0, 6, 8, 14], &[1], &[2, 10], &[3, 7, 9, 11, 15]]
        );
    }
}
