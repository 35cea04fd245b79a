//! Matching a request against the cluster, which gives its [`Shape`].

use std::collections::BTreeSet;

use roaring::RoaringBitmap;
use smallvec::SmallVec;

use super::candidate::NodeFilter;
use super::feasible::fits;
use crate::model::{Cores, Gpus, Label, Memory, Name, NodeId, Rank, Request, Settings, Speed};
use crate::sched::state::{
    Amounts, ClassDemand, Cluster, EmptyCluster, Footprint, GpuGroup, GpuModel, NodeClass,
    RankedGroups, Shape, ShapeKey, worth,
};

pub fn match_request(key: ShapeKey, cluster: &Cluster, settings: &Settings) -> Shape {
    let ShapeKey { request, barred_by } = key;
    let classes = cluster.classes();
    let demands: Vec<_> =
        classes.iter().map(|class| demand_on(class, &request, settings)).collect();
    // The classes on which the job could run, each with its demand there.
    let usable = || {
        classes.iter().zip(&demands).filter_map(|(class, demand)| Some((class, demand.as_ref()?)))
    };

    let least = usable()
        .map(|(_, demand)| Amounts {
            cores: demand.cores,
            memory: demand.memory,
            gpus: request.gpus,
        })
        .reduce(Amounts::min_each)
        .unwrap_or(Amounts { gpus: request.gpus, ..Amounts::default() });
    let poolable = usable()
        .map(|(class, demand)| usable_pool(class, &request).min(demand.memory))
        .max()
        .unwrap_or_default();

    let mut ranks = SmallVec::<[Rank; 4]>::new();
    for (_, demand) in usable() {
        ranks.push(demand.rank);
        ranks.extend(demand.groups.iter().map(|&(_, rank)| rank));
    }
    ranks.sort_unstable();
    ranks.dedup();

    let nodes_must_agree = request.nodes > 1 && request.gpus > Gpus::ZERO && !request.mix_gpus;
    let gpu_types = gpu_types_best_first(usable());
    let models = if nodes_must_agree {
        let groups: Vec<_> = usable()
            .flat_map(|(class, demand)| {
                demand.groups.iter().map(|&(group, _)| &class.groups[group])
            })
            .collect();
        gpu_types.iter().flat_map(|kind| models_of(kind, &groups)).map(Some).collect()
    } else {
        vec![None]
    };
    let width_per_node = usable()
        .map(|(class, demand)| {
            let taken = Amounts { cores: demand.cores, memory: demand.memory, gpus: request.gpus };
            worth::width_on(cluster, class, taken)
        })
        .reduce(f64::min);
    let takes_any_card = request.mix_gpus
        && !request.gpus.is_share()
        && usable().all(|(class, demand)| demand.groups.len() == class.groups.len());

    let allowed = allowed_nodes(&request, &barred_by, cluster, settings);

    let mut shape = Shape {
        speeds: settings.speeds_for(&request).clone(),
        top_speed: top_speed(&request, &demands, allowed.as_ref(), cluster),
        allowed,
        width: width_per_node.unwrap_or(1.0) * f64::from(request.nodes),
        barred_by,
        gpu_types,
        footprint: footprint(cluster, &demands),
        request,
        demands,
        least_per_node: least,
        poolable,
        ranks,
        models,
        takes_any_card,
        possible: false,
        possible_locally: false,
    };
    let fits_when_idle = |shape: &Shape, pooled| {
        fits(cluster, &EmptyCluster(cluster), shape, NodeFilter::any(pooled), cluster.members())
    };
    shape.possible_locally = fits_when_idle(&shape, Memory::ZERO);
    shape.possible =
        shape.possible_locally || (poolable > Memory::ZERO && fits_when_idle(&shape, poolable));
    shape
}

/// Absent if no node of the class could ever hold the request.
fn demand_on(class: &NodeClass, request: &Request, settings: &Settings) -> Option<ClassDemand> {
    let (cores, memory) = cores_and_memory(request, class, settings);
    if cores > class.cores || memory > class.memory + usable_pool(class, request) {
        return None;
    }
    let mut devices = SmallVec::new();
    for (name, &count) in &request.devices {
        let index = class.device_index(name).filter(|&index| class.devices[index].1 >= count)?;
        devices.push((index, count));
    }
    if request.gpus == Gpus::ZERO {
        let rank = request.prefer.rank(|label| class.has(label));
        let demand = ClassDemand { cores, memory, devices, groups: RankedGroups::new(), rank };
        return request.constraint.allows(|label| class.has(label)).then_some(demand);
    }

    let wanted = request.gpus.cards();
    let cards_in = |group: usize| class.groups[group].cards.len() as u64;
    let mut groups = allowed_groups(request, class);
    groups.retain(|&mut (group, _)| request.mix_gpus || cards_in(group) >= wanted);
    let &(_, rank) = groups.first()?;
    let cards: u64 = groups.iter().map(|&(group, _)| cards_in(group)).sum();
    (cards >= wanted).then_some(ClassDemand { cores, memory, devices, groups, rank })
}

fn usable_pool(class: &NodeClass, request: &Request) -> Memory {
    if request.pool_memory { class.pool_size } else { Memory::ZERO }
}

/// The cores and memory that `request` takes on a node of `class`, with its defaults filled in.
pub fn cores_and_memory(
    request: &Request,
    class: &NodeClass,
    settings: &Settings,
) -> (Cores, Memory) {
    let mut cores = request.cores.unwrap_or_else(|| default_cores(request, class, settings));
    if request.exclusive {
        cores = cores.max(class.cores);
    }
    let memory = request.memory.unwrap_or_else(|| default_memory(request, cores, class, settings));
    (cores, memory)
}

/// A core for each task, or the GPUs' share of the node's cores.
fn default_cores(request: &Request, class: &NodeClass, settings: &Settings) -> Cores {
    let one_per_task = Cores::ONE * request.tasks_per_node;
    if request.gpus == Gpus::ZERO {
        return one_per_task;
    }
    let mut share = Cores(match settings.default_cpus_per_gpu {
        Some(per_gpu) => in_proportion(per_gpu.0, request.gpus.0, Gpus::ONE.0),
        None => in_proportion(class.cores.0, request.gpus.0, class.gpus().0),
    });
    if share > Cores::ONE {
        share = Cores::whole(share.0 / Cores::ONE.0);
    }
    if request.tasks_per_node > 1 { share.max(one_per_task) } else { share }
}

/// The cluster's amount for each core, or the cores' share of the node's memory.
fn default_memory(
    request: &Request,
    cores: Cores,
    class: &NodeClass,
    settings: &Settings,
) -> Memory {
    if request.all_memory {
        return class.memory;
    }
    let Some(per_core) = settings.default_mem_per_cpu else {
        return Memory(in_proportion(class.memory.0, cores.0, class.cores.0)).min(class.memory);
    };
    let memory = Memory(in_proportion(per_core.0, cores.0, Cores::ONE.0));
    if request.exclusive { memory.min(class.memory) } else { memory }
}

/// `amount * part / whole`, without overflow.
fn in_proportion(amount: u64, part: u64, whole: u64) -> u64 {
    let exact = u128::from(amount) * u128::from(part) / u128::from(whole.max(1));
    u64::try_from(exact).unwrap_or(u64::MAX)
}

/// The groups of `class` whose cards `request` may use.
pub fn allowed_groups(request: &Request, class: &NodeClass) -> RankedGroups {
    let mut groups = RankedGroups::new();
    for (index, group) in class.groups.iter().enumerate() {
        let has = |label: &Label| *label == group.kind || class.tags.contains(label);
        let wanted = request.gpu_type.as_ref().is_none_or(|kind| *kind == group.kind)
            && group.memory >= request.gpu_memory;
        let rank = if request.speeds.is_empty() {
            Some(request.prefer.rank(has))
        } else {
            request.speeds.rank(&group.kind)
        };
        if wanted && request.constraint.allows(has) {
            groups.extend(rank.map(|rank| (index, rank)));
        }
    }
    // Of two sizes of one type the smaller goes first, which keeps the larger for jobs that need it.
    let size_among_type = |index: usize| {
        let own = &class.groups[index];
        class
            .groups
            .iter()
            .filter(|other| other.kind == own.kind && other.memory < own.memory)
            .count()
    };
    groups.sort_by_key(|&(index, rank)| (rank, size_among_type(index)));
    groups
}

fn footprint(cluster: &Cluster, demands: &[Option<ClassDemand>]) -> Footprint {
    let mut footprint = Footprint::NONE;
    for (index, (class, demand)) in cluster.classes().iter().zip(demands).enumerate() {
        let Some(demand) = demand else { continue };
        for group in 0..class.groups.len().max(1) {
            // A job with no GPUs competes for the whole node.
            if demand.groups.is_empty() || demand.rank_of(group).is_some() {
                footprint |= cluster.footprint(index, group);
            }
        }
    }
    footprint
}

/// The job's speed on the fastest type that it could get. A speed on any other must not count, or a job
/// could pass for a short one by naming it.
fn top_speed(
    request: &Request,
    demands: &[Option<ClassDemand>],
    allowed: Option<&RoaringBitmap>,
    cluster: &Cluster,
) -> Speed {
    if request.speeds.is_empty() {
        return Speed::ONE;
    }
    let on_class = |class: usize| {
        let &(group, _) = demands[class].as_ref()?.groups.first()?;
        request.speeds.on(&cluster.classes()[class].groups[group].kind)
    };
    let top = match allowed {
        Some(nodes) => {
            nodes.iter().filter_map(|node| on_class(cluster.node(NodeId(node)).class)).max()
        }
        None => (0..demands.len()).filter_map(on_class).max(),
    };
    top.unwrap_or(Speed::ONE)
}

/// Each GPU type that the job may use, once.
fn gpu_types_best_first<'a>(
    usable: impl Iterator<Item = (&'a NodeClass, &'a ClassDemand)>,
) -> Vec<Label> {
    let mut ranked = Vec::new();
    for (class, demand) in usable {
        ranked.extend(demand.groups.iter().map(|&(group, rank)| (rank, &class.groups[group].kind)));
    }
    ranked.sort();
    let mut kinds = Vec::new();
    for (_, kind) in ranked {
        if !kinds.contains(kind) {
            kinds.push(kind.clone());
        }
    }
    kinds
}

/// Each size in which the `groups` have this type, smallest first.
fn models_of(kind: &Label, groups: &[&GpuGroup]) -> Vec<GpuModel> {
    let of_type = groups.iter().filter(|group| group.kind == *kind);
    let sizes: BTreeSet<_> = of_type.filter_map(|group| group.memory).collect();
    let model = |memory| GpuModel { kind: kind.clone(), memory };
    if sizes.is_empty() {
        vec![model(None)]
    } else {
        sizes.into_iter().map(Some).map(model).collect()
    }
}

/// The nodes that the request's partitions and lists of nodes allow, and whose owners let it in.
/// Absent if nothing restricts it.
fn allowed_nodes(
    request: &Request,
    barred_by: &[usize],
    cluster: &Cluster,
    settings: &Settings,
) -> Option<RoaringBitmap> {
    let Request { partitions, only_nodes, excluded_nodes, .. } = request;
    if partitions.is_empty()
        && only_nodes.is_empty()
        && excluded_nodes.is_empty()
        && barred_by.is_empty()
    {
        return None;
    }
    let named = |names: &[Name]| -> RoaringBitmap {
        names.iter().filter_map(|name| Some(cluster.find(name)?.0)).collect()
    };
    // A partition that has left the cluster file has no nodes, so its jobs go on waiting.
    let is_in_a_partition = |node: &NodeId| {
        let mut declared = partitions.iter().filter_map(|name| settings.partition(name));
        partitions.is_empty() || declared.any(|partition| partition.has(cluster.name(*node)))
    };
    let mut allowed: RoaringBitmap =
        cluster.members().filter(is_in_a_partition).map(|node| node.0).collect();
    allowed -= named(excluded_nodes);
    for &rule in barred_by {
        allowed -= named(&settings.guest_rules[rule].nodes);
    }
    if !only_nodes.is_empty() {
        allowed &= named(only_nodes);
    }
    Some(allowed)
}
