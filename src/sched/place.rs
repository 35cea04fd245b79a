//! Choosing nodes and cards for one job.

use smallvec::SmallVec;

use super::candidate::{NodeCandidate, NodeFilter};
use super::cluster::{Cluster, PoolId};
use super::free::{CapacityView, pool_use};
use super::job_info::JobInfo;
use super::shape::Shape;
use super::state::SchedState;
use crate::model::{Allocation, Cores, Lease, Memory, NodeId, PlacementSetting, Rank, Time};

/// Best fit compares this many fitting nodes, so that its cost does not grow with the cluster.
const BEST_FIT_WINDOW: usize = 32;

/// How to choose among the nodes that fit. On a node, a job always gets the cards it prefers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeScorer {
    /// The first, in the cluster file's order.
    FirstFit,
    /// The first that needs no pool, or else the first.
    LocalFirst,
    /// One that needs the least from its pool, and is left fullest.
    BestFit,
    /// The least marginal cost, by the formula of Bede's EVPM-Far.
    Epvm,
    /// The highest of Kubernetes's scores for least allocated and for balanced allocation.
    Spread,
    /// This one alone.
    On(NodeId),
    /// The best ranked; of those, one that needs no pool, is nobody else's, wastes the least
    /// GPU time, and is left fullest.
    Preferred,
}

impl From<PlacementSetting> for NodeScorer {
    fn from(placement: PlacementSetting) -> Self {
        match placement {
            PlacementSetting::FirstFit => Self::FirstFit,
            PlacementSetting::LocalFirst => Self::LocalFirst,
            PlacementSetting::BestFit => Self::BestFit,
            PlacementSetting::Epvm | PlacementSetting::EpvmFar => Self::Epvm,
        }
    }
}

/// Whether `node`'s pool has `spill` left beside what the job has `already` drawn from it.
fn pool_has(
    cluster: &Cluster,
    room: &impl CapacityView,
    node: NodeId,
    spill: Memory,
    already: impl FnOnce(PoolId) -> Memory,
) -> bool {
    let has = |pool| room.pool_used(pool) + already(pool) + spill <= cluster.pool(pool).size;
    spill == Memory::ZERO || cluster.node(node).pool.is_some_and(has)
}

/// Whether one of the shape's leases fits on `node`, with at most `pooled` from its pool.
pub fn hosts(
    cluster: &Cluster,
    room: &impl CapacityView,
    shape: &Shape,
    pooled: Memory,
    node: NodeId,
) -> bool {
    spill_on(cluster, room, shape, &NodeFilter::any(pooled), node)
        .is_some_and(|spill| pool_has(cluster, room, node, spill, |_| Memory::ZERO))
}

/// What one of the shape's leases would need from the pool, if it fits on `node`.
#[inline]
fn spill_on(
    cluster: &Cluster,
    room: &impl CapacityView,
    shape: &Shape,
    filter: &NodeFilter,
    node: NodeId,
) -> Option<Memory> {
    room.with_free(node, |free| {
        let site = NodeCandidate::new(cluster, shape, node, free, filter)?;
        site.has_room().then(|| site.spill())
    })
}

/// Whether all of the shape's leases fit among `nodes`.
pub fn fits(
    cluster: &Cluster,
    room: &impl CapacityView,
    shape: &Shape,
    pooled: Memory,
    mut nodes: impl Iterator<Item = NodeId> + Clone,
) -> bool {
    if shape.request.nodes == 1 {
        return nodes.any(|node| hosts(cluster, room, shape, pooled, node));
    }
    shape.kinds.iter().any(|kind| {
        let filter = NodeFilter { kind: kind.as_ref(), ..NodeFilter::any(pooled) };
        let spill = |node| spill_on(cluster, room, shape, &filter, node);
        let (mut wanted, mut spilling) = (shape.request.nodes as usize, Vec::new());
        for (spill, node) in nodes.clone().filter_map(|node| Some((spill(node)?, node))) {
            match spill {
                Memory::ZERO if wanted == 1 => return true,
                Memory::ZERO => wanted -= 1,
                _ => spilling.push((spill, node)),
            }
        }
        // A pool serves the most nodes if those that need least of it come first.
        spilling.sort_unstable();
        let mut drawn = vec![Memory::ZERO; cluster.pools().len()];
        let served = spilling.into_iter().filter(|&(spill, node)| {
            let pool = cluster.node(node).pool;
            let pool = pool.filter(|_| pool_has(cluster, room, node, spill, |pool| drawn[pool.0]));
            pool.map(|pool| drawn[pool.0] += spill).is_some()
        });
        served.count() >= wanted
    })
}

/// A search for a job's leases among what is free.
pub struct NodeSearch<'a> {
    pub state: &'a SchedState,
    pub info: &'a JobInfo,
    pub shape: &'a Shape,
    pub now: Time,
    pub scorer: NodeScorer,
    /// No unit may rank worse.
    pub worst: Rank,
    /// Whether a mixed gang that is refused its best cards may be allowed others on that node.
    pub every_split: bool,
    /// What it is granted, if that is less than it asks for.
    pub cores: Option<Cores>,
}

impl NodeSearch<'_> {
    /// The best allocation that `accept` allows. It is asked as each lease is added.
    pub fn run(&self, mut accept: impl FnMut(&[Lease]) -> bool) -> Option<Allocation> {
        let (shape, spill) = (self.shape, self.info.pool_policy);
        let most = self.state.within_pools(shape.most_pooled(spill));
        let local_first = matches!(
            self.scorer,
            NodeScorer::LocalFirst | NodeScorer::BestFit | NodeScorer::Preferred
        ) && most > Memory::ZERO
            && !spill.first;
        // The nodes that a job likes best may drain a pool that the rest of it needs.
        let shares_pools = shape.request.nodes > 1 && most > Memory::ZERO;
        let mut within = |worst: Rank| {
            let mut tries = local_first.then_some(Memory::ZERO).into_iter().chain([most]);
            tries.find_map(|pooled| {
                shape.kinds.iter().find_map(|kind| {
                    let filter =
                        &NodeFilter { worst, kind: kind.as_ref(), pooled, cores: self.cores };
                    let again = shares_pools && pooled > Memory::ZERO;
                    let found = self.gather(filter, false, &mut accept);
                    found.or_else(|| again.then(|| self.gather(filter, true, &mut accept))?)
                })
            })
        };
        if self.scorer != NodeScorer::Preferred {
            return within(self.worst);
        }
        shape.levels().take_while(|&rank| rank <= self.worst).find_map(within)
    }

    #[inline(always)]
    fn site<'a>(&'a self, node: NodeId, filter: &'a NodeFilter<'a>) -> Option<NodeCandidate<'a>> {
        let free = self.state.capacity.free_resources().node(node);
        let site = NodeCandidate::new(&self.state.cluster, self.shape, node, free, filter)?;
        site.has_room().then_some(site)
    }

    /// A `thrifty` search takes the nodes that need the least pooled memory first.
    fn gather(
        &self,
        filter: &NodeFilter,
        thrifty: bool,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let wanted = self.shape.request.nodes as usize;
        let window = match self.scorer {
            _ if thrifty => usize::MAX,
            NodeScorer::FirstFit | NodeScorer::LocalFirst => 1,
            NodeScorer::Preferred if wanted == 1 => BEST_FIT_WINDOW,
            NodeScorer::Preferred | NodeScorer::BestFit | NodeScorer::Epvm | NodeScorer::Spread => {
                usize::MAX
            }
            NodeScorer::On(node) => {
                let mut leases = Allocation::new();
                self.add_lease(node, filter, false, &mut leases, accept);
                return (leases.len() == wanted).then_some(leases);
            }
        };
        let SchedState { cluster, capacity, .. } = self.state;
        let mut least = self.shape.least(filter.pooled);
        least.cores = self.cores.unwrap_or(least.cores);
        let mut nodes = capacity.nodes_with(least);
        if window == 1 || cluster.len() == 1 {
            let mut leases = Allocation::new();
            let mut completes = |node| {
                self.add_lease(node, filter, thrifty, &mut leases, accept);
                leases.len() == wanted
            };
            return nodes.any(&mut completes).then_some(leases);
        }
        let mut leases = Allocation::new();
        let mut ranked = SmallVec::<[_; BEST_FIT_WINDOW]>::new();
        loop {
            while ranked.len() < window
                && let Some(node) = nodes.next()
            {
                if let Some(site) = self.site(node, filter)
                    && let Some(pooled) = self.pooled(node, &site, filter, thrifty, &[])
                {
                    let thrift = if thrifty { pooled } else { Memory::ZERO };
                    ranked.push((thrift, self.score(node, &site, pooled), node));
                }
            }
            if ranked.is_empty() {
                return None;
            }
            // The best node nearly always serves, so only a job of many nodes sorts them all.
            if wanted > 1 {
                ranked.sort_unstable_by(|a, b| b.cmp(a));
            }
            while let Some(last) = ranked.len().checked_sub(1) {
                let best =
                    if wanted > 1 { last } else { (0..=last).min_by_key(|&at| &ranked[at])? };
                self.add_lease(ranked.swap_remove(best).2, filter, thrifty, &mut leases, accept);
                if leases.len() == wanted {
                    return Some(leases);
                }
            }
        }
    }

    /// What the job takes from the node's pool beside its other `leases`, if the pool has enough.
    #[inline]
    fn pooled(
        &self,
        node: NodeId,
        site: &NodeCandidate,
        filter: &NodeFilter,
        thrifty: bool,
        leases: &[Lease],
    ) -> Option<Memory> {
        let first = self.info.pool_policy.first && !thrifty;
        if site.spill() == Memory::ZERO && !first {
            return Some(Memory::ZERO);
        }
        let cluster = &self.state.cluster;
        let left = |pool| self.state.pool_free(pool) - pool_use(cluster, pool, leases);
        let left = cluster.node(node).pool.map_or(Memory::ZERO, left);
        let wanted = if first { site.fit.memory.min(filter.pooled) } else { site.spill() };
        (site.spill() <= left).then_some(wanted.min(left))
    }

    fn add_lease(
        &self,
        node: NodeId,
        filter: &NodeFilter,
        thrifty: bool,
        leases: &mut Allocation,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) {
        let Some(site) = self.site(node, filter) else { return };
        let Some(wanted) = self.pooled(node, &site, filter, thrifty, leases) else { return };
        // A job that is refused the pool may yet be allowed local memory.
        let mut amounts =
            std::iter::once(wanted).chain((wanted > site.spill()).then(|| site.spill()));
        amounts.any(|pooled| {
            site.offer_cards(self.every_split, |cards| {
                leases.push(site.lease(node, cards, pooled));
                let accepted = accept(leases);
                leases.truncate(leases.len() - usize::from(!accepted));
                accepted
            })
        });
    }
}
