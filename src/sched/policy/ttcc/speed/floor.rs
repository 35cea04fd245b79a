//! The trading floor: the jobs that may be moved for speed, and what a bid for their places would gain.
//!
//! The floor counts only cards, so the transaction has the last word on any bid.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::trader::{CardKind, Trader};
use crate::model::{JobId, NodeId, Rank};
use crate::sched::state::JobInfo;

/// More than the error in a sum of gains, as a part of it.
const ROUNDING: f64 = 1e-9;

/// One node's cards of one type.
pub struct Bay {
    pub node: NodeId,
    /// Its position in [`Floor::kinds`].
    pub kind: usize,
    pub idle: usize,
    pub holders: Vec<Trader>,
}

pub struct Floor {
    pub kinds: Vec<CardKind>,
    bays: Vec<Bay>,
    /// The positions of the bays that have an idle card.
    with_room: Vec<usize>,
    /// For each kind, the most cards that are idle in one bay.
    most_idle: Vec<usize>,
    /// For each of the bidders so far, what each bay's holders would lose at least. Few bidders differ in that.
    least_losses: RefCell<FxHashMap<Squeeze, Vec<f64>>>,
}

/// All that the least loss of a bay's holders depends on.
#[derive(PartialEq, Eq, Hash)]
struct Squeeze {
    /// The bidder's.
    cards: usize,
    /// For each kind, the most cards that are idle in one bay once the bidder has left its own.
    most_idle: SmallVec<[usize; 4]>,
}

/// What the policy lets one job do to another, and where it lets a job go.
pub trait Rules {
    fn may_enter(&self, job: &JobInfo, node: NodeId) -> bool;
    fn may_move(&self, bidder: &Trader, holder: &Trader, node: NodeId) -> bool;
    fn may_suspend(&self, bidder: &Trader, holder: &Trader) -> bool;
}

/// GPUs of one rank on one node.
#[derive(Clone, Copy)]
pub struct Place {
    pub node: NodeId,
    pub rank: Rank,
}

pub struct Bid<'f> {
    pub place: Place,
    /// What all the jobs in it gain together.
    pub gain: f64,
    /// Each with where it goes, which is absent for the queue.
    pub displaced: SmallVec<[(&'f Trader, Option<Place>); 2]>,
}

/// Where a displaced job does best.
struct Fallback {
    /// Absent for the queue.
    bay: Option<usize>,
    /// As a rule this is negative.
    gain: f64,
}

/// The idle cards that a bid under construction leaves in each bay that has any.
type Room = SmallVec<[(usize, usize); 8]>;

impl Floor {
    pub fn new(kinds: Vec<CardKind>, bays: Vec<Bay>) -> Self {
        let with_room = (0..bays.len()).filter(|&bay| bays[bay].idle > 0).collect();
        let mut most_idle = vec![0; kinds.len()];
        for bay in &bays {
            most_idle[bay.kind] = bay.idle.max(most_idle[bay.kind]);
        }
        Self { kinds, bays, with_room, most_idle, least_losses: RefCell::default() }
    }

    pub fn holders(&self) -> impl Iterator<Item = &Trader> {
        self.bays.iter().flat_map(|bay| &bay.holders)
    }

    pub fn holder(&self, job: JobId) -> Option<&Trader> {
        self.holders().find(|holder| holder.job.id == job)
    }

    /// Every bid of this job that gains something in all, the best first.
    pub fn bids(&self, bidder: &Trader, rules: &impl Rules) -> Vec<Bid<'_>> {
        let mut most_idle = SmallVec::<[usize; 4]>::from_slice(&self.most_idle);
        if let Some(seat) = bidder.seat {
            most_idle[seat.kind] =
                most_idle[seat.kind].max(self.bays[seat.bay].idle + bidder.cards);
        }
        let mut known = self.least_losses.borrow_mut();
        let least_losses =
            known.entry(Squeeze { cards: bidder.cards, most_idle }).or_insert_with_key(|squeeze| {
                self.bays.iter().map(|bay| bay.least_loss(squeeze)).collect()
            });
        let mut bids = Vec::new();
        for (target, bay) in self.bays.iter().enumerate() {
            if let Some(prospect) = bidder.prospects[bay.kind]
                && prospect.gain > 0.0
                && prospect.gain > least_losses[target]
                && rules.may_enter(&bidder.job, bay.node)
            {
                let place = Place { node: bay.node, rank: prospect.rank };
                let bid = Bid { place, gain: prospect.gain, displaced: SmallVec::new() };
                bids.extend(self.make_room(bid, bidder, target, rules));
            }
        }
        bids.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        bids
    }

    /// Displaces the jobs that lose least for each card that they free, until the bidder fits in the bay.
    /// Absent if that cannot be done, or costs more than the bidder gains.
    fn make_room<'f>(
        &'f self,
        mut bid: Bid<'f>,
        bidder: &Trader,
        target: usize,
        rules: &impl Rules,
    ) -> Option<Bid<'f>> {
        let bay = &self.bays[target];
        let mut lacking = bidder.cards.saturating_sub(bay.idle);
        let mut room = self.room_for(bidder, target);
        let mut holders: SmallVec<[_; 8]> =
            bay.holders.iter().filter(|holder| rules.may_move(bidder, holder, bay.node)).collect();
        while lacking > 0 {
            let option = |(position, holder): (usize, &&Trader)| {
                let fallback = self.fallback(holder, bidder, &room, rules)?;
                Some((fallback.gain / holder.cards.min(lacking) as f64, position, fallback))
            };
            let options = holders.iter().enumerate().filter_map(option);
            let (_, position, fallback) = options.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let holder = holders.swap_remove(position);
            if let Some((_, idle)) = room.iter_mut().find(|(bay, _)| Some(*bay) == fallback.bay) {
                *idle -= holder.cards;
            }
            lacking = lacking.saturating_sub(holder.cards);
            bid.gain += fallback.gain;
            bid.displaced.push((holder, fallback.bay.and_then(|bay| self.place(holder, bay))));
        }
        (bid.gain > 0.0).then_some(bid)
    }

    /// What is idle outside the target, once the bidder has left its own cards.
    fn room_for(&self, bidder: &Trader, target: usize) -> Room {
        let own = bidder.seat.map(|seat| seat.bay);
        let others = self.with_room.iter().filter(|&&bay| bay != target && Some(bay) != own);
        let vacated = own.map(|bay| (bay, self.bays[bay].idle + bidder.cards));
        vacated.into_iter().chain(others.map(|&bay| (bay, self.bays[bay].idle))).collect()
    }

    fn fallback(
        &self,
        holder: &Trader,
        bidder: &Trader,
        room: &Room,
        rules: &impl Rules,
    ) -> Option<Fallback> {
        let has_room = |&&(bay, idle): &&(usize, usize)| {
            idle >= holder.cards && rules.may_enter(&holder.job, self.bays[bay].node)
        };
        let to_bay = |&(bay, _): &(usize, usize)| {
            Some(Fallback { bay: Some(bay), gain: holder.prospects[self.bays[bay].kind]?.gain })
        };
        let to_queue = || {
            let fallback = Fallback { bay: None, gain: holder.gain_in_queue };
            rules.may_suspend(bidder, holder).then_some(fallback)
        };
        let moves = room.iter().filter(has_room).filter_map(to_bay);
        moves.max_by(|a, b| a.gain.total_cmp(&b.gain)).or_else(to_queue)
    }

    /// Absent if the job may not use the bay's cards, or does not accept them.
    fn place(&self, trader: &Trader, bay: usize) -> Option<Place> {
        let Bay { node, kind, .. } = self.bays[bay];
        Some(Place { node, rank: trader.prospects[kind]?.rank })
    }
}

impl Bay {
    /// The holders lose no less than this by making room for the bidder, which spares most bids their search.
    fn least_loss(&self, squeeze: &Squeeze) -> f64 {
        let lacking = squeeze.cards.saturating_sub(self.idle);
        if lacking == 0 {
            return 0.0;
        }
        let mut least_of_a_job = f64::INFINITY;
        let mut least_for_a_card = f64::INFINITY;
        for holder in &self.holders {
            let kinds = holder.prospects.iter().zip(&squeeze.most_idle);
            let with_room = kinds.filter(|&(_, &idle)| idle >= holder.cards);
            let gains = with_room.filter_map(|(prospect, _)| Some(prospect.as_ref()?.gain));
            let loss = -gains.fold(holder.gain_in_queue, f64::max);
            least_of_a_job = least_of_a_job.min(loss);
            least_for_a_card = least_for_a_card.min(loss / holder.cards.min(lacking) as f64);
        }
        if least_of_a_job > 0.0 {
            least_of_a_job.max(least_for_a_card * lacking as f64) * (1.0 - ROUNDING)
        } else {
            0.0
        }
    }
}
