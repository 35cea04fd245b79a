//! A shape is a request that has been matched against the cluster. That is done once, and every job
//! that makes the same request shares the result.

use std::sync::Arc;

use roaring::RoaringBitmap;
use smallvec::SmallVec;

use super::amounts::Amounts;
use super::cluster::{Cluster, GpuModel};
use super::footprint::Footprint;
use super::pool_policy::PoolPolicy;
use crate::model::{
    Cores, Gpus, Label, Lease, Memory, NodeId, Rank, Request, Satisfaction, Speed, Speeds,
};

/// Indices into a node class's GPU groups, each with its place in the job's ranking, best first.
pub type RankedGroups = SmallVec<[(usize, Rank); 2]>;

/// What a request comes to on one class of node, with its defaults filled in.
#[derive(Debug, Clone)]
pub struct ClassDemand {
    pub cores: Cores,
    pub memory: Memory,
    /// Indices into the class's devices, each with how many the job takes.
    pub devices: SmallVec<[(usize, u32); 1]>,
    /// The groups of cards that the job may use.
    pub groups: RankedGroups,
    /// The best rank that the job can get on this class.
    pub rank: Rank,
}

impl ClassDemand {
    /// The rank of a card in `group`, if the job may use one.
    pub fn rank_of(&self, group: usize) -> Option<Rank> {
        self.groups.iter().find(|&&(index, _)| index == group).map(|&(_, rank)| rank)
    }
}

/// All that a shape is made from, beside the cluster and its settings.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ShapeKey {
    pub request: Arc<Request>,
    /// The positions of the guest rules that keep the job off their nodes.
    pub barred_by: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Shape {
    pub request: Arc<Request>,
    /// As in its [`ShapeKey`].
    pub barred_by: Vec<usize>,
    /// How much of the cluster it takes at the least, counted in GPUs, or in cores if there are none.
    pub width: f64,
    /// The GPU types that it may use.
    pub gpu_types: Vec<Label>,
    /// Those that its limit follows, which are the site's if it gives none.
    pub speeds: Speeds,
    /// The highest of its own speeds that it could get, or 1 if it gives none.
    pub top_speed: Speed,
    /// Indexed by node class. Absent where the job could never run.
    pub demands: Vec<Option<ClassDemand>>,
    /// The least that it takes on a node of any class, with all its memory local.
    pub least_per_node: Amounts,
    /// The most memory that it could take from any node's pool.
    pub poolable: Memory,
    /// The ranks that it can get, best first.
    pub ranks: SmallVec<[Rank; 4]>,
    /// The models to try in turn when its nodes must agree on one. Otherwise a single `None`.
    pub models: Vec<Option<GpuModel>>,
    /// The hardware that it can use. Shapes with none in common do not compete.
    pub footprint: Footprint,
    /// Whether all the cards of each node that it fits serve it, in any mix.
    pub takes_any_card: bool,
    /// The nodes that its partitions, its lists of nodes and their owners allow. Absent if they allow all.
    pub allowed: Option<RoaringBitmap>,
    /// Whether it would fit if every known node were up and idle.
    pub possible: bool,
    /// Whether it would then fit with no pooled memory.
    pub possible_locally: bool,
}

impl Shape {
    pub fn key(&self) -> ShapeKey {
        ShapeKey { request: self.request.clone(), barred_by: self.barred_by.clone() }
    }

    /// Whether the job may use the node, whatever its hardware.
    #[inline]
    pub fn admits(&self, node: NodeId) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(node.0))
            && !self.request.rejected_nodes.contains(&node)
    }

    /// What the job takes on the node, unless that node's hardware could never hold it.
    #[inline]
    pub fn demand_on(&self, cluster: &Cluster, node: NodeId) -> Option<&ClassDemand> {
        self.demands[cluster.node(node).class].as_ref()
    }

    /// The most that it may take from a node's pool under `policy`.
    pub fn most_pooled(&self, policy: PoolPolicy) -> Memory {
        if self.possible_locally { self.poolable.min(policy.most) } else { self.poolable }
    }

    /// The GPUs that it takes on each of its nodes.
    pub fn gpus(&self) -> Gpus {
        self.least_per_node.gpus
    }

    /// What a node must have free if up to `pooled` may come from its pool.
    pub fn least(&self, pooled: Memory) -> Amounts {
        Amounts { memory: self.least_per_node.memory - pooled, ..self.least_per_node }
    }

    /// What the cluster's nodes must have free in all.
    pub fn least_in_all(&self) -> Amounts {
        self.least(self.poolable).times(self.request.nodes)
    }

    pub fn best_rank(&self) -> Rank {
        self.ranks.first().copied().unwrap_or(Rank::FIRST)
    }

    /// Whether it gives speeds, and they differ among the types that it could get.
    pub fn has_choice_of_speeds(&self) -> bool {
        self.ranks.len() > 1 && !self.request.speeds.is_empty()
    }

    /// No allocation in this cluster suits it better.
    pub fn best_satisfaction(&self) -> Satisfaction {
        Satisfaction::of([self.best_rank()])
    }

    /// Whether one allocation may hold GPUs or nodes of several ranks.
    pub fn is_blended(&self) -> bool {
        self.request.nodes > 1 || (self.request.mix_gpus && self.request.gpus > Gpus::ONE)
    }

    /// The worst rank to allow at each try, best first. A blended allocation is judged by its mean
    /// and not by its worst unit, so after its first choice it considers everything at once.
    pub fn levels(&self) -> impl Iterator<Item = Rank> + use<> {
        let levels: SmallVec<[Rank; 4]> = match self.ranks[..] {
            [best, .., worst] if self.is_blended() => SmallVec::from_slice(&[best, worst]),
            _ => SmallVec::from_slice(&self.ranks),
        };
        levels.into_iter()
    }

    /// Whether the lease is what the job asks for on that node. Its cards must exist there.
    pub fn is_met_by(&self, cluster: &Cluster, lease: &Lease) -> bool {
        let Some(demand) = self.demand_on(cluster, lease.node) else { return false };
        let group_of = &cluster.class_of(lease.node).group_of;
        let mut groups = lease.gpus.iter().map(|share| group_of[usize::from(share.card)]);
        let least_cores = self.request.min_cores.unwrap_or(demand.cores);
        self.admits(lease.node)
            && (least_cores..=demand.cores).contains(&lease.cores)
            && lease.memory() == demand.memory
            && lease.gpu_total() == self.gpus()
            && lease.devices.len() == demand.devices.len()
            && groups.all(|group| demand.rank_of(group).is_some())
    }

    /// How well the leases suit the job.
    pub fn satisfaction(&self, cluster: &Cluster, leases: &[Lease]) -> Satisfaction {
        match self.ranks[..] {
            [only] => Satisfaction::of([only]),
            _ => Satisfaction::of(self.unit_ranks(cluster, leases)),
        }
    }

    /// The rank of the worst GPU in the leases, or of the worst node if there are no GPUs.
    pub fn worst_rank(&self, cluster: &Cluster, leases: &[Lease]) -> Rank {
        match self.ranks[..] {
            [only] => only,
            _ => self.unit_ranks(cluster, leases).max().unwrap_or(Rank::FIRST),
        }
    }

    /// The rank of each GPU in the leases, or of each node if there are no GPUs.
    fn unit_ranks(&self, cluster: &Cluster, leases: &[Lease]) -> impl Iterator<Item = Rank> {
        let demands =
            leases.iter().filter_map(|lease| Some((lease, self.demand_on(cluster, lease.node)?)));
        demands.flat_map(|(lease, demand)| {
            let class = cluster.class_of(lease.node);
            let groups = lease.gpus.iter().map(|share| class.group_of[usize::from(share.card)]);
            let of_cards = groups.filter_map(|group| demand.rank_of(group));
            of_cards.chain(lease.gpus.is_empty().then_some(demand.rank))
        })
    }
}
