//! One node as one job sees it: whether it has room, how well it suits, and which cards to take.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::cluster::{Cluster, NodeClass};
use super::free::{FreeOnNode, WHOLE_CARD};
use super::shape::{ClassDemand, Shape};
use crate::model::{Cores, GpuShare, Gpus, Label, Lease, Memory, NodeId, Rank, Satisfaction};

/// The most ways of splitting a gang over a node's GPU types that are tried.
const MAX_SPLITS: usize = 64;

type Cards = SmallVec<[u16; 16]>;
/// How many cards to take from each group.
type Split = SmallVec<[(usize, Rank, usize); 3]>;

/// What a search may use.
#[derive(Clone, Copy)]
pub struct NodeFilter<'a> {
    pub worst: Rank,
    pub kind: Option<&'a Label>,
    /// The most memory that may come from the pool.
    pub pooled: Memory,
    /// What it is granted, if that is less than it asks for.
    pub cores: Option<Cores>,
}

impl NodeFilter<'_> {
    pub const fn any(pooled: Memory) -> Self {
        Self { worst: Rank::ANY, kind: None, pooled, cores: None }
    }
}

pub struct NodeCandidate<'a> {
    shape: &'a Shape,
    pub class: &'a NodeClass,
    pub fit: &'a ClassDemand,
    pub free: &'a FreeOnNode,
    filter: &'a NodeFilter<'a>,
}

impl<'a> NodeCandidate<'a> {
    // Out of line, copying the result costs as much as finding it.
    #[inline(always)]
    pub fn new(
        cluster: &'a Cluster,
        shape: &'a Shape,
        node: NodeId,
        free: &'a FreeOnNode,
        filter: &'a NodeFilter<'a>,
    ) -> Option<Self> {
        let fit = shape.fits[cluster.node(node).class].as_ref().filter(|_| shape.admits(node))?;
        Some(Self { shape, class: cluster.class_of(node), fit, free, filter })
    }

    fn groups(&self) -> impl Iterator<Item = (usize, Rank)> {
        let NodeFilter { worst, kind, .. } = *self.filter;
        let wanted = move |at: usize| kind.is_none_or(|kind| *kind == self.class.groups[at].kind);
        self.fit.groups.iter().copied().filter(move |&(at, rank)| rank <= worst && wanted(at))
    }

    fn cores(&self) -> Cores {
        self.filter.cores.unwrap_or(self.fit.cores)
    }

    /// The memory that must come from the pool.
    pub fn spill(&self) -> Memory {
        self.fit.memory - self.free.memory
    }

    /// Whether one lease fits, the pool aside.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.free.cores >= self.cores()
            && self.spill() <= self.filter.pooled
            && self.fit.devices.iter().all(|&(at, count)| self.free.devices[at] >= count)
            && match self.shape.gpus() {
                Gpus::ZERO => self.fit.rank <= self.filter.worst,
                gpus => gpus <= self.free.gpus && self.has_cards(),
            }
    }

    fn has_cards(&self) -> bool {
        let request = &self.shape.request;
        let mut idle = self.groups().map(|(at, _)| u64::from(self.free.idle[at]));
        match request.gpus {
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

    /// How well its best cards suit the job, and the thousandths free on the card that a share gets.
    #[inline]
    pub fn suitability(&self) -> (Satisfaction, u16) {
        let request = &self.shape.request;
        match self.shape.gpus() {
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
        }
    }

    /// Offers each distinct choice of cards, best first, until `take` accepts one. Without
    /// `every_split`, a mixed gang is offered only its best.
    pub fn offer_cards(&self, every_split: bool, mut take: impl FnMut(&[u16]) -> bool) -> bool {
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
        let count = request.gpus.cards() as usize;
        let mut take_split = |split: &[_]| take(&self.cards_of(split));
        if !request.mix_gpus {
            let mut roomy = self.groups().filter(|&(at, _)| self.idle(at) >= count);
            return roomy.any(|(at, rank)| take_split(&[(at, rank, count)]));
        }
        let (mut best, mut left) = (Split::new(), count);
        for (at, rank) in self.groups() {
            best.push((at, rank, left.min(self.idle(at))));
            left = left.saturating_sub(self.idle(at));
        }
        take_split(&best)
            || (every_split
                && best.len() > 1
                && self.other_splits(&best).iter().any(|split| take_split(split)))
    }

    fn idle(&self, group: usize) -> usize {
        self.free.idle[group].into()
    }

    /// The other ways to take as many cards as `best` does, best first.
    fn other_splits(&self, best: &Split) -> Vec<Split> {
        let (mut splits, mut split) = (Vec::new(), best.clone());
        // Counts down: the last group that can passes one card on, and those after it refill.
        while splits.len() < MAX_SPLITS {
            let (mut taken, mut room) = (0, 0);
            let Some(giver) = split.iter().rposition(|&(at, _, count)| {
                let can_give = count > 0 && room > taken;
                if !can_give {
                    (taken, room) = (taken + count, room + self.idle(at));
                }
                can_give
            }) else {
                break;
            };
            split[giver].2 -= 1;
            taken += 1;
            for (at, _, count) in &mut split[giver + 1..] {
                *count = taken.min(self.idle(*at));
                taken -= *count;
            }
            splits.push(split.clone());
        }
        splits.sort_by_cached_key(|split| {
            let ranks = split.iter().flat_map(|&(_, rank, count)| std::iter::repeat_n(rank, count));
            Reverse(Satisfaction::of(ranks))
        });
        splits
    }

    fn cards_of(&self, split: &[(usize, Rank, usize)]) -> Cards {
        let mut cards = Cards::new();
        for &(at, _, count) in split {
            let idle = self.free.idle_set.common(&self.class.groups[at].set);
            idle.take(count).for_each(|card| cards.push(card));
        }
        if !cards.is_sorted() {
            cards.sort_unstable();
        }
        cards
    }

    pub fn lease(&self, node: NodeId, cards: &[u16], pooled: Memory) -> Lease {
        let thousandths = self.shape.request.gpus.min(Gpus::ONE).0 as u16;
        let kind =
            |card: u16| self.class.groups[self.class.group_of[usize::from(card)]].kind.clone();
        let device = |&(at, count): &(usize, u32)| (self.class.devices[at].0.clone(), count);
        Lease {
            node,
            cores: self.cores(),
            local_memory: self.fit.memory - pooled,
            pool_memory: pooled,
            gpus: cards
                .iter()
                .map(|&card| GpuShare { card, thousandths, kind: kind(card) })
                .collect(),
            devices: if self.fit.devices.is_empty() {
                Vec::new()
            } else {
                self.fit.devices.iter().map(device).collect()
            },
        }
    }
}
