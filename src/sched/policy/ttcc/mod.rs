//! `ttcc`: order by urgency, trade in cycles and chains, then backfill. `docs/scheduling.md`
//! describes the pass and what it promises.

mod bucket;
mod chains;
mod cycles;
mod guard;
mod line;
mod market;
mod memory;
mod prospects;
mod queue;
#[cfg(test)]
mod tests;
mod turns;
mod urgency;

use std::ops::ControlFlow;

use super::Policy;
use crate::model::Time;
use crate::sched::board::Board;
use crate::sched::draft::Draft;
use crate::sched::entry::Entry;
use guard::Guard;
use market::{Haste, Market};
use queue::Queue;

#[derive(Clone, Default)]
pub struct Ttcc {
    queue: Queue,
    guard: Guard,
    haste: Haste,
    /// The sum over its passes. A shortcut that is charged wrongly seldom shows in a small schedule.
    #[cfg(test)]
    effort_left: usize,
}

#[cfg(test)]
impl Ttcc {
    /// So little effort that a small case may run out.
    const SCANT: usize = 60;

    /// It opens every bucket and gives every candidate its turn.
    pub fn plain() -> Self {
        Self {
            haste: Haste { opens_up_to: usize::MAX, shortcuts: false, most_effort: Self::SCANT },
            ..Self::default()
        }
    }

    /// It takes every shortcut, however short the queue.
    pub fn lazy() -> Self {
        Self {
            haste: Haste { opens_up_to: 0, shortcuts: true, most_effort: Self::SCANT },
            ..Self::default()
        }
    }
}

impl Policy for Ttcc {
    fn enqueue(&mut self, entry: &Entry) {
        self.queue.insert(entry);
    }

    fn dequeue(&mut self, entry: &Entry) {
        self.queue.remove(entry);
        self.guard.forget(entry);
    }

    fn guarantee(&self, entry: &Entry, board: &Board, now: Time) -> Option<Time> {
        self.guard
            .first()
            .filter(|&job| job == entry.id)
            .and_then(|_| board.earliest_start(entry, now))
    }

    #[cfg(test)]
    fn weight(&self) -> Option<f64> {
        Some(self.effort_left as f64)
    }

    fn plan(&mut self, draft: &mut Draft) {
        let start = draft.mark();
        let Some(mut market) = Market::open(draft, &mut self.queue, self.haste) else { return };
        self.guard.serve_overdue(&mut market);

        // Cycles: jobs take their turns by urgency, until one is blocked and holds a reservation.
        market.give_turns(
            |_, _| line::ANY_LENGTH,
            |market, entry| {
                if market.serve(entry) {
                    self.guard.urgent_job_started();
                } else if market.block(entry) || market.is_behind_reservation(entry) {
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            },
        );

        // Chains from what is still free, then backfill. A trade may make room for a job that has
        // had its turn, so repeat until there is none.
        market.offer_moves();
        market.backfill();
        while market.improve() {
            market.backfill();
        }
        // A move may have brought a reservation forward.
        let moved = market.draft.has_moves_since(start) && !market.draft.reservations().is_empty();
        // Pooled memory that is given up may start a job.
        let promoted = market.promote() && !market.queue.racks().is_empty();
        #[cfg(test)]
        (self.effort_left += market.effort);
        self.guard.adopt_reservations(draft);
        if moved || promoted {
            draft.wake_at(draft.now());
        }
    }
}
