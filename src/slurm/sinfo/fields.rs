//! Every field of `sinfo`, in the order of Slurm's manual.

use std::rc::Rc;

use crate::model::{Millis, compress_hosts};
use crate::rpc::proto::{NodeState, Partition};
use crate::slurm::VERSION;
use crate::slurm::format::{Field, field, unset};
use crate::slurm::job_row::user_entry;
use crate::slurm::nodes::{NodeRow, STATES, load_text};
use crate::slurm::time::{brief, moment};
use crate::slurm::values::or_null;

/// One line of `sinfo`, which stands for the nodes of a partition that the format does not tell apart.
pub struct NodeGroup {
    pub partition: Rc<Partition>,
    /// There is at least one.
    pub nodes: Vec<Rc<NodeRow>>,
}

/// How many CPUs or nodes are in each state.
#[derive(Default)]
struct Tally {
    allocated: u64,
    idle: u64,
    /// What is unused on a node that is not up.
    other: u64,
}

impl NodeGroup {
    fn first(&self) -> &NodeRow {
        &self.nodes[0]
    }

    pub fn state_rank(&self) -> i64 {
        STATES.iter().position(|state| state.long == self.first().state().long).unwrap_or(0) as i64
    }

    /// `count` gives how many a node has in use, and how many in all.
    fn tally(&self, count: fn(&NodeRow) -> (u64, u64)) -> Tally {
        let mut tally = Tally::default();
        for row in &self.nodes {
            let (used, all) = count(row);
            tally.allocated += used;
            let rest =
                if row.node.state() == NodeState::Up { &mut tally.idle } else { &mut tally.other };
            *rest += all.saturating_sub(used);
        }
        tally
    }

    fn node_tally(&self) -> Tally {
        self.tally(|row| (row.allocated_cpus().min(1), 1))
    }

    /// The least of the nodes' values, and a `+` if some have more.
    fn at_least(&self, value: fn(&NodeRow) -> u64) -> String {
        let least = self.nodes.iter().map(|row| value(row)).min().unwrap_or(0);
        format!("{least}{}", if self.nodes.iter().any(|row| value(row) > least) { "+" } else { "" })
    }

    /// The least and the most of the values that are known.
    fn range(&self, value: fn(&NodeRow) -> Option<u64>, text: fn(u64) -> String) -> String {
        let known = || self.nodes.iter().filter_map(|row| value(row));
        match known().min().zip(known().max()) {
            None => "N/A".into(),
            Some((least, most)) if least == most => text(least),
            Some((least, most)) => format!("{}-{}", text(least), text(most)),
        }
    }
}

impl Tally {
    fn text(&self) -> String {
        let Self { allocated, idle, other } = self;
        format!("{allocated}/{idle}/{other}/{}", allocated + idle + other)
    }
}

fn groups(group: &NodeGroup) -> String {
    let allowed = group.partition.only_for.as_ref().map(|members| members.groups.join(","));
    allowed.filter(|list| !list.is_empty()).unwrap_or("all".into())
}

fn drained_by_with_uid(group: &NodeGroup) -> String {
    match &group.first().node.drained_by {
        Some(name) => user_entry(name).map_or(name.clone(), |user| format!("{name}({})", user.uid)),
        None => "Unknown".into(),
    }
}

fn name(group: &NodeGroup) -> String {
    group.first().node.name.clone()
}

fn features(group: &NodeGroup) -> String {
    or_null(&group.first().features())
}

fn cpus(group: &NodeGroup) -> String {
    group.at_least(NodeRow::cpus)
}

/// A node's CPUs are counted, and not mapped, so each is shown as one socket of single-threaded cores.
pub const FIELDS: &[Field<NodeGroup>] = &[
    field("AllocMem", "ALLOCMEM", |group| group.first().allocated_memory().to_string()),
    unset("AllocNodes", "ALLOCNODES", "all").letter('S'),
    unset("Available", "AVAIL", "up").letter('a'),
    unset("Cluster", "CLUSTER", "N/A").letter('V'),
    unset("Comment", "COMMENT", "(null)"),
    field("Cores", "CORES", cpus).letter('Y'),
    field("CPUs", "CPUS", cpus).letter('c'),
    field("CPUsLoad", "CPU_LOAD", |group: &NodeGroup| group.range(NodeRow::load, load_text))
        .letter('O'),
    field("CPUsState", "CPUS(A/I/O/T)", |group: &NodeGroup| {
        group.tally(|row| (row.allocated_cpus(), row.cpus())).text()
    })
    .letter('C'),
    field("DefaultTime", "DEFAULTTIME", |group: &NodeGroup| {
        group.partition.default_time_ms.map_or("n/a".into(), |time| brief(Millis(time)))
    })
    .letter('L')
    .sorted_by(|group| group.partition.default_time_ms.unwrap_or(i64::MAX)),
    unset("Disk", "TMP_DISK", "0").letter('d'),
    unset("Extra", "EXTRA", "(null)"),
    field("Features", "AVAIL_FEATURES", features).letter('f'),
    field("features_act", "ACTIVE_FEATURES", features).letter('b'),
    field("FreeMem", "FREE_MEM", |group: &NodeGroup| {
        group.range(NodeRow::free_memory, |mib| mib.to_string())
    })
    .letter('e'),
    field("Gres", "GRES", |group: &NodeGroup| or_null(&group.first().gres())).letter('G'),
    field("GresUsed", "GRES_USED", |group| or_null(&group.first().gres_used())),
    field("Groups", "GROUPS", groups).letter('g'),
    unset("MaxCPUsPerNode", "MAX_CPUS_PER_NODE", "UNLIMITED").letter('B'),
    field("Memory", "MEMORY", |group: &NodeGroup| group.at_least(NodeRow::memory)).letter('m'),
    field("NodeAddr", "NODE_ADDR", name).letter('o'),
    field("NodeAI", "NODES(A/I)", |group: &NodeGroup| {
        format!("{}/{}", group.node_tally().allocated, group.node_tally().idle)
    })
    .letter('A'),
    field("NodeAIOT", "NODES(A/I/O/T)", |group: &NodeGroup| group.node_tally().text()).letter('F'),
    field("NodeHost", "HOSTNAMES", name).letter('n'),
    field("NodeList", "NODELIST", |group: &NodeGroup| {
        compress_hosts(group.nodes.iter().map(|row| &*row.node.name))
    })
    .letter('N'),
    field("Nodes", "NODES", |group: &NodeGroup| group.nodes.len().to_string()).letter('D'),
    unset("OverSubscribe", "OVERSUBSCRIBE", "NO").letter('h'),
    field("Partition", "PARTITION", |group: &NodeGroup| {
        format!("{}{}", group.partition.name, if group.partition.is_default { "*" } else { "" })
    })
    .letter('P'),
    field("PartitionName", "PARTITION", |group: &NodeGroup| group.partition.name.clone())
        .letter('R'),
    unset("Port", "PORT", "0"),
    unset("PreemptMode", "PREEMPT_MODE", "OFF").letter('M'),
    unset("Priority", "PRIO_TIER", "1"),
    unset("PriorityJobFactor", "PRIO_JOB_FACTOR", "1").letter('I'),
    unset("PriorityTier", "PRIO_TIER", "1").letter('p'),
    field("Reason", "REASON", |group: &NodeGroup| group.first().reason().unwrap_or("none".into()))
        .letter('E'),
    unset("Root", "ROOT", "no").letter('r'),
    unset("Size", "JOB_SIZE", "1-infinite").letter('s'),
    field("SocketCoreThread", "S:C:T", |group: &NodeGroup| format!("1:{}:1", cpus(group)))
        .letter('z'),
    unset("Sockets", "SOCKETS", "1").letter('X'),
    field("StateCompact", "STATE", |group: &NodeGroup| group.first().state().short.into())
        .letter('t')
        .sorted_by(NodeGroup::state_rank),
    field("StateLong", "STATE", |group: &NodeGroup| group.first().state().long.into())
        .letter('T')
        .sorted_by(NodeGroup::state_rank),
    field("StateComplete", "STATECOMPLETE", |group| {
        group.first().state_with_flags().to_lowercase()
    }),
    unset("Threads", "THREADS", "1").letter('Z'),
    field("Time", "TIMELIMIT", |group: &NodeGroup| {
        group.partition.max_time_ms.map_or("infinite".into(), |most| brief(Millis(most)))
    })
    .letter('l')
    .sorted_by(|group| group.partition.max_time_ms.unwrap_or(i64::MAX)),
    field("TimeStamp", "TIMESTAMP", |group: &NodeGroup| {
        moment(group.first().node.drained_ms, "Unknown")
    })
    .letter('H')
    .sorted_by(|group| group.first().node.drained_ms()),
    field("User", "USER", |group: &NodeGroup| {
        group.first().node.drained_by.clone().unwrap_or("Unknown".into())
    })
    .letter('u'),
    field("UserLong", "USER", drained_by_with_uid).letter('U'),
    unset("Version", "VERSION", VERSION).letter('v'),
    unset("Weight", "WEIGHT", "1").letter('w'),
];
