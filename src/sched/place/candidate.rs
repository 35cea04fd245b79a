//! One node as one job sees it: whether it has room, and how well it suits.

use crate::model::{Cores, GpuShare, Gpus, Lease, Memory, NodeId, Rank, RankRange, Satisfaction};
use crate::sched::state::{ClassDemand, Cluster, FreeOnNode, GpuModel, NodeClass, Shape};

/// What a search allows a job on any node.
#[derive(Clone, Copy)]
pub struct NodeFilter<'a> {
    /// Those that its GPUs may have, or its node if it has no GPUs.
    pub ranks: RankRange,
    /// The one model of GPU to use, if the job's nodes must agree on one.
    pub model: Option<&'a GpuModel>,
    /// The most memory that may come from the pool.
    pub pooled: Memory,
    /// The cores that the job is granted, if that is fewer than it asks for.
    pub cores: Option<Cores>,
}

impl NodeFilter<'_> {
    pub const fn any(pooled: Memory) -> Self {
        Self { ranks: RankRange::ALL, model: None, pooled, cores: None }
    }
}

/// A card that has room for a job's share of one. The best sorts first: by rank, then the fullest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SharedCard {
    pub rank: Rank,
    pub free_thousandths: u16,
    pub card: u16,
}

/// How well the best that a node has free suits a job.
pub(super) struct Suitability {
    pub satisfaction: Satisfaction,
    /// For a share of a card, the thousandths free on the card that it would get. Otherwise zero.
    pub card_left: u16,
}

/// A node whose hardware could hold one of a job's leases, with what is free on it.
pub struct NodeCandidate<'a> {
    pub(super) shape: &'a Shape,
    pub class: &'a NodeClass,
    pub demand: &'a ClassDemand,
    pub free: &'a FreeOnNode,
    filter: &'a NodeFilter<'a>,
}

impl<'a> NodeCandidate<'a> {
    /// Absent if the job could never run on the node.
    // Out of line, copying the result costs as much as finding it.
    #[inline(always)]
    pub fn new(
        cluster: &'a Cluster,
        shape: &'a Shape,
        node: NodeId,
        free: &'a FreeOnNode,
        filter: &'a NodeFilter<'a>,
    ) -> Option<Self> {
        let demand = shape.demand_on(cluster, node).filter(|_| shape.admits(node))?;
        Some(Self { shape, class: cluster.class_of(node), demand, free, filter })
    }

    /// The memory that must come from the pool.
    pub fn pool_need(&self) -> Memory {
        self.demand.memory - self.free.memory
    }

    /// Whether one lease fits, supposing that the pool has as much as the filter allows.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.free.cores >= self.cores()
            && self.pool_need() <= self.filter.pooled
            && self.demand.devices.iter().all(|&(index, count)| self.free.devices[index] >= count)
            && match self.shape.gpus() {
                Gpus::ZERO => self.filter.ranks.contains(self.demand.rank),
                gpus => gpus <= self.free.gpus && self.has_cards(),
            }
    }

    #[inline]
    pub(super) fn suitability(&self) -> Suitability {
        let gpus = self.shape.gpus();
        if gpus == Gpus::ZERO {
            return Suitability {
                satisfaction: Satisfaction::of([self.demand.rank]),
                card_left: 0,
            };
        }
        if gpus.is_share() {
            let best = self.cards_for_share().min();
            return Suitability {
                satisfaction: Satisfaction::of([best.map_or(Rank::ANY, |card| card.rank)]),
                card_left: best.map_or(0, |card| card.free_thousandths),
            };
        }
        let count = gpus.cards() as usize;
        let ranks = self
            .groups()
            .filter(|&(group, _)| self.shape.request.mix_gpus || self.idle_in(group) >= count)
            .flat_map(|(group, rank)| std::iter::repeat_n(rank, self.idle_in(group)));
        Suitability { satisfaction: Satisfaction::of(ranks.take(count)), card_left: 0 }
    }

    /// The job's lease on this node, with these cards and this much of its memory from the pool.
    pub(super) fn lease(&self, node: NodeId, cards: &[u16], pooled: Memory) -> Lease {
        let thousandths = self.shape.gpus().min(Gpus::ONE).0 as u16;
        let gpus = cards.iter().map(|&card| {
            let group = &self.class.groups[self.class.group_of[usize::from(card)]];
            GpuShare { card, thousandths, kind: group.kind.clone() }
        });
        let devices = self.demand.devices.iter();
        let devices = devices.map(|&(index, count)| (self.class.devices[index].0.clone(), count));
        Lease {
            node,
            cores: self.cores(),
            local_memory: self.demand.memory - pooled,
            pool_memory: pooled,
            gpus: gpus.collect(),
            devices: devices.collect(),
        }
    }

    /// The groups of cards that the job and the filter allow, each with its rank, best first.
    pub(super) fn groups(&self) -> impl Iterator<Item = (usize, Rank)> {
        let NodeFilter { ranks, model, .. } = *self.filter;
        self.demand.groups.iter().copied().filter(move |&(group, rank)| {
            ranks.contains(rank) && model.is_none_or(|model| self.class.groups[group].is_of(model))
        })
    }

    /// How many of the group's cards nobody has a share of.
    pub(super) fn idle_in(&self, group: usize) -> usize {
        self.free.idle[group].into()
    }

    pub(super) fn cards_for_share(&self) -> impl Iterator<Item = SharedCard> {
        let cards_of = move |(group, rank): (usize, Rank)| {
            self.class.groups[group].cards.iter().map(move |&card| SharedCard {
                rank,
                free_thousandths: self.free.cards[usize::from(card)],
                card,
            })
        };
        let share = self.shape.gpus();
        self.groups()
            .flat_map(cards_of)
            .filter(move |card| u64::from(card.free_thousandths) >= share.0)
    }

    fn cores(&self) -> Cores {
        self.filter.cores.unwrap_or(self.demand.cores)
    }

    fn has_cards(&self) -> bool {
        let gpus = self.shape.gpus();
        let count = gpus.cards() as usize;
        let mut idle = self.groups().map(|(group, _)| self.idle_in(group));
        if gpus.is_share() {
            self.cards_for_share().next().is_some()
        } else if self.shape.request.mix_gpus {
            idle.sum::<usize>() >= count
        } else {
            idle.any(|idle| idle >= count)
        }
    }
}
