//! Giving the jobs in line their turns, and sparing those whose turns would come to nothing.
//!
//! A turn that changed nothing and searched for no chain would go the same way for any job of that
//! shape that crosses the same reservations. That stays so until some turn does change something.
//!
//! So would a turn whose search for a chain tried everything and failed, and it would use as much of
//! the pass's effort. The next such job is charged that effort, and spared the search.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::line::{ANY_LENGTH, Next};
use super::market::{Market, in_reach};
use crate::model::{JobId, Memory, Millis, Time};
use crate::sched::place::NodeScorer;
use crate::sched::state::{JobInfo, ShapeId};

/// Shorter than any job.
pub const NO_LENGTH: Millis = Millis(-1);

impl Market<'_, '_> {
    /// Gives each job in line a `turn`, until one breaks off. `worth_a_turn` says, of a job's shape, a
    /// length beyond which a turn would do nothing now.
    pub(super) fn give_turns(
        &mut self,
        worth_a_turn: impl Fn(&mut Self, &JobInfo) -> Millis,
        mut turn: impl FnMut(&mut Self, &JobInfo) -> ControlFlow<()>,
    ) {
        // By shape, the longest job that is worth a turn.
        let mut dead_ends = FxHashMap::default();
        // By shape and by the last reservation crossed, the effort that a turn would waste.
        let mut futile = FxHashMap::default();
        self.line.reconsider(self.queue, self.txn);
        while let Some(next) = self.line.pop(self.txn) {
            let longest =
                |like: &JobInfo| dead_ends.get(&like.shape).copied().unwrap_or(ANY_LENGTH);
            let info = match next {
                Next::Job(info) => info,
                Next::Bucket(place) => {
                    let like = self.queue.racks()[place.0].like;
                    let longest = worth_a_turn(self, &like).min(longest(&like));
                    self.line.open_or_skip(place, longest, self.queue, self.txn);
                    continue;
                }
            };
            // A job is not bound by its own reservation.
            let ordinary = self.shortcuts
                && !self.txn.view().has_advance_reservation(&info)
                && self.txn.reservations().iter().all(|held| held.info.id != info.id);
            if ordinary && info.estimate.unwrap_or(ANY_LENGTH) > longest(&info) {
                continue;
            }
            let kind = self.kind_of_search(&info).filter(|_| ordinary);
            if let Some(&cost) = kind.and_then(|kind| futile.get(&kind))
                && self.can_afford(cost)
            {
                self.effort -= cost;
                continue;
            }
            let (savepoint, effort, settled) =
                (self.txn.savepoint(), self.effort, self.movers.is_empty());
            self.thorough = true;
            if turn(self, &info).is_break() {
                return;
            } else if self.txn.savepoint() != savepoint || !settled {
                dead_ends.clear();
                futile.clear();
                self.line.reconsider(self.queue, self.txn);
            } else if ordinary
                && self.effort == effort
                && self.txn.view().shape(&info).poolable == Memory::ZERO
            {
                dead_ends.insert(info.shape, self.crossing_less_than(&info));
            } else if self.thorough {
                futile.extend(kind.map(|kind| (kind, effort - self.effort)));
            }
        }
    }

    /// What a search for a chain depends on, if that is only the job's shape and what it crosses.
    fn kind_of_search(&self, info: &JobInfo) -> Option<(ShapeId, Option<Time>)> {
        let view = self.txn.view();
        let plain = info.estimate.is_some()
            && view.shape(info).poolable == Memory::ZERO
            && !view.has_advance_reservations()
            && !view.cluster().has_owners();
        plain.then(|| (info.shape, self.txn.last_crossed(self.txn.end_of(info))))
    }

    /// The longest that a job could be and cross fewer reservations than this one.
    fn crossing_less_than(&self, info: &JobInfo) -> Millis {
        self.txn.last_crossed(self.txn.end_of(info)).map_or(NO_LENGTH, |at| at - self.txn.now())
    }

    /// The longest job of this one's shape for which a turn in backfill could do anything.
    pub(super) fn worth_backfilling(&mut self, like: &JobInfo) -> Millis {
        if !self.movers.is_empty() || !self.is_behind_reservation(like) {
            return ANY_LENGTH;
        } else if !(in_reach(self.txn, like) && self.might_find_room(like)) {
            return NO_LENGTH;
        }
        let endless = JobInfo { id: JobId::MAX, estimate: None, named_account: None, ..*like };
        let plain =
            !self.anyone_can_give_way() && self.txn.view().shape(like).poolable == Memory::ZERO;
        match plain && self.txn.place(&endless, NodeScorer::Preferred).is_none() {
            true => self.crossing_less_than(&endless),
            false => ANY_LENGTH,
        }
    }
}
