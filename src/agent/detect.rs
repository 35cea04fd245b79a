//! What this machine has.

use std::ffi::OsStr;

use super::gpus::{Card, Survey};
use super::numa;
use crate::model::{Cores, GpuRole, Memory, Millis, Name, expand_hosts};
use crate::rpc::proto::{self, CardRole, Inventory, NumaNode};

/// The system keeps a twentieth of the memory, up to this much.
const MAX_RESERVE: Memory = Memory(4096);

/// The short host name.
pub fn host_name() -> Name {
    let full = nix::unistd::gethostname().unwrap_or_default();
    let short = full.to_str().and_then(|name| name.split('.').next());
    let valid = short.and_then(|name| expand_hosts(name).ok()?.pop());
    valid.unwrap_or_else(|| "localhost".into())
}

/// The machine's cores and memory, which are read once.
pub struct Hardware {
    /// Those that this process may use.
    cores: Cores,
    memory: Memory,
    memory_limit: Memory,
    numa_nodes: Vec<NumaNode>,
}

impl Hardware {
    pub fn detect() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let bytes = nix::sys::sysinfo::sysinfo().map_or(0, |info| info.ram_total());
        Self {
            cores: Cores::whole(cores as u64),
            memory: Memory(bytes >> 20),
            memory_limit: Memory(cgroup_memory_limit().unwrap_or(u64::MAX) >> 20),
            numa_nodes: numa::detect(),
        }
    }

    /// What there is for jobs, with the cards as they were last surveyed.
    pub fn inventory(&self, survey: &Survey) -> Inventory {
        // A card's own memory is neither the host's nor a pool's, even where Linux counts it.
        let is_a_cards = |node: &NumaNode| {
            !node.has_cpus && survey.cards.iter().any(|card| card.memory_node == Some(node.id))
        };
        let (of_cards, numa_nodes): (Vec<_>, _) =
            self.numa_nodes.iter().copied().partition(is_a_cards);
        let memory = self.memory - of_cards.iter().map(|node| Memory(node.memory_mib)).sum();
        let memory = memory.min(self.memory_limit);
        Inventory {
            millicores: self.cores.0,
            memory_mib: (memory - Memory(memory.0 / 20).min(MAX_RESERVE)).0,
            numa_nodes,
            gpus: survey.cards.iter().map(|card| describe(card, survey)).collect(),
            gpu_fault: survey.fault.clone(),
            simulated: false,
        }
    }
}

fn describe(card: &Card, survey: &Survey) -> proto::Card {
    let role = match card.role {
        GpuRole::Compute => CardRole::Compute,
        GpuRole::MigInstance => CardRole::MigInstance,
        GpuRole::Display => CardRole::Display,
    };
    proto::Card {
        r#type: card.kind.to_string(),
        uuid: Some(card.uuid.clone()),
        memory_mib: card.memory.map(|memory| memory.0),
        link_group: survey.link_group(card).map(|group| group as u32),
        role: role.into(),
        fault: card.fault.clone(),
    }
}

/// The lowest memory limit of the jobs' cgroup and those above it, as in a container.
fn cgroup_memory_limit() -> Option<u64> {
    let limit = |group: &std::path::Path| {
        std::fs::read_to_string(group.join("memory.max")).ok()?.trim().parse().ok()
    };
    super::isolation::subtree::around_jobs()?.ancestors().filter_map(limit).min()
}

/// Call it as the agent starts, since it gives the time of that.
pub fn describe_host() -> Option<proto::Host> {
    let kernel = nix::sys::utsname::uname().ok()?;
    let system = [kernel.sysname(), kernel.release(), kernel.version()].map(OsStr::to_string_lossy);
    let uptime = Millis::from(nix::sys::sysinfo::sysinfo().ok()?.uptime());
    Some(proto::Host {
        name: host_name().to_string(),
        architecture: kernel.machine().to_string_lossy().into(),
        operating_system: system.join(" "),
        booted_ms: (super::now() - uptime).0,
        agent_started_ms: super::now().0,
    })
}

pub fn load() -> Option<proto::HostLoad> {
    let system = nix::sys::sysinfo::sysinfo().ok()?;
    let (load_average, ..) = system.load_average();
    Some(proto::HostLoad { load_average, free_memory_mib: system.ram_unused() >> 20 })
}

/// The kernel's id for this boot.
pub fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}

#[test]
fn the_memory_of_a_grace_hoppers_gpu_is_not_the_hosts() {
    let node = |id, gib: u64, has_cpus| NumaNode { id, memory_mib: gib << 10, has_cpus };
    let hardware = Hardware {
        cores: Cores::ONE,
        memory: Memory(640 << 10),
        memory_limit: Memory::MAX,
        numa_nodes: vec![node(0, 480, true), node(1, 96, false), node(2, 64, false)],
    };
    let card = Card { memory_node: Some(1), ..Card::for_test(super::gpus::Vendor::Nvidia, "a") };
    let inventory = hardware.inventory(&Survey { cards: vec![card], ..Survey::default() });
    assert_eq!(inventory.memory_mib, (480 + 64 - 4) << 10);
    assert_eq!(inventory.numa_nodes, [node(0, 480, true), node(2, 64, false)]);
}
