//! What this machine has.

use super::gpus::{self, Gpus};
use crate::model::{Cores, Memory, Name, expand_hosts};
use crate::rpc::proto::{Card, Inventory};

/// The system keeps a twentieth of the memory, up to this much.
const MAX_RESERVE: Memory = Memory(4096);

/// The short host name.
pub fn host_name() -> Name {
    let full = nix::unistd::gethostname().unwrap_or_default();
    let short = full.to_str().and_then(|name| name.split('.').next());
    let valid = short.and_then(|name| expand_hosts(name).ok()?.pop());
    valid.unwrap_or_else(|| "localhost".into())
}

/// The cores that this process may use, the memory less the system's reserve, and the GPUs.
pub fn detect(gpus: &Gpus) -> Inventory {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let bytes = nix::sys::sysinfo::sysinfo().map_or(0, |info| info.ram_total());
    let memory = Memory(bytes.min(cgroup_memory_limit().unwrap_or(u64::MAX)) >> 20);
    let card = |card: &gpus::Card| Card {
        r#type: card.kind.to_string(),
        uuid: Some(card.uuid.clone()),
        ..Card::default()
    };
    Inventory {
        millicores: Cores::whole(cores as u64).0,
        memory_mib: (memory - Memory(memory.0 / 20).min(MAX_RESERVE)).0,
        numa_nodes: super::numa::detect(),
        gpus: gpus.cards.iter().map(card).collect(),
        ..Inventory::default()
    }
}

/// The lowest memory limit of this process's cgroup and those above it, as in a container.
fn cgroup_memory_limit() -> Option<u64> {
    let limit = |group: &std::path::Path| {
        std::fs::read_to_string(group.join("memory.max")).ok()?.trim().parse().ok()
    };
    super::isolation::cgroup::own()?.ancestors().filter_map(limit).min()
}

/// The kernel's id for this boot.
pub fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
