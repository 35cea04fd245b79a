//! Giving the jobs in line their turns, and sparing those whose turns would come to nothing.
//!
//! A turn that changed nothing and searched for no chain would go the same way for any job of that
//! shape that crosses the same reservations. That stays so until some turn does change something.

use std::ops::ControlFlow;

use super::line::{ANY_LENGTH, Next};
use super::market::Market;
use crate::model::{Memory, Span};
use crate::sched::entry::Entry;

/// Shorter than any job.
const NO_LENGTH: Span = Span(-1);

impl Market<'_, '_> {
    /// Gives each job in line a `turn`, until one breaks off. `hopeless` may say of a job that the
    /// turn of every one of its shape would do nothing now.
    pub(super) fn give_turns(
        &mut self,
        hopeless: impl Fn(&mut Self, &Entry) -> bool,
        mut turn: impl FnMut(&mut Self, &Entry) -> ControlFlow<()>,
    ) {
        // By shape, the longest job that is worth a turn.
        let mut dead_ends = rustc_hash::FxHashMap::default();
        self.line.reconsider(self.queue, self.draft);
        while let Some(next) = self.line.pop(self.draft) {
            let longest = |like: &Entry| dead_ends.get(&like.shape).copied().unwrap_or(ANY_LENGTH);
            let entry = match next {
                Next::Job(entry) => entry,
                Next::Bucket(place) => {
                    let like = self.queue.racks()[place.0].like;
                    let longest = if hopeless(self, &like) { NO_LENGTH } else { longest(&like) };
                    self.line.open_or_skip(place, longest, self.queue, self.draft);
                    continue;
                }
            };
            // A job is not bound by its own reservation.
            let ordinary = self.shortcuts && self.draft.reservations().iter().all(|held| held.entry.id != entry.id);
            if ordinary && entry.estimate.unwrap_or(ANY_LENGTH) > longest(&entry) {
                continue;
            }
            let (mark, effort, settled) = (self.draft.mark(), self.effort, self.movers.is_empty());
            if turn(self, &entry).is_break() {
                return;
            } else if self.draft.mark() != mark || !settled {
                dead_ends.clear();
                self.line.reconsider(self.queue, self.draft);
            } else if ordinary && self.effort == effort && self.draft.board().shape(&entry).poolable == Memory::ZERO {
                let (now, end) = (self.draft.now(), self.draft.end_of(&entry).latest());
                let crossed = self.draft.reservations().iter().map(|held| held.at).filter(|&at| at < end);
                dead_ends.insert(entry.shape, crossed.max().map_or(NO_LENGTH, |at| at - now));
            }
        }
    }
}
