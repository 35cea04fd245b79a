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

use super::{Placement, Policy, PolicyKind, ScorerSource};
use crate::model::Time;
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::JobInfo;
use guard::Guard;
use market::{Haste, Market};
use queue::Queue;

inventory::submit!(PolicyKind {
    name: "ttcc",
    scorer: ScorerSource::Fixed(Placement::DEFAULT),
    build: || Box::<Ttcc>::default(),
});

#[derive(Clone, Default)]
struct Ttcc {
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

#[cfg(test)]
impl PolicyKind {
    /// `ttcc` with every shortcut, and with none.
    pub fn ttcc_lazy_and_plain() -> [Self; 2] {
        let lazy = Self { build: || Box::new(Ttcc::lazy()), ..Self::default() };
        let plain = Self { build: || Box::new(Ttcc::plain()), ..Self::default() };
        [lazy, plain]
    }
}

impl Policy for Ttcc {
    fn enqueue(&mut self, info: &JobInfo) {
        self.queue.insert(info);
    }

    fn dequeue(&mut self, info: &JobInfo) {
        self.queue.remove(info);
        self.guard.forget(info);
    }

    fn guarantee(&self, info: &JobInfo, view: View, now: Time) -> Option<Time> {
        self.guard
            .first()
            .filter(|&job| job == info.id)
            .and_then(|_| view.earliest_local_start(info, now))
    }

    #[cfg(test)]
    fn weight(&self) -> Option<f64> {
        Some(self.effort_left as f64)
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        let start = txn.savepoint();
        let Some(mut market) = Market::open(txn, &mut self.queue, self.haste) else { return };
        self.guard.serve_overdue(&mut market);

        // Cycles: jobs take their turns by urgency, until one is blocked and holds a reservation.
        market.give_turns(
            |_, _| line::ANY_LENGTH,
            |market, info| {
                if market.serve(info) {
                    self.guard.urgent_job_started();
                } else if market.block(info) || market.is_behind_reservation(info) {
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
        let moved = market.txn.has_moves_since(start) && !market.txn.reservations().is_empty();
        // Pooled memory that is given up may start a job.
        let promoted = market.promote() && !market.queue.racks().is_empty();
        #[cfg(test)]
        (self.effort_left += market.effort);
        self.guard.adopt_reservations(txn);
        if moved || promoted {
            txn.wake_at(txn.now());
        }
    }
}
