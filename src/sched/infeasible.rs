//! Explaining why no node could ever hold a request.

use std::collections::BTreeSet;

use super::cluster::{Cluster, NodeClass};
use super::free::EmptyCluster;
use super::place::hosts;
use super::shape::{Shape, allowed_groups, cores_and_memory};
use crate::model::{Cores, Gpus, Label, Memory, NodeId, Request, Settings, suggestion};

/// One resource of a request, and how much of it a class of node offers.
struct Demand {
    wanted: u64,
    offered: u64,
    describe: Box<dyn Fn(u64) -> String>,
}

/// The cause, with the largest request that would fit.
pub fn explain(cluster: &Cluster, shape: &Shape, settings: &Settings) -> String {
    let request = &*shape.request;
    let allowed =
        |node: &NodeId| shape.allowed.as_ref().is_none_or(|allowed| allowed.contains(node.0));
    let in_use: BTreeSet<_> =
        cluster.members().filter(allowed).map(|node| cluster.node(node).class).collect();
    let classes: Vec<_> = in_use.into_iter().map(|at| &cluster.classes()[at]).collect();
    if classes.is_empty() && cluster.members().next().is_some() {
        return "its partition and its lists of nodes leave it no node: see `ttctl nodes`".into();
    } else if classes.is_empty() {
        return "the cluster has no nodes yet: start ttagent on one, or declare them in the cluster \
                file"
            .into();
    }
    if !request.rejected_nodes.is_empty() {
        return "the nodes that could hold it cannot run its user's jobs: ask an administrator"
            .into();
    }
    if let Some(cause) = unmatched_label(&classes, request) {
        return cause;
    }
    if cluster
        .members()
        .any(|node| hosts(cluster, &EmptyCluster(cluster), shape, shape.poolable, node))
    {
        let fewer =
            |nodes| Shape::new(Request { nodes, ..request.clone() }.into(), cluster, settings);
        let counts: Vec<u32> = (1..request.nodes).collect();
        let most = counts.partition_point(|&count| fewer(count).possible);
        return format!("it asks for {} nodes, and the most that fits is {most}", request.nodes);
    }
    let eligible = classes.into_iter().filter(|class| matches_labels(request, class));
    let table: Vec<_> = eligible.map(|class| demands(request, class, settings)).collect();
    too_large(&table)
}

fn matches_labels(request: &Request, class: &NodeClass) -> bool {
    match request.gpus {
        Gpus::ZERO => request.constraint.allows(|label| class.has(label)),
        _ => !allowed_groups(request, class).is_empty(),
    }
}

fn unmatched_label(classes: &[&NodeClass], request: &Request) -> Option<String> {
    let kinds: BTreeSet<&str> = classes.iter().flat_map(|c| &c.groups).map(|g| &*g.kind).collect();
    let devices: BTreeSet<&str> = classes.iter().flat_map(|c| &c.devices).map(|d| &*d.0).collect();
    if request.gpus > Gpus::ZERO && kinds.is_empty() {
        return Some(format!(
            "it asks for {}, and no node has any: the most that fits is 0",
            gpus(request.gpus.0)
        ));
    }
    if let Some(kind) = request.gpu_type.as_deref().filter(|kind| !kinds.contains(kind)) {
        return Some(format!("no node has a GPU of type '{kind}'; {}", suggestion(kind, kinds)));
    }
    if let Some(name) = request.devices.keys().find(|&name| !devices.contains(&**name)) {
        return Some(format!("no node has a device '{name}'; {}", suggestion(name, devices)));
    }
    if classes.iter().any(|class| matches_labels(request, class)) {
        return None;
    }
    let tags = classes.iter().flat_map(|class| &class.tags).map(|tag| &**tag);
    let known: Vec<_> = tags.chain(kinds).collect::<BTreeSet<_>>().into_iter().collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    let with = if request.gpus > Gpus::ZERO { " with such GPUs" } else { "" };
    Some(format!(
        "no node{with} meets the constraint '{}'; the GPU types and tags here are: {known}",
        request.constraint
    ))
}

fn gpus(thousandths: u64) -> String {
    format!("{} GPU{}", Gpus(thousandths), if thousandths == Gpus::ONE.0 { "" } else { "s" })
}

fn demands(request: &Request, class: &NodeClass, settings: &Settings) -> Vec<Demand> {
    let (cores, memory) = cores_and_memory(request, class, settings);
    let groups = allowed_groups(request, class);
    let counts = groups.iter().map(|&(at, _)| class.groups[at].cards.len() as u64);
    let cards = if request.mix_gpus { counts.sum() } else { counts.max().unwrap_or(0) };
    let one_type = if request.mix_gpus || groups.len() < 2 { "" } else { " of one type" };
    let pooled = if request.pool_memory { class.pool_size } else { Memory::ZERO };
    // Cores that follow from too many GPUs are not a second cause.
    let derived = request.cores.is_none() && Gpus::whole(cards) < request.gpus;
    let cores = if derived { cores.min(class.cores) } else { cores };

    let demand = |wanted, offered, describe| Demand { wanted, offered, describe };
    let mut demands = vec![
        demand(request.gpus.0, Gpus::whole(cards).0, Box::new(move |n| gpus(n) + one_type)),
        demand(cores.0, class.cores.0, Box::new(|n| format!("{} cores", Cores(n)))),
        demand(
            memory.0,
            (class.memory + pooled).0,
            Box::new(|n| format!("{} of memory", Memory(n))),
        ),
    ];
    for (name, &count) in &request.devices {
        let offered = class.device_index(name).map_or(0, |at| class.devices[at].1);
        let name: Label = name.clone();
        demands.push(demand(
            count.into(),
            offered.into(),
            Box::new(move |n| format!("{n} {name}")),
        ));
    }
    demands
}

/// Describes the class that falls short in the fewest resources, and by the least.
fn too_large(table: &[Vec<Demand>]) -> String {
    let shortfalls = table.iter().map(|demands| {
        demands.iter().filter(|demand| demand.offered < demand.wanted).collect::<Vec<_>>()
    });
    let nearness =
        |short: &[&Demand]| short.iter().map(|d| d.offered as f64 / d.wanted as f64).sum::<f64>();
    let nearest =
        shortfalls.min_by(|a, b| a.len().cmp(&b.len()).then(nearness(b).total_cmp(&nearness(a))));
    let list = |amount: fn(&Demand) -> u64| {
        let parts = nearest.iter().flatten().map(|demand| (demand.describe)(amount(demand)));
        parts.collect::<Vec<_>>().join(" and ")
    };
    format!(
        "it asks for {} per node, and the most that fits is {}",
        list(|d| d.wanted),
        list(|d| d.offered)
    )
}
