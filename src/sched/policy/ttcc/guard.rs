//! The `max_wait` guard, which guarantees every job a start.
//!
//! Overdue jobs go first in rounds. In a round each user's oldest overdue job has one turn, and so
//! does the most urgent job: a backlog of overdue work cannot shut out a newcomer.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::market::Market;
use super::queue::Rack;
use crate::model::JobId;
use crate::sched::pass::PassTxn;
use crate::sched::state::{JobInfo, TenantId};

#[derive(Clone, Default)]
pub struct Guard {
    /// Overdue jobs that hold a reservation. Nobody can take it from them.
    guarded: Vec<(JobInfo, Turn)>,
    /// The users who have had their turn in this round.
    served: BTreeSet<TenantId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    User,
    MostUrgent,
}

fn is_overdue(info: &JobInfo, txn: &PassTxn) -> bool {
    txn.now() - info.eligible > txn.view().settings().max_wait
}

impl Guard {
    /// The job whose reservation yields to no other.
    pub fn first(&self) -> Option<JobId> {
        self.guarded.first().map(|(info, _)| info.id)
    }

    pub fn forget(&mut self, info: &JobInfo) {
        self.guarded.retain(|(guarded, _)| guarded.id != info.id);
    }

    pub fn serve_overdue(&mut self, market: &mut Market) {
        for (info, turn) in std::mem::take(&mut self.guarded) {
            self.serve(&info, turn, market);
        }
        let cutoff = market.txn.now() - market.txn.view().settings().max_wait;
        let mut overdue = Vec::new();
        for (rack, Rack { like, labels, .. }) in market.queue.racks().iter().enumerate() {
            let due = labels.iter().enumerate().filter(|(_, label)| label.oldest.0 < cutoff);
            if !market.is_behind_reservation(like) {
                overdue
                    .extend(due.map(|(at, label)| Reverse((label.oldest, label.user, (rack, at)))));
            }
        }
        let mut overdue = BinaryHeap::from(overdue);
        while let Some(Reverse((_, user, place))) = overdue.pop() {
            let Some(info) =
                market.queue.bucket(place).oldest().filter(|_| !self.served.contains(&user))
            else {
                continue;
            };
            let reserved = market.txn.reservations().len();
            self.serve(&info, Turn::User, market);
            if market.txn.reservations().len() > reserved {
                let racks = market.queue.racks().iter();
                let behind: Vec<_> =
                    racks.map(|rack| market.is_behind_reservation(&rack.like)).collect();
                overdue.retain(|Reverse((.., (rack, _)))| !behind[*rack]);
            }
        }
    }

    fn serve(&mut self, info: &JobInfo, turn: Turn, market: &mut Market) {
        if !market.txn.is_ready(info) {
            return;
        }
        match (market.serve_first(info), turn) {
            (true, Turn::User) => drop(self.served.insert(info.tenancy.user)),
            (true, Turn::MostUrgent) => self.urgent_job_started(),
            (false, _) => self.guarded.extend(market.reserve(info).then_some((*info, turn))),
        }
    }

    /// Ends the round, unless one of its jobs still waits for its turn to come good.
    pub fn urgent_job_started(&mut self) {
        if self.guarded.is_empty() {
            self.served.clear();
        }
    }

    /// At the end of a pass, takes on the overdue jobs that came by a reservation in their turn.
    pub fn adopt_reservations(&mut self, txn: &PassTxn) {
        for info in txn.reservations().iter().map(|held| held.info) {
            if is_overdue(&info, txn) && !self.guarded.iter().any(|(old, _)| old.id == info.id) {
                self.guarded.push((info, Turn::MostUrgent));
            }
        }
    }
}
