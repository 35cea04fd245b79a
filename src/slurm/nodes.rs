//! A node in Slurm's terms, as `sinfo` and `scontrol` show it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Outcome;
use super::tres::{Tres, whole_cpus};
use crate::model::{Gpus, TaskSet, format_ranges, list_of_hosts};
use crate::rpc::Client;
use crate::rpc::proto::{Host, Node, NodeState};

pub struct NodeRow {
    pub node: Node,
    /// Whether a maintenance window is open on it.
    in_maintenance: bool,
    /// Whether any advance reservation is.
    is_reserved: bool,
}

/// Slurm's two spellings of a node's state.
#[derive(Clone, Copy)]
pub struct StateName {
    pub short: &'static str,
    pub long: &'static str,
}

/// In the order in which `sinfo` sorts them.
pub const STATES: [StateName; 8] =
    [IDLE, ALLOCATED, MIXED, RESERVED, DRAINED, DRAINING, DOWN, MAINTENANCE];
const IDLE: StateName = StateName { short: "idle", long: "idle" };
const ALLOCATED: StateName = StateName { short: "alloc", long: "allocated" };
const MIXED: StateName = StateName { short: "mix", long: "mixed" };
const RESERVED: StateName = StateName { short: "resv", long: "reserved" };
const DRAINED: StateName = StateName { short: "drain", long: "drained" };
const DRAINING: StateName = StateName { short: "drng", long: "draining" };
const DOWN: StateName = StateName { short: "down", long: "down" };
const MAINTENANCE: StateName = StateName { short: "maint", long: "maint" };

/// Fetches every node, or those that `names` lists.
pub async fn fetch(client: &mut Client, names: Option<&str>) -> Outcome<Vec<Rc<NodeRow>>> {
    let wanted: Option<BTreeSet<_>> =
        names.map(list_of_hosts).transpose()?.map(BTreeSet::from_iter);
    let all = client.reservations().await?;
    let now = all.clock.unwrap_or_default().now_ms;
    let mut reserved = BTreeSet::new();
    let mut in_maintenance = BTreeSet::new();
    for open in all.reservations.iter().filter(|it| it.start_ms <= now && it.devices.is_empty()) {
        let nodes = list_of_hosts(&open.nodes).unwrap_or_default();
        in_maintenance.extend(nodes.iter().filter(|_| open.maintenance.is_some()).cloned());
        reserved.extend(nodes);
    }
    let mut nodes = client.nodes().await?;
    nodes.retain(|node| wanted.as_ref().is_none_or(|names| names.contains(&*node.name)));
    let row = |node: Node| NodeRow {
        in_maintenance: in_maintenance.contains(&*node.name),
        is_reserved: reserved.contains(&*node.name),
        node,
    };
    Ok(nodes.into_iter().map(row).map(Rc::new).collect())
}

impl NodeRow {
    pub fn cpus(&self) -> u64 {
        whole_cpus(self.node.millicores.unwrap_or_default().total)
    }

    pub fn allocated_cpus(&self) -> u64 {
        let cores = self.node.millicores.unwrap_or_default();
        whole_cpus(cores.total.saturating_sub(cores.free))
    }

    /// In MiB, as are the next two.
    pub fn memory(&self) -> u64 {
        self.node.memory_mib.unwrap_or_default().total
    }

    pub fn allocated_memory(&self) -> u64 {
        self.memory().saturating_sub(self.node.memory_mib.unwrap_or_default().free)
    }

    /// By the kernel's count. It is absent while the node is down.
    pub fn free_memory(&self) -> Option<u64> {
        self.node.load.map(|load| load.free_memory_mib)
    }

    /// In hundredths.
    pub fn load(&self) -> Option<u64> {
        self.node.load.map(|load| (load.load_average * 100.0) as u64)
    }

    pub fn host(&self) -> Host {
        self.node.host.clone().unwrap_or_default()
    }

    /// What its jobs make of it, whether or not it is drained or reserved.
    pub fn base_state(&self) -> StateName {
        match self.allocated_cpus() {
            _ if self.node.state() == NodeState::Down => DOWN,
            0 => IDLE,
            used if used < self.cpus() => MIXED,
            _ => ALLOCATED,
        }
    }

    pub fn state(&self) -> StateName {
        let is_idle = self.base_state().long == IDLE.long;
        match self.node.state() {
            NodeState::Draining => DRAINING,
            NodeState::Drained => DRAINED,
            _ if is_idle && self.in_maintenance => MAINTENANCE,
            _ if is_idle && self.is_reserved => RESERVED,
            _ => self.base_state(),
        }
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let is_drained = matches!(self.node.state(), NodeState::Draining | NodeState::Drained)
            || self.node.drained_ms.is_some();
        let flags = [
            ("DRAIN", is_drained),
            ("MAINTENANCE", self.in_maintenance),
            ("RESERVED", self.is_reserved),
            ("NOT_RESPONDING", self.node.state() == NodeState::Down),
        ];
        flags.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name).collect()
    }

    /// As in `MIXED+DRAIN`.
    pub fn state_with_flags(&self) -> String {
        let base = self.base_state().long.to_uppercase();
        self.flags().into_iter().fold(base, |state, flag| state + "+" + flag)
    }

    /// Why it takes no work, without the name of whoever drained it.
    pub fn reason(&self) -> Option<String> {
        let by = format!(" (by {})", self.node.drained_by());
        self.node.reason.as_ref().map(|reason| reason.replace(&by, ""))
    }

    pub fn features(&self) -> String {
        self.node.tags.join(",")
    }

    pub fn gres(&self) -> String {
        let gpus = self
            .node
            .gpu_thousandths
            .iter()
            .map(|(kind, amount)| format!("gpu:{kind}:{}", Gpus(amount.total)));
        let devices =
            self.node.devices.iter().map(|(name, amount)| format!("{name}:{}", amount.total));
        gpus.chain(devices).collect::<Vec<_>>().join(",")
    }

    fn leased_cards(&self, kind: &str) -> TaskSet {
        (0..)
            .zip(&self.node.cards)
            .filter(|(_, card)| card.leased && card.r#type == kind)
            .map(|(index, _)| index)
            .collect()
    }

    pub fn gres_used(&self) -> String {
        let gpus = self
            .node
            .gpu_thousandths
            .keys()
            .map(|kind| gres_with_indices(kind, &self.leased_cards(kind)));
        let devices =
            self.node.devices.iter().map(|(name, amount)| {
                format!("{name}:{}", amount.total.saturating_sub(amount.free))
            });
        gpus.chain(devices).collect::<Vec<_>>().join(",")
    }

    pub fn tres(&self) -> Tres {
        let mut tres = Tres {
            cpus: self.cpus(),
            memory_mib: self.memory(),
            billing: self.cpus(),
            ..Tres::default()
        };
        for card in &self.node.cards {
            tres.add_gpus(Some(&card.r#type), 1);
        }
        tres
    }

    pub fn allocated_tres(&self) -> Tres {
        let mut tres = Tres {
            cpus: self.allocated_cpus(),
            memory_mib: self.allocated_memory(),
            ..Tres::default()
        };
        for card in self.node.cards.iter().filter(|card| card.leased) {
            tres.add_gpus(Some(&card.r#type), 1);
        }
        tres
    }
}

/// What the nodes have in all.
pub fn total_tres<'a>(nodes: impl IntoIterator<Item = &'a Rc<NodeRow>>) -> Tres {
    let mut total = Tres::default();
    for node in nodes {
        total.cpus += node.cpus();
        total.billing += node.cpus();
        total.memory_mib += node.memory();
        total.nodes += 1;
        for card in &node.node.cards {
            total.add_gpus(Some(&card.r#type), 1);
        }
    }
    total
}

/// As in `gpu:a100:2(IDX:0-1)`.
pub fn gres_with_indices(kind: &str, cards: &TaskSet) -> String {
    let indices = if cards.is_empty() { "N/A".into() } else { format_ranges(cards) };
    format!("gpu:{kind}:{}(IDX:{indices})", cards.len())
}

/// Formats a load that is in hundredths.
pub fn load_text(hundredths: u64) -> String {
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}
