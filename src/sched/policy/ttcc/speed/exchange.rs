//! Carrying out a bid, which the transaction checks for cores, memory, limits and reservations.

use super::floor::{Bid, Place};
use super::trader::Trader;
use crate::model::{Allocation, JobId, Rank, RankRange, TradeKind};
use crate::sched::pass::PlannedTrade;
use crate::sched::place::NodeScorer;
use crate::sched::policy::ttcc::pass::Pass;
use crate::sched::state::{Assignment, ExpectedEnd, JobInfo};

impl Pass<'_, '_> {
    /// Makes the trade, or leaves the transaction as it was. Returns whether it did.
    pub(super) fn carry_out(&mut self, bidder: &Trader, bid: &Bid) -> bool {
        let before = self.txn.savepoint();
        let Some(parties) = self.try_bid(bidder, bid) else {
            self.txn.undo_to(before);
            return false;
        };
        let moved =
            bid.displaced.iter().filter(|(_, place)| place.is_some()).map(|&(holder, _)| holder);
        for trader in moved.chain([bidder]).filter(|trader| trader.is_running()) {
            self.txn.note_move(trader.job.id);
            self.trading.placed.push(trader.job.id);
        }
        // A task of an array has just been given its id.
        let (bidders_id, given_up) = &parties[0];
        if bidder.seat.is_none() {
            self.note_start(&bidder.job);
            self.trading.placed.push(*bidders_id);
        }
        if parties.len() > 1 || bidder.is_running() {
            let vacated =
                |place: &Place| given_up.iter().flatten().any(|lease| lease.node == place.node);
            let is_swap = bid.displaced.iter().flat_map(|(_, place)| place).any(vacated);
            let kind = if is_swap { TradeKind::Cycle } else { TradeKind::Chain };
            self.txn.note_trade(PlannedTrade { kind, bidder: Some(*bidders_id), parties });
        }
        true
    }

    /// Returns each job with the leases that it gave up, the bidder first.
    fn try_bid(&mut self, bidder: &Trader, bid: &Bid) -> Option<Vec<(JobId, Option<Allocation>)>> {
        let own = bidder.seat.and_then(|_| self.txn.unassign(bidder.job.id));
        let mut parties = Vec::new();
        let mut lifted = Vec::new();
        for (holder, place) in &bid.displaced {
            let id = holder.job.id;
            parties.push((id, Some(self.txn.view().assignments().get(id)?.allocation.clone())));
            match place {
                Some(place) => lifted.push((holder, self.txn.unassign(id)?, *place)),
                None => self.txn.preempt(id),
            }
        }
        let bidders_part = match own {
            Some(old) => (self.reseat(bidder, &old, bid.place)?, Some(old.allocation)),
            None => {
                let leases =
                    self.leases_at(&bidder.job, bid.place, self.txn.end_of(&bidder.job))?;
                (self.txn.start(&bidder.job, leases)?, None)
            }
        };
        parties.insert(0, bidders_part);
        for (holder, old, place) in lifted {
            self.reseat(holder, &old, place)?;
        }
        Some(parties)
    }

    fn reseat(&mut self, trader: &Trader, old: &Assignment, place: Place) -> Option<JobId> {
        let end =
            if trader.is_running() { self.end_after_move(old) } else { self.txn.unslowed_end(old) };
        let leases = self.leases_at(&old.info, place, end)?;
        self.txn.reassign(old, leases, end).then_some(old.info.id)
    }

    fn leases_at(&self, job: &JobInfo, place: Place, end: ExpectedEnd) -> Option<Allocation> {
        let job = JobInfo { accepts: RankRange::only(place.rank), ..*job };
        self.txn.place_if(&job, NodeScorer::On(place.node), Rank::ANY, end, |_| true)
    }
}
