//! The trading floor: the jobs that may be moved for speed, and what a bid for their places would gain.
//!
//! A job's value on a type is its speed there, times a factor that favours short jobs and high classes. In
//! the queue it has none. The floor counts only cards, so the transaction has the last word on any bid.

use smallvec::SmallVec;

use crate::model::{Label, NodeId, Rank};
use crate::sched::pass::View;
use crate::sched::state::JobInfo;

/// Restarting a job is charged this part of its present value, which keeps moves for large gains.
const DISTURBANCE: f64 = 1.0 / 3.0;

/// A job that may bid, or be displaced.
#[derive(Clone)]
pub struct Trader {
    pub job: JobInfo,
    /// As predicted, at full speed.
    pub hours_left: f64,
    /// Its value at full speed.
    pub worth: f64,
    /// Whole ones, on one node.
    pub cards: usize,
    /// Its position in [`Floor::bays`], unless it is waiting.
    pub bay: Option<usize>,
    /// It was running before this pass, so a move restarts it.
    pub is_running: bool,
}

/// One node's cards of one type.
pub struct Bay {
    pub node: NodeId,
    pub group: usize,
    pub gpu_type: Label,
    pub idle: usize,
    pub holders: Vec<Trader>,
}

pub struct Floor<'a> {
    pub view: View<'a>,
    pub bays: Vec<Bay>,
    /// The positions of the bays that have an idle card.
    pub with_room: Vec<usize>,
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

pub struct Bid {
    pub place: Place,
    /// What all the jobs in it gain together.
    pub gain: f64,
    /// Each with where it goes, which is absent for the queue.
    pub displaced: SmallVec<[(Trader, Option<Place>); 2]>,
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

impl Floor<'_> {
    /// Every bid of this job that gains something in all, the best first.
    pub fn bids(&self, bidder: &Trader, rules: &impl Rules) -> Vec<Bid> {
        let mut bids: Vec<_> =
            (0..self.bays.len()).filter_map(|bay| self.bid(bidder, bay, rules)).collect();
        bids.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        bids
    }

    /// Displaces the jobs that lose least for each card that they free, until the bidder fits in the bay.
    fn bid(&self, bidder: &Trader, target: usize, rules: &impl Rules) -> Option<Bid> {
        let bay = &self.bays[target];
        let gain = self.gain(bidder, Some(target)).filter(|&gain| gain > 0.0)?;
        let place =
            self.place(bidder, target).filter(|place| rules.may_enter(&bidder.job, place.node))?;
        let mut bid = Bid { place, gain, displaced: SmallVec::new() };

        let mut room = self.room_for(bidder, target);
        let mut holders: SmallVec<[_; 8]> =
            bay.holders.iter().filter(|holder| rules.may_move(bidder, holder, bay.node)).collect();
        let mut lacking = bidder.cards.saturating_sub(bay.idle);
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
            bid.displaced
                .push((holder.clone(), fallback.bay.and_then(|bay| self.place(holder, bay))));
        }
        (bid.gain > 0.0).then_some(bid)
    }

    /// What is idle outside the target, once the bidder has left its own cards.
    fn room_for(&self, bidder: &Trader, target: usize) -> Room {
        let others = self.with_room.iter().filter(|&&bay| bay != target && Some(bay) != bidder.bay);
        let vacated = bidder.bay.map(|bay| (bay, self.bays[bay].idle + bidder.cards));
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
        let to_bay = |bay: Option<usize>| Some(Fallback { bay, gain: self.gain(holder, bay)? });
        let moves = room.iter().filter(has_room).filter_map(|&(bay, _)| to_bay(Some(bay)));
        moves
            .max_by(|a, b| a.gain.total_cmp(&b.gain))
            .or_else(|| to_bay(None).filter(|_| rules.may_suspend(bidder, holder)))
    }

    /// What the job gains by going to the bay, or to the queue, after the cost of a restart. Absent if it
    /// cannot go there.
    fn gain(&self, trader: &Trader, bay: Option<usize>) -> Option<f64> {
        let before = trader.bay.and_then(|bay| self.value(trader, bay)).unwrap_or(0.0);
        let after = match bay {
            Some(bay) => self.place(trader, bay).and_then(|_| self.value(trader, bay))?,
            None => 0.0,
        };
        if !trader.is_running {
            return Some(after - before);
        }
        let part_lost = self.view.settings().move_cost.as_hours() / trader.hours_left;
        let restart = part_lost * if bay.is_some() { after } else { before };
        Some(after - before - DISTURBANCE * before - restart)
    }

    fn value(&self, trader: &Trader, bay: usize) -> Option<f64> {
        let speed = self.view.shape(&trader.job).speeds.on(&self.bays[bay].gpu_type)?;
        Some(trader.worth * speed.as_f64() / trader.job.top_speed.as_f64())
    }

    /// Absent if the job may not use the bay's cards, or does not accept them.
    fn place(&self, trader: &Trader, bay: usize) -> Option<Place> {
        let Bay { node, group, .. } = self.bays[bay];
        let shape = self.view.shape(&trader.job);
        let rank = shape.demand_on(self.view.cluster(), node)?.rank_of(group)?;
        (shape.admits(node) && trader.job.accepts.contains(rank)).then_some(Place { node, rank })
    }
}
