//! By how much the nearest node falls short of a waiting job.

use crate::model::{Gpus, Label, Lease, NodeId};
use crate::sched::state::{ClassDemand, JobInfo, SchedState, Shape};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    /// Counted in thousandths.
    Gpus,
    /// Counted in thousandths.
    Cores,
    /// Counted in MiB.
    Memory,
    Device(Label),
}

impl Resource {
    pub fn in_lease(&self, lease: &Lease) -> u64 {
        match self {
            Self::Gpus => lease.gpu_total().0,
            Self::Cores => lease.cores.0,
            Self::Memory => lease.memory().0,
            Self::Device(wanted) => {
                let held = lease.devices.iter().filter(|(name, _)| name == wanted);
                held.map(|&(_, count)| u64::from(count)).sum()
            }
        }
    }
}

/// A resource of which a job wants more on one node than is available there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deficit {
    pub resource: Resource,
    pub wanted: u64,
    pub available: u64,
}

impl Deficit {
    /// Absent if there is enough.
    pub(super) fn of(resource: Resource, wanted: u64, available: u64) -> Option<Self> {
        (available < wanted).then_some(Self { resource, wanted, available })
    }

    /// The share of what is wanted that is available.
    pub(super) fn coverage(&self) -> f64 {
        self.available as f64 / self.wanted as f64
    }
}

/// The node that comes nearest to having room for a job, of those that have none.
pub struct NodeDeficit {
    pub node: NodeId,
    pub deficits: Vec<Deficit>,
    /// How many other nodes do have room for one of the job's leases.
    pub nodes_with_room: usize,
}

/// The nodes that could hold one of the job's leases if they were up and idle.
pub fn suitable_nodes(state: &SchedState, job: &JobInfo) -> impl Iterator<Item = NodeId> {
    let cluster = state.cluster();
    let shape = state.shape(job);
    cluster.members().filter(|&node| shape.demand_on(cluster, node).is_some() && shape.admits(node))
}

/// With `count_pool`, what a node's pool has free counts as its memory.
pub fn nearest_node(state: &SchedState, job: &JobInfo, count_pool: bool) -> Option<NodeDeficit> {
    let open = suitable_nodes(state, job).filter(|&node| state.cluster().node(node).open);
    let (with_room, full): (Vec<_>, Vec<_>) = open
        .filter_map(|node| Some((node, deficits_on(state, state.shape(job), node, count_pool)?)))
        .partition(|(_, deficits)| deficits.is_empty());
    let missing =
        |deficits: &[Deficit]| deficits.iter().map(|deficit| 1.0 - deficit.coverage()).sum::<f64>();
    let (node, deficits) =
        full.into_iter().min_by(|(_, a), (_, b)| missing(a).total_cmp(&missing(b)))?;
    Some(NodeDeficit { node, deficits, nodes_with_room: with_room.len() })
}

fn deficits_on(
    state: &SchedState,
    shape: &Shape,
    node: NodeId,
    count_pool: bool,
) -> Option<Vec<Deficit>> {
    let demand = shape.demand_on(state.cluster(), node)?;
    let class = state.cluster().class_of(node);
    let free = state.free().node(node);
    let mut memory = free.memory;
    if count_pool {
        memory += state.pool_free_on(node).min(shape.poolable);
    }
    let common = [
        Deficit::of(Resource::Gpus, shape.gpus().0, usable_gpus(state, shape, demand, node).0),
        Deficit::of(Resource::Cores, demand.cores.0, free.cores.0),
        Deficit::of(Resource::Memory, demand.memory.0, memory.0),
    ];
    let devices = demand.devices.iter().map(|&(index, count)| {
        let (name, _) = &class.devices[index];
        Deficit::of(Resource::Device(name.clone()), count.into(), free.devices[index].into())
    });
    Some(common.into_iter().chain(devices).flatten().collect())
}

/// The most of the node's free GPUs that the job could use at once.
fn usable_gpus(state: &SchedState, shape: &Shape, demand: &ClassDemand, node: NodeId) -> Gpus {
    let class = state.cluster().class_of(node);
    let free = state.free().node(node);
    let groups = demand.groups.iter().map(|&(group, _)| group);
    if shape.gpus().is_share() {
        let cards = groups.flat_map(|group| &class.groups[group].cards);
        return Gpus(cards.map(|&card| free.cards[usize::from(card)]).max().unwrap_or(0).into());
    }
    let idle = groups.map(|group| Gpus::whole(free.idle[group].into()));
    if shape.request.mix_gpus { idle.sum() } else { idle.max().unwrap_or_default() }
}
