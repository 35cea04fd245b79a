//! `sinfo`.

use std::ffi::OsString;

use super::format::{Field, Format, NO_LETTER, field, sort};
use super::getopt::{OptionTable, only_options};
use super::squeue::or_null;
use super::values::duration;
use super::{CLUSTER, Outcome, connect, say, variable};
use crate::model::{Cores, Gpus, Millis, compress_hosts, list_of_hosts};
use crate::rpc::proto::{Amount, Node, NodeState, Partition};

const OPTIONS: OptionTable = OptionTable {
    used: &["a,all M,clusters|cluster= o,format= O,Format= R,list-reasons l,long N,Node n,nodes= \
        h,noheader p,partition= S,sort= t,states= s,summarize"],
    harmless: "v,verbose e,exact hide local noconvert",
    refused: "d,dead i,iterate= json yaml r,responding T,reservation",
};
/// The default formats. The first whose options were all given is used.
const STYLES: [(&[&str], &str); 6] = [
    (&["Node", "long"], "%8N %.7D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
    (&["Node"], "%8N %.6D %.9P %6t"),
    (&["summarize"], "%9P %.5a %.10l %.16F %N"),
    (&["list-reasons"], "%20E %N"),
    (&["long"], "%9P %.5a %.10l %.6D %.11T %N"),
    (&[], "%9P %.5a %.10l %.6D %.6t %N"),
];

/// One line of `sinfo`, which stands for the nodes of a partition that the format does not tell
/// apart.
struct NodeGroup {
    partition: Partition,
    nodes: Vec<Node>,
}

/// Counts how many CPUs or nodes are allocated, and how many there are.
pub struct InUse {
    pub used: u64,
    pub all: u64,
}

/// Slurm's two spellings of a node's state.
pub struct StateName {
    short: &'static str,
    pub long: &'static str,
}

pub fn cpus(node: &Node) -> InUse {
    let cores = node.millicores.unwrap_or_default();
    InUse {
        used: (cores.total - cores.free).div_ceil(Cores::ONE.0),
        all: cores.total.div_ceil(Cores::ONE.0),
    }
}

pub fn state(node: &Node) -> StateName {
    let InUse { used, all } = cpus(node);
    let (short, long) = match node.state() {
        NodeState::Up if used == 0 => ("idle", "idle"),
        NodeState::Up if used < all => ("mix", "mixed"),
        NodeState::Up => ("alloc", "allocated"),
        NodeState::Draining => ("drng", "draining"),
        NodeState::Drained => ("drain", "drained"),
        _ => ("down", "down"),
    };
    StateName { short, long }
}

fn used(amount: &Amount) -> u64 {
    amount.total.saturating_sub(amount.free)
}

pub fn gres(node: &Node) -> String {
    gres_by(node, |amount| amount.total)
}

fn gres_by(node: &Node, count: fn(&Amount) -> u64) -> String {
    let gpus = node
        .gpu_thousandths
        .iter()
        .map(|(kind, amount)| format!("gpu:{kind}:{}", Gpus(count(amount))));
    let devices = node.devices.iter().map(|(name, amount)| format!("{name}:{}", count(amount)));
    or_null(Some(&gpus.chain(devices).collect::<Vec<_>>().join(",")))
}

/// Formats the group's counts as allocated/idle/other/total. What is unused on a node that is not
/// up counts as other.
fn tally(group: &NodeGroup, count: fn(&Node) -> InUse) -> String {
    let mut allocated = 0;
    let mut idle = 0;
    let mut other = 0;
    for node in &group.nodes {
        let InUse { used, all } = count(node);
        allocated += used;
        if node.state() == NodeState::Up {
            idle += all - used;
        } else {
            other += all - used;
        }
    }
    format!("{allocated}/{idle}/{other}/{}", allocated + idle + other)
}

fn first(group: &NodeGroup, value: fn(&Node) -> String) -> String {
    group.nodes.first().map_or("n/a".into(), value)
}

/// The fields that add up over a group, and so do not divide it.
const SUMS: &str = "DNCF";
const FIELDS: &[Field<NodeGroup>] = &[
    field('P', "Partition", "PARTITION", |group| {
        format!("{}{}", group.partition.name, if group.partition.is_default { "*" } else { "" })
    }),
    field('R', "PartitionName", "PARTITION", |group| group.partition.name.clone()),
    field('V', "Cluster", "CLUSTER", |_| CLUSTER.into()),
    field('a', "Available", "AVAIL", |_| "up".into()),
    field('l', "Time", "TIMELIMIT", |group| {
        group.partition.max_time_ms.map_or("infinite".into(), |most| duration(Millis(most), false))
    }),
    field('L', "DefaultTime", "DEFAULTTIME", |group| {
        group.partition.default_time_ms.map_or("n/a".into(), |most| duration(Millis(most), false))
    }),
    field('D', "Nodes", "NODES", |group| group.nodes.len().to_string()),
    field('N', "NodeList", "NODELIST", |group| {
        compress_hosts(group.nodes.iter().map(|node| &*node.name))
    }),
    field('C', "CPUsState", "CPUS(A/I/O/T)", |group| tally(group, cpus)),
    field('F', "NodeAIOT", "NODES(A/I/O/T)", |group| {
        tally(group, |node| InUse { used: cpus(node).used.min(1), all: 1 })
    }),
    field('n', "NodeHost", "HOSTNAMES", |group| first(group, |node| node.name.clone())),
    field('t', "StateCompact", "STATE", |group| first(group, |node| state(node).short.into())),
    field('T', "StateLong", "STATE", |group| first(group, |node| state(node).long.into())),
    field('c', "CPUs", "CPUS", |group| first(group, |node| cpus(node).all.to_string())),
    field('z', "SocketCoreThread", "S:C:T", |group| {
        first(group, |node| format!("1:{}:1", cpus(node).all))
    }),
    field('m', "Memory", "MEMORY", |group| {
        first(group, |node| node.memory_mib.unwrap_or_default().total.to_string())
    }),
    field('e', "FreeMem", "FREE_MEM", |group| {
        first(group, |node| node.memory_mib.unwrap_or_default().free.to_string())
    }),
    field(NO_LETTER, "AllocMem", "ALLOCMEM", |group| {
        first(group, |node| used(&node.memory_mib.unwrap_or_default()).to_string())
    }),
    field('G', "Gres", "GRES", |group| first(group, gres)),
    field(NO_LETTER, "GresUsed", "GRES_USED", |group| first(group, |node| gres_by(node, used))),
    field('f', "Features", "AVAIL_FEATURES", |group| {
        first(group, |node| or_null(Some(&node.tags.join(","))))
    }),
    field('E', "Reason", "REASON", |group| {
        first(group, |node| node.reason.clone().unwrap_or("none".into()))
    }),
    field('d', "Disk", "TMP_DISK", |_| "0".into()),
    field('w', "Weight", "WEIGHT", |_| "1".into()),
];

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    let style = STYLES.iter().find(|(options, _)| options.iter().all(|option| args.has(option)));
    let is_plain = style.is_some_and(|(options, _)| options.is_empty());
    let own = variable("SINFO_FORMAT").filter(|_| is_plain);
    let default = own.as_deref().or(style.map(|&(_, format)| format)).unwrap_or_default();
    let mut format = Format::of(&args, default, FIELDS)?;
    let mut client = connect().await?;
    let config = client.config().await?;
    let mut nodes = client.nodes().await?;
    let named = args.last("nodes").map(list_of_hosts).transpose()?;
    let states = args.list("states").join(",").to_lowercase();
    nodes.retain(|node| {
        named.as_ref().is_none_or(|names| names.contains(&node.name[..].into()))
            && (states.is_empty()
                || states
                    .split(',')
                    .any(|wanted| [state(node).short, state(node).long].contains(&wanted)))
            && (!args.has("list-reasons") || node.reason.is_some())
    });

    // Nodes share a group if they show the same values. `places` maps those to the group's index.
    let mut groups: Vec<NodeGroup> = Vec::new();
    let mut places = std::collections::BTreeMap::new();
    for partition in
        config.partitions.iter().filter(|partition| args.admits("partition", [&*partition.name]))
    {
        for node in nodes.iter().filter(|node| node.partitions.contains(&partition.name)) {
            let alone = NodeGroup { partition: partition.clone(), nodes: vec![node.clone()] };
            let dividing =
                format.columns.iter().filter(|column| !SUMS.contains(column.field.letter));
            let mut key: Vec<_> = dividing.map(|column| (column.field.value)(&alone)).collect();
            if args.has("Node") {
                key.push(format!("{} {}", node.name, partition.name));
            }
            let place = *places.entry(key).or_insert(groups.len());
            match groups.get_mut(place) {
                Some(group) if group.nodes.iter().any(|known| known.name == node.name) => {}
                Some(group) => group.nodes.push(node.clone()),
                None => groups.push(alone),
            }
        }
    }
    sort(
        &mut groups,
        args.last("sort").unwrap_or(if args.has("Node") { "N" } else { "" }),
        FIELDS,
    )?;
    // Slurm's own formats leave room for the longest name.
    for column in format.columns.iter_mut().filter(|column| {
        "NP".contains(column.field.letter) && !args.has("format") && !args.has("Format")
    }) {
        let widest = groups.iter().map(|group| (column.field.value)(group).len()).max();
        column.width = column.width.map(|width| width.max(widest.unwrap_or(0)));
    }
    say(format
        .heading(&args)
        .into_iter()
        .chain(groups.iter().map(|group| format.line(Some(group)))))
}
