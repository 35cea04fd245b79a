//! Requests, matched against the cluster once and shared by all the jobs that make them.

use std::sync::Arc;

use roaring::RoaringBitmap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::capacity::Amounts;
use super::cards::copy;
use super::cluster::{Cluster, NodeClass};
use super::footprint::Footprint;
use super::free::EmptyCluster;
use super::place::fits;
use super::pool_policy::PoolPolicy;
use crate::model::{
    Cores, Gpus, Label, Lease, Memory, Name, NodeId, Rank, Request, Satisfaction, Settings,
};

/// Unused shapes are kept, since the same request usually comes again, until there are this many.
const SPARE_SHAPES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(u32);

impl ShapeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a request comes to on one class of node.
#[derive(Debug, Clone)]
pub struct ClassDemand {
    pub cores: Cores,
    pub memory: Memory,
    /// Index into the class's devices, and how many.
    pub devices: SmallVec<[(usize, u32); 1]>,
    /// The groups of cards that it may use, best first.
    pub groups: SmallVec<[(usize, Rank); 2]>,
    /// The best rank that it can get there.
    pub rank: Rank,
}

#[derive(Debug, Clone)]
pub struct Shape {
    pub request: Arc<Request>,
    /// By class; absent where it could never run.
    pub fits: Vec<Option<ClassDemand>>,
    /// What it takes on a node, whatever its class.
    least: Amounts,
    /// The most memory that it could take from any node's pool.
    pub poolable: Memory,
    /// The ranks that it can get, best first.
    pub ranks: SmallVec<[Rank; 4]>,
    /// The GPU types to try in turn when its nodes must agree on one; else a single `None`.
    pub kinds: Vec<Option<Label>>,
    /// The hardware that it can use. Shapes with none in common do not compete.
    pub footprint: Footprint,
    /// Whether all the cards of each node that it fits serve it, in any mix.
    pub takes_any_card: bool,
    /// The nodes that its partitions and its lists of nodes allow. Absent for all.
    pub allowed: Option<RoaringBitmap>,
    /// Whether it would fit if every known node were up and idle.
    pub possible: bool,
    /// Whether it would then fit with no pooled memory.
    pub possible_locally: bool,
}

/// The cores and memory that `request` takes on a node of `class`, defaults filled in.
pub fn cores_and_memory(
    request: &Request,
    class: &NodeClass,
    settings: &Settings,
) -> (Cores, Memory) {
    let part = |whole: u64, part: u64, of: u64| {
        let exact = u128::from(whole) * u128::from(part) / u128::from(of.max(1));
        u64::try_from(exact).unwrap_or(u64::MAX)
    };
    let per_task = Cores::ONE * request.tasks_per_node;
    let cores = request.cores.unwrap_or_else(|| {
        if request.gpus == Gpus::ZERO {
            return per_task;
        }
        let share = match settings.default_cpus_per_gpu {
            Some(per_gpu) => part(per_gpu.0, request.gpus.0, Gpus::ONE.0),
            None => part(class.cores.0, request.gpus.0, class.gpus().0),
        };
        let share =
            if share > Cores::ONE.0 { Cores::whole(share / Cores::ONE.0) } else { Cores(share) };
        if request.tasks_per_node > 1 { share.max(per_task) } else { share }
    });
    let cores = if request.exclusive { cores.max(class.cores) } else { cores };
    let memory = request.memory.unwrap_or_else(|| match settings.default_mem_per_cpu {
        _ if request.all_memory => class.memory,
        Some(per_core) if request.exclusive => {
            Memory(part(per_core.0, cores.0, Cores::ONE.0)).min(class.memory)
        }
        Some(per_core) => Memory(part(per_core.0, cores.0, Cores::ONE.0)),
        None => Memory(part(class.memory.0, cores.0, class.cores.0)).min(class.memory),
    });
    (cores, memory)
}

/// The groups of `class` whose cards `request` may use, best first.
pub fn allowed_groups(request: &Request, class: &NodeClass) -> SmallVec<[(usize, Rank); 2]> {
    let mut groups = SmallVec::new();
    for (at, group) in class.groups.iter().enumerate() {
        let has = |label: &Label| *label == group.kind || class.tags.contains(label);
        let wanted = request.gpu_type.as_ref().is_none_or(|kind| *kind == group.kind);
        if wanted && request.constraint.allows(has) {
            groups.push((at, request.prefer.rank(has)));
        }
    }
    groups.sort_by_key(|&(_, rank)| rank);
    groups
}

impl ClassDemand {
    fn new(request: &Request, class: &NodeClass, settings: &Settings) -> Option<Self> {
        let (cores, memory) = cores_and_memory(request, class, settings);
        let pooled = if request.pool_memory { class.pool_size } else { Memory::ZERO };
        if cores > class.cores || memory > class.memory + pooled {
            return None;
        }
        let device = |(name, &count): (&Label, &u32)| {
            class
                .device_index(name)
                .filter(|&at| class.devices[at].1 >= count)
                .map(|at| (at, count))
        };
        let devices = request.devices.iter().map(device).collect::<Option<_>>()?;
        if request.gpus == Gpus::ZERO {
            let rank = request.prefer.rank(|label| class.has(label));
            let fit = Self { cores, memory, devices, groups: SmallVec::new(), rank };
            return request.constraint.allows(|label| class.has(label)).then_some(fit);
        }
        let mut groups = allowed_groups(request, class);
        let cards = |at: usize| class.groups[at].cards.len() as u64;
        groups.retain(|&mut (at, _)| request.mix_gpus || cards(at) >= request.gpus.cards());
        let rank = groups.first()?.1;
        let enough = groups.iter().map(|&(at, _)| cards(at)).sum::<u64>() >= request.gpus.cards();
        enough.then_some(Self { cores, memory, devices, groups, rank })
    }

    /// The rank of a card in `group`, if it may use one.
    pub fn rank_of(&self, group: usize) -> Option<Rank> {
        self.groups.iter().find(|&&(at, _)| at == group).map(|&(_, rank)| rank)
    }
}

impl Shape {
    pub fn new(request: Arc<Request>, cluster: &Cluster, settings: &Settings) -> Self {
        let classes = cluster.classes();
        let by_class: Vec<_> =
            classes.iter().map(|class| ClassDemand::new(&request, class, settings)).collect();
        let (mut least, mut poolable) = (None::<Amounts>, Memory::ZERO);
        let (mut ranks, mut kinds, mut footprint) =
            (SmallVec::<[Rank; 4]>::new(), Vec::new(), Footprint::NONE);
        for (index, (class, fit)) in classes.iter().zip(&by_class).enumerate() {
            let bits = class.groups.len().max(1);
            if let Some(fit) = fit {
                let pooled = if request.pool_memory { class.pool_size } else { Memory::ZERO };
                poolable = poolable.max(pooled.min(fit.memory));
                let need = Amounts { cores: fit.cores, memory: fit.memory, gpus: request.gpus };
                least = Some(least.map_or(need, |least| least.zip(need, u64::min)));
                ranks.push(fit.rank);
                ranks.extend(fit.groups.iter().map(|&(_, rank)| rank));
                kinds.extend(fit.groups.iter().map(|&(at, rank)| (rank, &class.groups[at].kind)));
                for at in (0..bits).filter(|&at| fit.groups.is_empty() || fit.rank_of(at).is_some())
                {
                    footprint |= cluster.footprint(index, at);
                }
            }
        }
        ranks.sort_unstable();
        ranks.dedup();
        let must_agree = request.nodes > 1 && request.gpus > Gpus::ZERO && !request.mix_gpus;
        let kinds = if must_agree { best_first(kinds) } else { vec![None] };
        let least = Amounts { gpus: request.gpus, ..least.unwrap_or_default() };
        let uses_all = |(class, fit): (&NodeClass, &Option<ClassDemand>)| {
            fit.as_ref().is_none_or(|fit| fit.groups.len() == class.groups.len())
        };
        let mixes = request.mix_gpus && !request.gpus.is_share();
        let takes_any_card = mixes && classes.iter().zip(&by_class).all(uses_all);
        let mut shape = Self {
            allowed: allowed_nodes(&request, cluster, settings),
            request,
            fits: by_class,
            least,
            poolable,
            ranks,
            kinds,
            footprint,
            takes_any_card,
            possible: false,
            possible_locally: false,
        };
        let possible =
            |most| fits(cluster, &EmptyCluster(cluster), &shape, most, cluster.members());
        let locally = possible(Memory::ZERO);
        let at_all = locally || (poolable > Memory::ZERO && possible(poolable));
        (shape.possible, shape.possible_locally) = (at_all, locally);
        shape
    }

    #[inline]
    pub fn admits(&self, node: NodeId) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(node.0))
            && !self.request.rejected_nodes.contains(&node)
    }

    /// The most that it may take from a node's pool on these terms.
    pub fn most_pooled(&self, pool_policy: PoolPolicy) -> Memory {
        if self.possible_locally { self.poolable.min(pool_policy.most) } else { self.poolable }
    }

    /// On each of its nodes.
    pub fn gpus(&self) -> Gpus {
        self.least.gpus
    }

    /// What a node must have free if up to `pooled` may come from its pool.
    pub fn least(&self, pooled: Memory) -> Amounts {
        Amounts { memory: self.least.memory - pooled, ..self.least }
    }

    /// What the cluster's nodes must have free in all.
    pub fn least_in_all(&self) -> Amounts {
        self.least(self.poolable).times(self.request.nodes)
    }

    pub fn best_rank(&self) -> Rank {
        self.ranks.first().copied().unwrap_or(Rank::FIRST)
    }

    /// Whether one bundle may hold units of several ranks.
    pub fn is_blended(&self) -> bool {
        self.request.nodes > 1 || (self.request.mix_gpus && self.request.gpus > Gpus::ONE)
    }

    /// The worst rank to allow at each try, best first. A blended bundle is judged by its mean and
    /// not by its worst unit, so after its first choice it considers everything at once.
    pub fn levels(&self) -> impl Iterator<Item = Rank> + use<> {
        let (ranks, blended) = (copy(&self.ranks), self.is_blended());
        let last = ranks.len().saturating_sub(1);
        let kept = move |&(at, _): &(usize, Rank)| !blended || at == 0 || at == last;
        ranks.into_iter().enumerate().filter(kept).map(|(_, rank)| rank)
    }

    /// No bundle in this cluster suits it better.
    pub fn best_satisfaction(&self) -> Satisfaction {
        Satisfaction::of([self.best_rank()])
    }

    /// The rank of each GPU in the leases, or of each node if there are no GPUs.
    pub fn unit_ranks(&self, cluster: &Cluster, leases: &[Lease]) -> impl Iterator<Item = Rank> {
        let fitting = leases
            .iter()
            .filter_map(|lease| Some((lease, self.fits[cluster.node(lease.node).class].as_ref()?)));
        fitting.flat_map(|(lease, fit)| {
            let class = cluster.class_of(lease.node);
            let groups = lease.gpus.iter().map(|share| class.group_of[usize::from(share.card)]);
            groups
                .filter_map(|group| fit.rank_of(group))
                .chain(lease.gpus.is_empty().then_some(fit.rank))
        })
    }

    pub fn satisfaction(&self, cluster: &Cluster, leases: &[Lease]) -> Satisfaction {
        match self.ranks[..] {
            [only] => Satisfaction::of([only]),
            _ => Satisfaction::of(self.unit_ranks(cluster, leases)),
        }
    }
}

fn allowed_nodes(
    request: &Request,
    cluster: &Cluster,
    settings: &Settings,
) -> Option<RoaringBitmap> {
    let Request { partitions, only_nodes, excluded_nodes, .. } = request;
    if partitions.is_empty() && only_nodes.is_empty() && excluded_nodes.is_empty() {
        return None;
    }
    let named = |names: &[Name]| {
        names.iter().filter_map(|name| Some(cluster.find(name)?.0)).collect::<RoaringBitmap>()
    };
    // A job goes on waiting if its partition is taken out of the cluster file.
    let holds = |node: &NodeId| {
        let name = &cluster.node(*node).spec.name;
        partitions.is_empty()
            || partitions
                .iter()
                .filter_map(|name| settings.partition(name))
                .any(|each| each.has(name))
    };
    let allowed = cluster.members().filter(holds).map(|node| node.0).collect::<RoaringBitmap>()
        - named(excluded_nodes);
    Some(if only_nodes.is_empty() { allowed } else { allowed & named(only_nodes) })
}

fn best_first(mut ranked: Vec<(Rank, &Label)>) -> Vec<Option<Label>> {
    ranked.sort();
    let mut kinds = Vec::new();
    for kind in ranked.into_iter().map(|(_, kind)| Some(kind.clone())) {
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    kinds
}

fn address(request: &Arc<Request>) -> usize {
    Arc::as_ptr(request).addr()
}

/// The shapes in use, each with a count of its jobs.
#[derive(Debug, Clone, Default)]
pub struct Shapes {
    slots: Vec<(Shape, usize)>,
    by_request: FxHashMap<Arc<Request>, ShapeId>,
    /// By the address of each slot's own request, which most jobs share.
    by_address: FxHashMap<usize, ShapeId>,
    /// Slots whose count reached zero. It may have risen since.
    unused: Vec<ShapeId>,
    listed: Vec<bool>,
}

impl Shapes {
    pub fn get(&self, id: ShapeId) -> &Shape {
        &self.slots[id.index()].0
    }

    /// Counts one more job of this request.
    pub fn acquire(
        &mut self,
        request: &Arc<Request>,
        cluster: &Cluster,
        settings: &Settings,
    ) -> ShapeId {
        let id =
            match self.by_address.get(&address(request)).or_else(|| self.by_request.get(request)) {
                Some(&id) => id,
                None => self.add(Shape::new(request.clone(), cluster, settings)),
            };
        self.slots[id.index()].1 += 1;
        id
    }

    pub fn release(&mut self, id: ShapeId) {
        self.slots[id.index()].1 -= 1;
        if self.slots[id.index()].1 == 0 && !std::mem::replace(&mut self.listed[id.index()], true) {
            self.unused.push(id);
        }
    }

    /// Matches every shape again, after the cluster has changed.
    pub fn rematch(&mut self, cluster: &Cluster, settings: &Settings) {
        for (shape, _) in &mut self.slots {
            *shape = Shape::new(shape.request.clone(), cluster, settings);
        }
    }

    fn add(&mut self, shape: Shape) -> ShapeId {
        let request = shape.request.clone();
        let id = match self.recycle() {
            Some(id) => {
                let old = std::mem::replace(&mut self.slots[id.index()].0, shape);
                self.by_request.remove(&old.request);
                self.by_address.remove(&address(&old.request));
                id
            }
            None => {
                self.slots.push((shape, 0));
                self.listed.push(false);
                ShapeId(self.slots.len() as u32 - 1)
            }
        };
        self.by_address.insert(address(&request), id);
        self.by_request.insert(request, id);
        id
    }

    fn recycle(&mut self) -> Option<ShapeId> {
        while self.unused.len() > SPARE_SHAPES {
            let id = self.unused.pop()?;
            self.listed[id.index()] = false;
            if self.slots[id.index()].1 == 0 {
                return Some(id);
            }
        }
        None
    }
}
