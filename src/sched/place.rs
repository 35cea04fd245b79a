//! Choosing nodes and cards for one job.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::books::{Free, Room, WHOLE_CARD, pool_use};
use super::capacity::Capacity;
use super::cluster::{Class, Cluster, PoolId};
use super::shape::{Fit, Shape};
use crate::model::{
    Allocation, GpuShare, Gpus, Label, Lease, Memory, Name, NodeId, Rank, Satisfaction,
};

/// Best fit compares this many fitting nodes, so that its cost does not grow with the cluster.
const BEST_FIT_WINDOW: usize = 32;

type Cards = SmallVec<[u16; 8]>;

/// How to choose among the nodes that fit. On a node, a job always gets the cards it prefers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    /// The first, in the cluster file's order.
    FirstFit,
    /// The best ranked; of those, one that needs no pool, is nobody else's, and is left fullest.
    Preferred,
}

/// Which cards a search may use.
#[derive(Clone, Copy)]
struct Filter<'a> {
    worst: Rank,
    kind: Option<&'a Label>,
}

/// One node, as a shape sees it.
struct Site<'a> {
    shape: &'a Shape,
    class: &'a Class,
    fit: &'a Fit,
    free: &'a Free,
    filter: Filter<'a>,
}

impl<'a> Site<'a> {
    fn new(
        cluster: &'a Cluster,
        shape: &'a Shape,
        node: NodeId,
        free: &'a Free,
        filter: Filter<'a>,
    ) -> Option<Self> {
        let fit = shape.fits[cluster.node(node).class].as_ref()?;
        Some(Self { shape, class: cluster.class_of(node), fit, free, filter })
    }

    fn groups(&self) -> impl Iterator<Item = (usize, Rank)> {
        let Filter { worst, kind } = self.filter;
        let wanted = move |at: usize| kind.is_none_or(|kind| *kind == self.class.groups[at].kind);
        self.fit.groups.iter().copied().filter(move |&(at, rank)| rank <= worst && wanted(at))
    }

    /// The memory that must come from the pool.
    fn spill(&self) -> Memory {
        self.fit.memory - self.free.memory
    }

    /// Whether one lease fits, the pool aside.
    fn has_room(&self) -> bool {
        self.free.cores >= self.fit.cores
            && (self.shape.request.pool_memory || self.spill() == Memory::ZERO)
            && self.fit.devices.iter().all(|&(at, count)| self.free.devices[at] >= count)
            && self.has_gpus()
    }

    fn has_gpus(&self) -> bool {
        let request = &self.shape.request;
        let mut idle = self.groups().map(|(at, _)| u64::from(self.free.idle[at]));
        match request.gpus {
            Gpus::ZERO => self.fit.rank <= self.filter.worst,
            share if share.is_share() => self.cards_for_share().next().is_some(),
            whole if request.mix_gpus => idle.sum::<u64>() >= whole.cards(),
            whole => idle.any(|idle| idle >= whole.cards()),
        }
    }

    /// The rank, free thousandths and index of each card that has room for the job's share.
    fn cards_for_share(&self) -> impl Iterator<Item = (Rank, u16, u16)> {
        let cards = move |(at, rank): (usize, Rank)| {
            let cards = self.class.groups[at].cards.iter();
            cards.map(move |&card| (rank, self.free.cards[usize::from(card)], card))
        };
        self.groups()
            .flat_map(cards)
            .filter(|&(_, free, _)| u64::from(free) >= self.shape.request.gpus.0)
    }

    /// Orders nodes for [`Packing::Preferred`]; less is better.
    fn score(&self, foreign: bool) -> impl Ord + Copy + use<> {
        let request = &self.shape.request;
        let (satisfaction, card_left) = match request.gpus {
            Gpus::ZERO => (Satisfaction::of([self.fit.rank]), 0),
            share if share.is_share() => {
                let (rank, free, _) = self.cards_for_share().min().unwrap_or((Rank::ANY, 0, 0));
                (Satisfaction::of([rank]), free)
            }
            whole => {
                let count = whole.cards() as usize;
                let idle = self.groups().map(|(at, rank)| (usize::from(self.free.idle[at]), rank));
                let usable = idle.filter(|&(idle, _)| request.mix_gpus || idle >= count);
                let ranks = usable.flat_map(|(idle, rank)| std::iter::repeat_n(rank, idle));
                (Satisfaction::of(ranks.take(count)), 0)
            }
        };
        // Cores and memory left over, each as a fraction of the node. Squares favour a node that
        // is left even, on which neither is stranded by lack of the other.
        let left =
            |free: u64, taken: u64, all: u64| free.saturating_sub(taken) as f32 / all.max(1) as f32;
        let cores = left(self.free.cores.0, self.fit.cores.0, self.class.cores.0);
        let memory = left(self.free.memory.0, self.fit.memory.0, self.class.memory.0);
        let slack = ((cores * cores + memory * memory) * 1e6) as u32;
        (Reverse(satisfaction), self.spill(), foreign, card_left, self.free.idle_cards(), slack)
    }

    /// Offers each distinct choice of cards, best first, until `take` accepts one.
    fn offer_cards(&self, mut take: impl FnMut(&[u16]) -> bool) -> bool {
        let request = &self.shape.request;
        if request.gpus == Gpus::ZERO {
            return take(&[]);
        }
        if request.gpus.is_share() {
            let mut cards: SmallVec<[_; 8]> = self.cards_for_share().collect();
            cards.sort_unstable();
            // Idle cards of one type are interchangeable.
            let group = |card: u16| self.class.group_of[usize::from(card)];
            cards.dedup_by(|b, a| {
                a.1 == WHOLE_CARD && b.1 == WHOLE_CARD && group(a.2) == group(b.2)
            });
            return cards.iter().any(|&(_, _, card)| take(&[card]));
        }
        let groups: SmallVec<[usize; 4]> = self.groups().map(|(at, _)| at).collect();
        let mut take_from =
            |groups: &[usize]| self.idle_cards_of(groups).is_some_and(|cards| take(&cards));
        if !request.mix_gpus || groups.len() == 1 {
            return groups.iter().any(|&group| take_from(&[group]));
        }
        // A mixed gang takes the best first. If that is refused, it spares each type in turn.
        take_from(&groups)
            || (0..groups.len().saturating_sub(1)).rev().any(|spared| {
                let mut order = groups.clone();
                order[spared..].rotate_left(1);
                take_from(&order)
            })
    }

    fn idle_cards_of(&self, groups: &[usize]) -> Option<Cards> {
        let count = self.shape.request.gpus.cards() as usize;
        let cards = groups.iter().flat_map(|&at| &self.class.groups[at].cards).copied();
        let idle = cards.filter(|&card| self.free.cards[usize::from(card)] == WHOLE_CARD);
        let mut cards: Cards = idle.take(count).collect();
        cards.sort_unstable();
        (cards.len() == count).then_some(cards)
    }

    fn lease(&self, node: NodeId, cards: &[u16]) -> Lease {
        let thousandths = self.shape.request.gpus.min(Gpus::ONE).0 as u16;
        let kind =
            |card: u16| self.class.groups[self.class.group_of[usize::from(card)]].kind.clone();
        let device = |&(at, count): &(usize, u32)| (self.class.devices[at].0.clone(), count);
        Lease {
            node,
            cores: self.fit.cores,
            local_memory: self.fit.memory - self.spill(),
            pool_memory: self.spill(),
            gpus: cards
                .iter()
                .map(|&card| GpuShare { card, thousandths, kind: kind(card) })
                .collect(),
            devices: self.fit.devices.iter().map(device).collect(),
        }
    }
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
        let mut drawn = vec![Memory::ZERO; cluster.pools().len()];
        let mut host = |node: NodeId| {
            let free = room.free(node);
            let spill =
                Site::new(cluster, shape, node, &free, filter).filter(Site::has_room)?.spill();
            pool_has(cluster, room, node, spill, |pool| drawn[pool.0]).then_some(())?;
            cluster.node(node).pool.into_iter().for_each(|pool| drawn[pool.0] += spill);
            Some(())
        };
        nodes.clone().filter_map(&mut host).nth(shape.request.nodes as usize - 1).is_some()
    })
}

/// A search for a job's leases among what is free.
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub capacity: &'a Capacity,
    pub shape: &'a Shape,
    pub account: Option<&'a Name>,
    pub packing: Packing,
    /// No unit may rank worse.
    pub worst: Rank,
}

impl Search<'_> {
    /// The best allocation that `accept` allows. It is asked as each lease is added.
    pub fn run(&self, mut accept: impl FnMut(&[Lease]) -> bool) -> Option<Allocation> {
        let mut within = |worst: Rank| {
            let mut filters =
                self.shape.kinds.iter().map(|kind| Filter { worst, kind: kind.as_ref() });
            filters.find_map(|filter| self.gather(filter, &mut accept))
        };
        if self.packing == Packing::FirstFit {
            return within(self.worst);
        }
        let mut levels = self.shape.levels().take_while(|&rank| rank <= self.worst);
        levels.find_map(within)
    }

    fn site<'a>(&'a self, node: NodeId, filter: Filter<'a>) -> Option<Site<'a>> {
        let free = self.capacity.books().node(node);
        Site::new(self.cluster, self.shape, node, free, filter).filter(Site::has_room)
    }

    fn gather(
        &self,
        filter: Filter,
        accept: &mut impl FnMut(&[Lease]) -> bool,
    ) -> Option<Allocation> {
        let wanted = self.shape.request.nodes as usize;
        let window = match self.packing {
            Packing::FirstFit => 1,
            Packing::Preferred if wanted == 1 => BEST_FIT_WINDOW,
            Packing::Preferred => usize::MAX,
        };
        let nodes = self.capacity.nodes_with(self.cluster, self.shape.least);
        let mut sites = nodes.filter_map(|node| Some((node, self.site(node, filter)?)));
        let mut leases = Allocation::new();
        let mut ranked = SmallVec::<[_; BEST_FIT_WINDOW]>::new();
        loop {
            let compare = window > 1 && self.cluster.len() > 1;
            let score = |node, site: Site| compare.then(|| site.score(self.is_foreign(node)));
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
        let already = |pool| pool_use(self.cluster, pool, leases);
        if pool_has(self.cluster, self.capacity.books(), node, site.spill(), already) {
            site.offer_cards(|cards| {
                leases.push(site.lease(node, cards));
                let accepted = accept(leases);
                leases.truncate(leases.len() - usize::from(!accepted));
                accepted
            });
        }
    }

    fn is_foreign(&self, node: NodeId) -> bool {
        self.cluster.node(node).spec.owner.as_ref().is_some_and(|owner| Some(owner) != self.account)
    }
}
