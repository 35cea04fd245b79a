//! `sinfo`.

use std::ffi::OsString;

use super::format::{Field, Format, NO_LETTER, sort};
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

pub fn cpus(node: &Node) -> (u64, u64) {
    let cores = node.millicores.unwrap_or_default();
    ((cores.total - cores.free).div_ceil(Cores::ONE.0), cores.total.div_ceil(Cores::ONE.0))
}

/// Short, and long.
pub fn state(node: &Node) -> (&'static str, &'static str) {
    match (node.state(), cpus(node)) {
        (NodeState::Up, (0, _)) => ("idle", "idle"),
        (NodeState::Up, (used, all)) if used < all => ("mix", "mixed"),
        (NodeState::Up, _) => ("alloc", "allocated"),
        (NodeState::Draining, _) => ("drng", "draining"),
        (NodeState::Drained, _) => ("drain", "drained"),
        _ => ("down", "down"),
    }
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

/// Allocated, idle, other and total, from what each node has in use and in all.
fn tally(group: &NodeGroup, count: fn(&Node) -> (u64, u64)) -> String {
    let mut sums = [0; 3];
    for node in &group.nodes {
        let (used, all) = count(node);
        sums[0] += used;
        sums[if node.state() == NodeState::Up { 1 } else { 2 }] += all - used;
    }
    format!("{}/{}/{}/{}", sums[0], sums[1], sums[2], sums.iter().sum::<u64>())
}

fn first(group: &NodeGroup, value: fn(&Node) -> String) -> String {
    group.nodes.first().map_or("n/a".into(), value)
}

/// The fields that add up over a group, and so do not divide it.
const SUMS: &str = "DNCF";
const FIELDS: &[Field<NodeGroup>] = &[
    ('P', "Partition", "PARTITION", |group| {
        format!("{}{}", group.partition.name, if group.partition.is_default { "*" } else { "" })
    }),
    ('R', "PartitionName", "PARTITION", |group| group.partition.name.clone()),
    ('V', "Cluster", "CLUSTER", |_| CLUSTER.into()),
    ('a', "Available", "AVAIL", |_| "up".into()),
    ('l', "Time", "TIMELIMIT", |group| {
        group.partition.max_time_ms.map_or("infinite".into(), |most| duration(Millis(most), false))
    }),
    ('L', "DefaultTime", "DEFAULTTIME", |group| {
        group.partition.default_time_ms.map_or("n/a".into(), |most| duration(Millis(most), false))
    }),
    ('D', "Nodes", "NODES", |group| group.nodes.len().to_string()),
    ('N', "NodeList", "NODELIST", |group| {
        compress_hosts(group.nodes.iter().map(|node| &*node.name))
    }),
    ('C', "CPUsState", "CPUS(A/I/O/T)", |group| tally(group, cpus)),
    ('F', "NodeAIOT", "NODES(A/I/O/T)", |group| tally(group, |node| (cpus(node).0.min(1), 1))),
    ('n', "NodeHost", "HOSTNAMES", |group| first(group, |node| node.name.clone())),
    ('t', "StateCompact", "STATE", |group| first(group, |node| state(node).0.into())),
    ('T', "StateLong", "STATE", |group| first(group, |node| state(node).1.into())),
    ('c', "CPUs", "CPUS", |group| first(group, |node| cpus(node).1.to_string())),
    ('z', "SocketCoreThread", "S:C:T", |group| {
        first(group, |node| format!("1:{}:1", cpus(node).1))
    }),
    ('m', "Memory", "MEMORY", |group| {
        first(group, |node| node.memory_mib.unwrap_or_default().total.to_string())
    }),
    ('e', "FreeMem", "FREE_MEM", |group| {
        first(group, |node| node.memory_mib.unwrap_or_default().free.to_string())
    }),
    (NO_LETTER, "AllocMem", "ALLOCMEM", |group| {
        first(group, |node| used(&node.memory_mib.unwrap_or_default()).to_string())
    }),
    ('G', "Gres", "GRES", |group| first(group, gres)),
    (NO_LETTER, "GresUsed", "GRES_USED", |group| first(group, |node| gres_by(node, used))),
    ('f', "Features", "AVAIL_FEATURES", |group| {
        first(group, |node| or_null(Some(&node.tags.join(","))))
    }),
    ('E', "Reason", "REASON", |group| {
        first(group, |node| node.reason.clone().unwrap_or("none".into()))
    }),
    ('d', "Disk", "TMP_DISK", |_| "0".into()),
    ('w', "Weight", "WEIGHT", |_| "1".into()),
];

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    let style = STYLES.iter().find(|(options, _)| options.iter().all(|option| args.has(option)));
    let own = variable("SINFO_FORMAT").filter(|_| style.is_some_and(|style| style.0.is_empty()));
    let mut format = Format::of(
        &args,
        own.as_deref().or(style.map(|style| style.1)).unwrap_or_default(),
        FIELDS,
    )?;
    let mut client = connect().await?;
    let (config, mut nodes) = (client.config().await?, client.nodes().await?);
    let named = args.last("nodes").map(list_of_hosts).transpose()?;
    let states = args.list("states").join(",").to_lowercase();
    nodes.retain(|node| {
        named.as_ref().is_none_or(|names| names.contains(&node.name[..].into()))
            && (states.is_empty()
                || states.split(',').any(|wanted| [state(node).0, state(node).1].contains(&wanted)))
            && (!args.has("list-reasons") || node.reason.is_some())
    });

    let (mut groups, mut places) = (Vec::<NodeGroup>::new(), std::collections::BTreeMap::new());
    for partition in
        config.partitions.iter().filter(|partition| args.admits("partition", [&*partition.name]))
    {
        for node in nodes.iter().filter(|node| node.partitions.contains(&partition.name)) {
            let alone = NodeGroup { partition: partition.clone(), nodes: vec![node.clone()] };
            let dividing = format.columns.iter().filter(|column| !SUMS.contains(column.field.0));
            let mut key: Vec<_> = dividing.map(|column| column.field.3(&alone)).collect();
            key.extend(args.has("Node").then(|| format!("{} {}", node.name, partition.name)));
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
        "NP".contains(column.field.0) && !args.has("format") && !args.has("Format")
    }) {
        let widest = groups.iter().map(|group| column.field.3(group).len()).max();
        column.width = column.width.map(|width| width.max(widest.unwrap_or(0)));
    }
    say(format
        .heading(&args)
        .into_iter()
        .chain(groups.iter().map(|group| format.line(Some(group)))))
}
