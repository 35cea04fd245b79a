//! Choosing nodes and cards for one job.

use smallvec::SmallVec;

use super::board::{Board, Entry};
use super::books::{Room, pool_use};
use super::cluster::{Cluster, PoolId};
use super::shape::Shape;
use super::site::{Filter, Site};
use super::waste::waste;
use crate::model::{Allocation, Lease, Memory, NodeId, Rank, Time};

/// Best fit compares this many fitting nodes, so that its cost does not grow with the cluster.
const BEST_FIT_WINDOW: usize = 32;

/// How to choose among the nodes that fit. On a node, a job always gets the cards it prefers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// The first, in the cluster file's order.
    FirstFit,
    /// The best ranked; of those, one that needs no pool, is nobody else's, wastes the least
    /// GPU time, and is left fullest.
    Preferred,
}

/// Whether `node`'s pool has `spill` left beside what the job has `already` drawn from it.
fn pool_has(
    cluster: &Cluster,
    room: &impl Room,
    node: NodeId,
    spill: Memory,
    already: impl FnOnce(PoolId) -> Memory,
) -> bool {
    let has = |pool| room.pool_used(pool) + already(pool) + spill <= cluster.pool(pool).size;
    spill == Memory::ZERO || cluster.node(node).pool.is_some_and(has)
}

/// Whether one of the shape's leases fits on `node`.
pub fn hosts(cluster: &Cluster, room: &impl Room, shape: &Shape, node: NodeId) -> bool {
    let free = room.free(node);
    Site::new(cluster, shape, node, &free, Filter { worst: Rank::ANY, kind: None }).is_some_and(
        |site| site.has_room() && pool_has(cluster, room, node, site.spill(), |_| Memory::ZERO),
    )
}

/// Whether all of the shape's leases fit among `nodes`.
pub fn fits(
    cluster: &Cluster,
    room: &impl Room,
    shape: &Shape,
    mut nodes: impl Iterator<Item = NodeId> + Clone,
) -> bool {
    if shape.request.nodes == 1 {
        return nodes.any(|node| hosts(cluster, room, shape, node));
    }
    shape.kinds.iter().any(|kind| {
        let filter = Filter { worst: Rank::ANY, kind: kind.as_ref() };
        let spill = |node: NodeId| {
            let free = room.free(node);
            Some(Site::new(cluster, shape, node, &free, filter).filter(Site::has_room)?.spill())
        };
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
pub struct Search<'a> {
    pub board: &'a Board,
    pub entry: &'a Entry,
    pub shape: &'a Shape,
    pub now: Time,
    pub packing: Packing,
    /// No unit may rank worse.
    pub worst: Rank,
    /// Whether a mixed gang that is refused its best cards may be allowed others on that node.
    pub every_split: bool,
}

impl Search<'_> {
    /// The best allocation that `accept` allows. It is asked as each lease is added.
    pub fn run(&self, mut accept: impl FnMut(&[Lease]) -> bool) -> Option<Allocation> {
        let mut within = |worst: Rank| {
            let mut filters =
                self.shape.kinds.iter().map(|kind| Filter { worst, kind: kind.as_ref() });
            // The nodes that a job likes best may drain a pool that the rest of it needs.
            let shares_pools =
                self.shape.request.nodes > 1 && !self.board.cluster.pools().is_empty();
            filters.find_map(|filter| {
                let found = self.gather(filter, false, &mut accept);
                found.or_else(|| shares_pools.then(|| self.gather(filter, true, &mut accept))?)
            })
        };
        if self.packing == Packing::FirstFit {
            return within(self.worst);
        }
        let mut levels = self.shape.levels().take_while(|&rank| rank <= self.worst);
        levels.find_map(within)
    }

    fn site<'a>(&'a self, node: NodeId, filter: Filter<'a>) -> Option<Site<'a>> {
        let free = self.board.capacity.books().node(node);
        Site::new(&self.board.cluster, self.shape, node, free, filter).filter(Site::has_room)
    }

    /// A `thrifty` search takes the nodes that need the least pooled memory first.
    fn gather(
        &self,
        filter: Filter,
        thrifty: bool,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let wanted = self.shape.request.nodes as usize;
        let window = match self.packing {
            _ if thrifty => usize::MAX,
            Packing::FirstFit => 1,
            Packing::Preferred if wanted == 1 => BEST_FIT_WINDOW,
            Packing::Preferred => usize::MAX,
        };
        let nodes = self.board.capacity.nodes_with(&self.board.cluster, self.shape.least);
        let mut sites = nodes.filter_map(|node| Some((node, self.site(node, filter)?)));
        let mut leases = Allocation::new();
        let mut ranked = SmallVec::<[_; BEST_FIT_WINDOW]>::new();
        loop {
            let compare = window > 1 && self.board.cluster.len() > 1;
            let score = |node, site: Site| {
                let spill = if thrifty { site.spill() } else { Memory::ZERO };
                compare.then(|| (spill, self.score(node, &site)))
            };
            ranked
                .extend(sites.by_ref().take(window).map(|(node, site)| (score(node, site), node)));
            if ranked.is_empty() {
                return None;
            }
            // The best node nearly always serves, so only a job of many nodes sorts them all.
            if wanted > 1 {
                ranked.sort_unstable_by(|a, b| b.cmp(a));
            }
            while let Some(last) = ranked.len().checked_sub(1) {
                let best =
                    if wanted > 1 { last } else { (0..=last).min_by_key(|&at| ranked[at])? };
                self.add_lease(ranked.swap_remove(best).1, filter, &mut leases, accept);
                if leases.len() == wanted {
                    return Some(leases);
                }
            }
        }
    }

    fn add_lease(
        &self,
        node: NodeId,
        filter: Filter,
        leases: &mut Allocation,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) {
        let Some(site) = self.site(node, filter) else { return };
        let already = |pool| pool_use(&self.board.cluster, pool, leases);
        if pool_has(&self.board.cluster, self.board.capacity.books(), node, site.spill(), already) {
            site.offer_cards(self.every_split, |cards| {
                leases.push(site.lease(node, cards));
                let accepted = accept(leases);
                leases.truncate(leases.len() - usize::from(!accepted));
                accepted
            });
        }
    }

    fn score(&self, node: NodeId, site: &Site) -> impl Ord + Copy + use<> {
        let (board, entry) = (self.board, self.entry);
        let account = entry.account.map(|account| board.tenants.name(account));
        let owner = board.cluster.node(node).spec.owner.as_ref();
        let waste = waste(board, node, site.fit, self.shape.request.gpus, self.now, entry.length);
        site.score(owner.is_some() && owner != account, waste)
    }
}
