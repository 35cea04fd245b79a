//! This machine's NUMA nodes. Linux shows CXL memory as a node with no CPUs.

use std::fs;

use crate::model::{MAX_NUMA_NODE, format_ranges};
use crate::rpc::proto::NumaNode;

const ROOT: &str = "/sys/devices/system/node";

/// The nodes in one of the kernel's lists, such as `has_memory`.
pub fn listed(list: &str) -> Vec<u32> {
    read_list(&fs::read_to_string(format!("{ROOT}/{list}")).unwrap_or_default())
}

/// Parses a list such as `0-1,4`.
pub fn read_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=MAX_NUMA_NODE.min(last.parse().ok()?))
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// Writes a list as the kernel does, which for a range is `0-31`.
pub fn write_list<'a>(numbers: impl IntoIterator<Item = &'a u32>) -> String {
    format_ranges(&numbers.into_iter().collect())
}

/// The NUMA nodes that have memory.
pub fn detect() -> Vec<NumaNode> {
    let with_cpus = listed("has_cpu");
    let node = |id| {
        let info = fs::read_to_string(format!("{ROOT}/node{id}/meminfo")).ok()?;
        let kib: u64 = info.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(NumaNode { id, memory_mib: kib >> 10, has_cpus: with_cpus.contains(&id) })
    };
    listed("has_memory").into_iter().filter_map(node).collect()
}

/// The sum of the counts that a line such as `anon N0=4096 N1=0` gives for `nodes`.
pub fn count_on(nodes: &[u32], line: &str) -> u64 {
    let count = |word: &str| {
        let (node, count) = word.strip_prefix('N')?.split_once('=')?;
        count.parse::<u64>().ok().filter(|_| node.parse().is_ok_and(|node| nodes.contains(&node)))
    };
    line.split_whitespace().filter_map(count).sum()
}

#[test]
fn the_kernels_lists_and_counts_are_read() {
    assert_eq!((read_list("0-1,4\n"), read_list("\n")), (vec![0, 1, 4], vec![]));
    assert_eq!(write_list(&[0, 1, 2, 4, 6, 8]), "0-2,4,6,8");
    assert_eq!(count_on(&[1, 12], "7f00 default anon=9 N0=4 N1=2 N12=3 kernelpagesize_kB=4"), 5);
}
