//! The trading floor: the jobs that may be moved for speed, and what a bid for their places would gain.
//!
//! A job's value on a type is its speed there, times a factor that favours short jobs and high classes. In
//! the queue it has none. The floor counts only cards, so the transaction has the last word on any bid.

use smallvec::SmallVec;

use crate::model::{Label, NodeId, Rank};
use crate::sched::pass::View;
use crate::sched::policy::ttcc::priority::Merit;
use crate::sched::state::JobInfo;

/// Restarting a job is charged this part of its present value, which keeps moves for large gains.
const DISTURBANCE: f64 = 1.0 / 3.0;

/// More than the error in a sum of gains, as a part of it.
const ROUNDING: f64 = 1e-9;

/// A job that may bid, or be displaced.
#[derive(Clone)]
pub struct Trader {
    pub job: JobInfo,
    /// As predicted, at full speed.
    pub hours_left: f64,
    /// By those hours.
    pub merit: Merit,
    /// Its user's place in the standings.
    pub standing: Option<usize>,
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
    pub class: usize,
    pub group: usize,
    pub gpu_type: Label,
    pub idle: usize,
    pub holders: Vec<Trader>,
}

/// The bays, with what is the same for every bidder.
pub struct Market {
    pub bays: Vec<Bay>,
    /// The positions of the bays that have an idle card.
    with_room: Vec<usize>,
    /// For each bay.
    least_losses: Vec<LeastLoss>,
}

/// What a bay's holders lose at the least by being displaced, if the bidder leaves them no cards.
#[derive(Clone, Copy)]
struct LeastLoss {
    of_a_job: f64,
    for_each_card: f64,
}

pub struct Floor<'a> {
    view: View<'a>,
    bays: &'a [Bay],
    with_room: &'a [usize],
    least_losses: &'a [LeastLoss],
}

impl Market {
    pub fn new(bays: Vec<Bay>, view: View) -> Self {
        let with_room = (0..bays.len()).filter(|&bay| bays[bay].idle > 0).collect();
        let market = Self { bays, with_room, least_losses: Vec::new() };
        let floor = market.floor(view);
        let least_losses = market.bays.iter().map(|bay| floor.least_loss(bay)).collect();
        Self { least_losses, ..market }
    }

    pub fn floor<'a>(&'a self, view: View<'a>) -> Floor<'a> {
        Floor {
            view,
            bays: &self.bays,
            with_room: &self.with_room,
            least_losses: &self.least_losses,
        }
    }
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
        let mut bids = Vec::new();
        let mut target = 0;
        for alike in self.bays.chunk_by(|a, b| (a.class, a.group) == (b.class, b.group)) {
            let targets = target..target + alike.len();
            if let Some(gain) = self.gain_on_type(bidder, Some(target)).filter(|&gain| gain > 0.0) {
                bids.extend(
                    targets.clone().filter_map(|target| self.bid(bidder, target, gain, rules)),
                );
            }
            target = targets.end;
        }
        bids.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        bids
    }

    /// Displaces the jobs that lose least for each card that they free, until the bidder fits in the bay.
    /// `gain` is the bidder's own.
    fn bid(&self, bidder: &Trader, target: usize, gain: f64, rules: &impl Rules) -> Option<Bid> {
        let bay = &self.bays[target];
        let mut lacking = bidder.cards.saturating_sub(bay.idle);
        let least_loss = self.least_losses[target];
        let least_cost = if bidder.bay.is_none() && lacking > 0 && least_loss.of_a_job > 0.0 {
            least_loss.of_a_job.max(least_loss.for_each_card * lacking as f64) * (1.0 - ROUNDING)
        } else {
            0.0
        };
        if gain <= least_cost {
            return None;
        }
        let place =
            self.place(bidder, target).filter(|place| rules.may_enter(&bidder.job, place.node))?;
        let mut bid = Bid { place, gain, displaced: SmallVec::new() };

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
            bid.displaced
                .push((holder.clone(), fallback.bay.and_then(|bay| self.place(holder, bay))));
        }
        (bid.gain > 0.0).then_some(bid)
    }

    /// It is infinite for a bay that has no holders, which nobody can enter by displacing them.
    fn least_loss(&self, bay: &Bay) -> LeastLoss {
        let mut least = LeastLoss { of_a_job: f64::INFINITY, for_each_card: f64::INFINITY };
        for holder in &bay.holders {
            let with_room =
                self.with_room.iter().filter(|&&other| self.bays[other].idle >= holder.cards);
            let gains = with_room
                .map(|&other| Some(other))
                .chain([None])
                .filter_map(|to| self.gain(holder, to));
            let loss = -gains.fold(f64::NEG_INFINITY, f64::max);
            least.of_a_job = least.of_a_job.min(loss);
            least.for_each_card = least.for_each_card.min(loss / holder.cards as f64);
        }
        least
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
        let is_admitted =
            bay.is_none_or(|bay| self.view.shape(&trader.job).admits(self.bays[bay].node));
        self.gain_on_type(trader, bay).filter(|_| is_admitted)
    }

    /// The same, whichever node of the bay's class it is on.
    fn gain_on_type(&self, trader: &Trader, bay: Option<usize>) -> Option<f64> {
        let before = trader.bay.and_then(|bay| self.value(trader, bay)).unwrap_or(0.0);
        let after = match bay {
            Some(bay) => self.rank(trader, bay).and_then(|_| self.value(trader, bay))?,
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
        let node = self.bays[bay].node;
        let rank = self.rank(trader, bay)?;
        self.view.shape(&trader.job).admits(node).then_some(Place { node, rank })
    }

    fn rank(&self, trader: &Trader, bay: usize) -> Option<Rank> {
        let Bay { class, group, .. } = self.bays[bay];
        let rank = self.view.shape(&trader.job).demands[class].as_ref()?.rank_of(group)?;
        trader.job.accepts.contains(rank).then_some(rank)
    }
}
