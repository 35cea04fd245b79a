//! Moving a job's pages between NUMA nodes, a little at a time.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::agent::{numa, sys};

/// How many pages one system call handles.
const BATCH: usize = 2048;
/// The longest that the supervisor is kept from its other duties.
const SLICE: Duration = Duration::from_millis(200);

/// A mapping, or what is left of it to look at.
#[derive(Debug, PartialEq)]
struct Region {
    pid: Pid,
    start: usize,
    end: usize,
    /// How many of its pages are still to be found on the source nodes.
    pages: u64,
}

/// One pass over all of a job's mappings, which moves pages from one set of NUMA nodes to another.
pub struct PageMigration {
    from: Vec<u32>,
    /// The target nodes take turns, and the next is first.
    to: Vec<u32>,
    regions: Vec<Region>,
    pub moved_any: bool,
}

impl PageMigration {
    pub fn begin(processes: &[Pid], from: &[u32], to: &[u32]) -> Self {
        let regions = processes.iter().flat_map(|&pid| {
            let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
            let [maps, numa_maps] = ["maps", "numa_maps"].map(read);
            regions(
                pid,
                &String::from_utf8_lossy(&maps),
                &String::from_utf8_lossy(&numa_maps),
                from,
            )
        });
        let mut regions: Vec<_> = regions.collect();
        // The largest go first, which leaves stacks and small heaps near the cores.
        regions.sort_by_key(|region| region.pages);
        Self { from: from.into(), to: to.into(), regions, moved_any: false }
    }

    pub fn is_over(&self) -> bool {
        self.regions.is_empty()
    }

    pub fn takes_from(&self, nodes: &[u32]) -> bool {
        self.from == nodes
    }

    /// Moves about `bytes`, or as much as there is time for.
    pub fn advance(&mut self, bytes: u64) {
        let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |size| size as usize);
        let began = Instant::now();
        let mut wanted = bytes.div_ceil(page as u64) as usize;
        while wanted > 0
            && began.elapsed() < SLICE
            && let Some(region) = self.regions.last_mut()
        {
            let batch: Vec<_> = (region.start..region.end).step_by(page).take(BATCH).collect();
            // An error means that the process has gone.
            let places = sys::move_pages(region.pid, &batch, None).unwrap_or_default();
            let is_source = |place: &i32| self.from.iter().any(|&node| node as i32 == *place);
            let found = batch.iter().zip(&places).filter(|(_, place)| is_source(place));
            let found: Vec<_> = found.map(|(&address, _)| address).take(wanted).collect();
            let last = if found.len() == wanted { found.last() } else { batch.last() };
            region.start = last.map_or(region.end, |last| last + page);
            region.pages = region.pages.saturating_sub(found.len() as u64);
            if !found.is_empty()
                && let Some(&target) = self.to.first()
            {
                let places = sys::move_pages(region.pid, &found, Some(target)).unwrap_or_default();
                self.moved_any |= places.contains(&(target as i32));
                wanted -= found.len();
                self.to.rotate_left(1);
            }
            if places.is_empty() || region.pages == 0 || region.start >= region.end {
                self.regions.pop();
            }
        }
    }
}

/// The mappings of the process's own memory that have pages on `nodes`. Those of files are left
/// alone, since other jobs may share them.
fn regions(pid: Pid, maps: &str, numa_maps: &str, nodes: &[u32]) -> Vec<Region> {
    let address = |text| usize::from_str_radix(text, 16).ok();
    let range = |line| {
        let (start, end) = str::split(line, ' ').next()?.split_once('-')?;
        Some((address(start)?, address(end)?))
    };
    let ends: BTreeMap<_, _> = maps.lines().filter_map(range).collect();
    let region = |line| {
        let file = str::split(line, ' ').find_map(|word| word.strip_prefix("file="));
        let shared = ["/dev/shm/", "/dev/zero", "/memfd:", "/SYSV"];
        let own = file.is_none_or(|path| shared.iter().any(|start| path.starts_with(start)));
        let start = address(line.split(' ').next()?)?;
        let pages = numa::count_on(nodes, line);
        (own && pages > 0).then_some(Region { pid, start, end: *ends.get(&start)?, pages })
    };
    numa_maps.lines().filter_map(region).collect()
}

#[test]
fn only_a_jobs_own_pages_on_the_source_nodes_are_chosen() {
    let maps = "1000-2000 r-xp 0 08:01 7 /lib/libc.so\n3000-9000 rw-p 0 00:00 0\n\
                a000-c000 rw-s 0 00:01 9 /dev/shm/x\nd000-e000 rw-p 0 00:00 0\n";
    let numa_maps = "1000 default file=/lib/libc.so mapped=1 N0=1\n3000 default anon=5 N0=3 N1=2\n\
                     a000 default file=/dev/shm/x dirty=2 N0=2\nd000 default anon=1 N1=1\n";
    let pid = Pid::from_raw(7);
    let region = |start, end, pages| Region { pid, start, end, pages };
    assert_eq!(
        regions(pid, maps, numa_maps, &[0]),
        [region(0x3000, 0x9000, 3), region(0xa000, 0xc000, 2)]
    );
}
