//! `ttcc`, the default policy: fair share decides the order, jobs trade in cycles and chains, and the
//! rest backfill. `docs/scheduling.md` describes it, and says what it promises.
//!
//! - `priority`, `queue`, `cursor`, `contest` and `order` say who goes next. `advantage` says why, and
//!   `front` lists the first jobs in that order without starting any.
//! - `pass` gives each job its turn, and `reservations` keeps room for those that are blocked.
//! - `guard` sees that every job starts in the end.
//! - `cycles`, `chains` and `prospects` are the trades in which nobody loses.
//! - `dead_ends`, `families` and `sketch` spare a pass the searches that cannot succeed.
//! - `speed` chooses GPU types for the jobs that give speeds, and makes the trades among those.
//! - `owners`, `preemption` and `memory` are what their names say.

mod advantage;
mod chains;
mod contest;
mod cursor;
mod cycles;
mod dead_ends;
mod families;
mod front;
mod group;
mod guard;
mod memory;
mod order;
mod owners;
mod pass;
mod preemption;
mod priority;
mod prospects;
mod queue;
mod reservations;
mod sketch;
mod speed;
#[cfg(test)]
mod tests;
mod user_queue;

use super::{Advantage, Placement, Policy, PolicyKind, Rivals, ScorerSource};
use crate::model::{Gpus, JobId, Millis, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{JobInfo, Standings};
use guard::Guard;
use pass::Pass;
use queue::Queue;
use speed::Experience;

inventory::submit!(PolicyKind {
    name: "ttcc",
    scorer: ScorerSource::Fixed(Placement::DEFAULT),
    build: || Box::<Ttcc>::default(),
});

#[derive(Clone, Default)]
struct Ttcc {
    queue: Queue,
    guard: Guard,
    experience: Experience,
    /// How many passes have found something to do.
    passes: usize,
}

impl Policy for Ttcc {
    fn enqueue(&mut self, job: &JobInfo, view: View) {
        self.queue.insert(job, view);
        self.experience.job_queued(job, view);
    }

    fn dequeue(&mut self, job: &JobInfo) {
        self.queue.remove(job);
        self.guard.forget(job);
    }

    fn finished(&mut self, job: &JobInfo, work: Millis, view: View) {
        if view.shape(job).gpus() > Gpus::ZERO {
            self.experience.job_finished(job, work);
        }
    }

    fn plan(&mut self, txn: &mut PassTxn) {
        self.queue.note_oldest_jobs(txn.now());
        self.guard.choose(&self.queue, txn);
        let Some(mut pass) = Pass::begin(txn, &self.queue, &self.experience) else { return };
        self.passes += 1;

        pass.give_turns(|tier| tier.priority > 0);
        let started_by_guard = self.guard.serve(&mut pass);
        pass.give_turns(|tier| tier.priority == 0);
        // A trade may make room for a job that has had its turn.
        while pass.start_reserved_jobs() || pass.improve() {
            pass.give_turns(|_| true);
        }
        pass.trade_for_speed(self.passes);
        pass.preempt_for_the_rest();
        let freed_pooled_memory = pass.localize_memory();
        pass.fill_gaps();
        pass.end(freed_pooled_memory);

        if let Some(job) = started_by_guard {
            self.queue.restart_wait(&job, txn.now());
        }
    }

    fn guarantee(&self, job: &JobInfo, view: View, now: Time) -> Option<Time> {
        self.guard.guarantee(job, view, now)
    }

    fn order(&self, view: View, now: Time) -> Vec<JobId> {
        let mut jobs =
            front::list(&self.queue, &self.experience, self.queue.standings(view, now), view);
        if let Some(due) = self.guard.due_job(now) {
            let has_priority = |job: &JobInfo| job.priority > 0;
            jobs.retain(|job| job.id != due.id);
            jobs.insert(jobs.partition_point(has_priority), *due);
        }
        jobs.iter().map(|job| job.id).collect()
    }

    fn advantage(&self, rivals: Rivals, standings: &Standings, view: View) -> Option<Advantage> {
        let is_overdue =
            self.guard.due_job(rivals.start).is_some_and(|due| due.id == rivals.ahead.id);
        Some(advantage::of(rivals, is_overdue, &self.experience, standings, view))
    }

    fn standings(&self, view: View, now: Time) -> Option<Standings> {
        Some(self.queue.standings(view, now))
    }
}
