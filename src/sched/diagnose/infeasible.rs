//! Why a job could not run even if every known node were up and idle.

use std::collections::BTreeSet;

use super::deficit::{Deficit, Resource};
use crate::model::{
    Constraint, Gpus, GuestRule, Guests, Label, Memory, Name, NodeId, Request, Settings,
};
use crate::sched::place::{NodeFilter, allowed_groups, cores_and_memory, hosts, match_request};
use crate::sched::state::{EmptyCluster, JobInfo, NodeClass, SchedState, ShapeKey};

/// Each `known` is what the nodes that the job may use do have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Infeasible {
    /// The cluster has none yet.
    NoNodes,
    /// The job's partitions and lists of nodes leave none.
    NoNodeAllowed,
    /// It would fit, but for the terms on which these nodes take guests.
    GuestRefused(GuestRule),
    /// Every node that could hold it has turned its user away.
    UserRejected,
    NoGpus {
        wanted: Gpus,
    },
    UnknownGpuType {
        kind: Label,
        known: BTreeSet<Label>,
    },
    /// `most` is absent if the memory of no such card is known.
    GpuMemory {
        wanted: Memory,
        most: Option<Memory>,
    },
    UnknownDevice {
        name: Label,
        known: BTreeSet<Label>,
    },
    ConstraintUnmet {
        constraint: Constraint,
        wants_gpus: bool,
        known: BTreeSet<Label>,
    },
    TooManyNodes {
        wanted: u32,
        most: usize,
    },
    /// One lease is too large for any node.
    TooLarge(TooLarge),
}

/// How the class of node that comes nearest falls short.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TooLarge {
    pub deficits: Vec<Deficit>,
    /// Whether the node has GPUs of several types, and the job's must be of one.
    pub gpus_of_one_type: bool,
    /// Whether the node has several sizes of one type, and the job's must be of one size.
    pub gpus_of_one_size: bool,
}

/// Absent if the job could run.
pub fn infeasible(state: &SchedState, job: &JobInfo) -> Option<Infeasible> {
    (!state.shape(job).possible).then(|| cause(state, job))
}

fn cause(state: &SchedState, job: &JobInfo) -> Infeasible {
    let cluster = state.cluster();
    let shape = state.shape(job);
    let request = &*shape.request;
    let is_allowed = |node: &NodeId| shape.allowed.as_ref().is_none_or(|set| set.contains(node.0));
    let in_use: BTreeSet<_> =
        cluster.members().filter(is_allowed).map(|node| cluster.node(node).class).collect();
    let classes: Vec<_> = in_use.into_iter().map(|index| &cluster.classes()[index]).collect();

    if cluster.members().next().is_none() {
        return Infeasible::NoNodes;
    }
    if let Some(rule) = guest_rule_in_the_way(state, job) {
        return Infeasible::GuestRefused(rule.clone());
    }
    if classes.is_empty() {
        return Infeasible::NoNodeAllowed;
    }
    if !request.rejected_nodes.is_empty() {
        return Infeasible::UserRejected;
    }
    if let Some(cause) = unmatched_label(&classes, request) {
        return cause;
    }
    let empty = EmptyCluster(cluster);
    if cluster
        .members()
        .any(|node| hosts(cluster, &empty, shape, NodeFilter::any(shape.poolable), node))
    {
        let fits_with = |nodes| {
            let request = Request { nodes, ..request.clone() }.into();
            match_request(ShapeKey { request, ..shape.key() }, cluster, state.settings()).possible
        };
        let counts: Vec<u32> = (1..request.nodes).collect();
        let most = counts.partition_point(|&count| fits_with(count));
        return Infeasible::TooManyNodes { wanted: request.nodes, most };
    }

    // The nearest class falls short in the fewest resources, and then by the least.
    let coverage = |class: &TooLarge| class.deficits.iter().map(Deficit::coverage).sum::<f64>();
    let nearest = classes
        .into_iter()
        .filter(|class| matches_labels(request, class))
        .map(|class| compare(request, class, state.settings()))
        .min_by(|a, b| {
            a.deficits.len().cmp(&b.deficits.len()).then(coverage(b).total_cmp(&coverage(a)))
        });
    Infeasible::TooLarge(nearest.unwrap_or_default())
}

/// A rule that keeps the job off nodes without which it cannot run. One that a guest can meet comes
/// before one that lets no guest in.
fn guest_rule_in_the_way<'a>(state: &'a SchedState, job: &JobInfo) -> Option<&'a GuestRule> {
    let cluster = state.cluster();
    let shape = state.shape(job);
    let key = ShapeKey { request: shape.request.clone(), barred_by: Vec::new() };
    let as_owner = match_request(key, cluster, state.settings());
    let could_hold_it = |name: &Name| {
        let empty = EmptyCluster(cluster);
        cluster.find(name).is_some_and(|node| {
            hosts(cluster, &empty, &as_owner, NodeFilter::any(shape.poolable), node)
        })
    };
    let rules = shape.barred_by.iter().map(|&position| &state.settings().guest_rules[position]);
    rules
        .filter(|rule| as_owner.possible && rule.nodes.iter().any(could_hold_it))
        .min_by_key(|rule| rule.guests == Guests::None)
}

fn matches_labels(request: &Request, class: &NodeClass) -> bool {
    match request.gpus {
        Gpus::ZERO => request.constraint.allows(|label| class.has(label)),
        _ => !allowed_groups(request, class).is_empty(),
    }
}

/// A GPU type, device or constraint that none of the classes has.
fn unmatched_label(classes: &[&NodeClass], request: &Request) -> Option<Infeasible> {
    let groups = classes.iter().flat_map(|class| &class.groups);
    let kinds: BTreeSet<_> = groups.clone().map(|group| group.kind.clone()).collect();
    let devices = classes.iter().flat_map(|class| &class.devices);
    let devices: BTreeSet<_> = devices.map(|(name, _)| name.clone()).collect();
    let wants_gpus = request.gpus > Gpus::ZERO;

    if wants_gpus && kinds.is_empty() {
        return Some(Infeasible::NoGpus { wanted: request.gpus });
    }
    if let Some(kind) = request.gpu_type.as_ref().filter(|&kind| !kinds.contains(kind)) {
        return Some(Infeasible::UnknownGpuType { kind: kind.clone(), known: kinds });
    }
    let of_type = groups.filter(|group| request.gpu_type.iter().all(|kind| *kind == group.kind));
    let most = of_type.filter_map(|group| group.memory).max();
    if let Some(wanted) = request.gpu_memory.filter(|&wanted| Some(wanted) > most) {
        return Some(Infeasible::GpuMemory { wanted, most });
    }
    if let Some(name) = request.devices.keys().find(|&name| !devices.contains(name)) {
        return Some(Infeasible::UnknownDevice { name: name.clone(), known: devices });
    }
    if classes.iter().any(|class| matches_labels(request, class)) {
        return None;
    }
    let tags = classes.iter().flat_map(|class| &class.tags).cloned();
    Some(Infeasible::ConstraintUnmet {
        constraint: request.constraint.clone(),
        wants_gpus,
        known: tags.chain(kinds).collect(),
    })
}

fn compare(request: &Request, class: &NodeClass, settings: &Settings) -> TooLarge {
    let groups = allowed_groups(request, class);
    let sizes = groups.iter().map(|&(group, _)| class.groups[group].cards.len() as u64);
    let gpus = Gpus::whole(if request.mix_gpus { sizes.sum() } else { sizes.max().unwrap_or(0) });
    let pool = if request.pool_memory { class.pool_size } else { Memory::ZERO };
    let (mut cores, memory) = cores_and_memory(request, class, settings);
    // Cores that follow from too many GPUs are not a second cause.
    if request.cores.is_none() && gpus < request.gpus {
        cores = cores.min(class.cores);
    }

    let common = [
        Deficit::of(Resource::Gpus, request.gpus.0, gpus.0),
        Deficit::of(Resource::Cores, cores.0, class.cores.0),
        Deficit::of(Resource::Memory, memory.0, (class.memory + pool).0),
    ];
    let devices = request.devices.iter().map(|(name, &count)| {
        let available = class.device_index(name).map_or(0, |index| class.devices[index].1);
        Deficit::of(Resource::Device(name.clone()), count.into(), available.into())
    });
    let types: BTreeSet<_> = groups.iter().map(|&(group, _)| &class.groups[group].kind).collect();
    TooLarge {
        deficits: common.into_iter().chain(devices).flatten().collect(),
        gpus_of_one_type: !request.mix_gpus && types.len() > 1,
        gpus_of_one_size: !request.mix_gpus && groups.len() > types.len(),
    }
}
