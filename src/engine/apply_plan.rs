//! Running a pass and carrying out its plan.

use std::sync::Arc;

use super::{Effect, Engine};
use crate::model::{
    Allocation, JobId, Lease, Memory, StopCause, Trade, TradeKind, TradeStep, describe_gpus,
};
use crate::sched::{Decision, PlannedTrade};

impl Engine {
    pub(super) fn pass(&mut self) {
        self.pass_due = None;
        let next_id = JobId(self.counters.jobs).next();
        let plan = self.sched.plan(self.now, next_id, &self.actual_free);
        for &step in &plan.decisions {
            match step {
                Decision::Start { queued, job } => self.start(queued, job),
                Decision::Move(job) => {
                    self.nominate(job);
                    self.stop(job, StopCause::Move);
                }
                Decision::Evict(job) => self.evict(job),
                Decision::LocalizeMemory(job) => drop(self.localize_memory(job)),
            }
        }
        plan.trades.into_iter().for_each(|exchange| self.record_trade(exchange));
        self.reserved.clear();
        self.reserved.extend(plan.reserved);
        self.process_dirty();
        self.pass_due = self.pass_due.into_iter().chain(plan.wake).min();
    }

    fn start(&mut self, queued: JobId, job: JobId) {
        if queued != job {
            let first = self.job(queued).and_then(|array| self.pending_verdict(array).0.min());
            let task = first.and_then(|index| self.split_task(queued, index));
            debug_assert_eq!(task, Some(job), "the plan and the engine number tasks alike");
        }
        self.nominate(job);
    }

    /// The job is to run on the leases that it holds on the board.
    fn nominate(&mut self, id: JobId) {
        let allocation = self
            .sched
            .state()
            .assignments()
            .get(id)
            .map(|assignment| Box::new(assignment.allocation.clone()));
        if let Some(record) = self.edit(id) {
            record.job.nominated = allocation;
            self.promised.push(id);
            self.dirty.push_back(id);
        }
    }

    fn evict(&mut self, id: JobId) {
        let Some(record) = self.edit(id) else { return };
        record.job.nominated = None;
        self.dirty.push_back(id);
        self.stop(id, StopCause::Preempt);
    }

    /// Gives a running job the local memory that it now holds on the board.
    fn localize_memory(&mut self, id: JobId) -> Option<()> {
        let new = self.sched.state().assignments().get(id)?.allocation.clone();
        self.edit(id);
        let record = self.jobs.get_mut(id)?;
        let run = record.job.last_attempt.as_mut().filter(|run| run.allocation != new)?;
        let (was, stretch) = (run.rate.slowdown, record.info.slowdown_on(&new));
        run.rate = run.rate.changed(self.now - run.started, stretch);
        let old = std::mem::replace(&mut run.allocation, new);
        self.actual_free.give(self.sched.state().cluster(), &old);
        self.actual_free.take(self.sched.state().cluster(), &run.allocation);

        let split = |leases: &[Lease]| {
            let part = |of: fn(&Lease) -> Memory| leases.iter().map(of).sum::<Memory>();
            format!("{} local and {} pooled", part(|l| l.local_memory), part(|l| l.pool_memory))
        };
        let (from, to) = (Some(split(&old)), split(&run.allocation));
        // Pages take time to move, so its limit allows for its old pace a while longer.
        let moving = self.settings.move_cost;
        record.job.limit_extension += stretch.undo(moving) - was.undo(moving);
        let (attempt, job) = (record.job.attempt_id(), record.job.reference());
        self.update_expected_end(id);
        self.effects.push(Effect::Amend(attempt));
        self.counters.promotions += 1;
        self.announce(TradeKind::Chain, vec![TradeStep { job, from, to }], [id]);
        Some(())
    }

    /// Takes back leases that the job has not been launched on.
    pub(super) fn revoke_nomination(&mut self, id: JobId) {
        if self.job(id).is_some_and(|job| job.nominated.is_some()) {
            self.edit(id).map(|record| record.job.nominated.take());
            self.unassign(id);
            self.dirty.push_back(id);
        }
    }

    pub(super) fn unassign(&mut self, id: JobId) {
        if self.sched.unassign(id) {
            self.request_pass(self.settings.batch_window);
        }
    }

    fn record_trade(&mut self, exchange: PlannedTrade) {
        let step = |(id, from): &(JobId, Option<_>)| {
            let to = self.describe(&self.sched.state().assignments().get(*id)?.allocation);
            let from = from.as_ref().map(|from: &Allocation| self.describe(from));
            Some(TradeStep { job: self.job(*id)?.reference(), from, to })
        };
        let decisions = exchange.parties.iter().filter_map(step).collect();
        self.announce(exchange.kind, decisions, exchange.parties.iter().map(|party| party.0));
    }

    fn announce(
        &mut self,
        kind: TradeKind,
        decisions: Vec<TradeStep>,
        jobs: impl IntoIterator<Item = JobId>,
    ) {
        match kind {
            TradeKind::Cycle => self.counters.cycles += 1,
            TradeKind::Chain => self.counters.chains += 1,
        }
        let number = self.counters.cycles + self.counters.chains;
        let trade = Arc::new(Trade { number, kind, steps: decisions });
        for id in jobs {
            self.edit(id).map(|record| record.job.trade.replace(trade.clone()));
        }
        self.effects.push(Effect::Traded(trade));
    }

    /// Reads as `edge:1 on n1`, or as `n1` for leases with no GPUs.
    pub fn describe(&self, leases: &[Lease]) -> String {
        let nodes: Vec<_> =
            leases.iter().map(|lease| &*self.cluster().node(lease.node).spec.name).collect();
        match describe_gpus(leases) {
            gpus if gpus.is_empty() => nodes.join(","),
            gpus => format!("{gpus} on {}", nodes.join(",")),
        }
    }
}
