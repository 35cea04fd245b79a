//! Asking the scheduler for a plan, and carrying it out.

use std::sync::Arc;

use super::{arrays, attempts, nominations, readiness};
use crate::engine::{Effect, Engine};
use crate::model::{
    Allocation, Job, JobId, JobRef, StopCause, TaskOf, Trade, TradeKind, TradeStep,
    describe_memory_split,
};
use crate::sched::{Decision, PlannedTrade};

pub fn run(engine: &mut Engine) {
    engine.timers.clear_pass();
    let plan = engine.sched.plan(engine.now, engine.counters.next_job_id(), engine.leases.free());
    for &decision in &plan.decisions {
        match decision {
            Decision::Start { queued, job } => start(engine, queued, job),
            Decision::Move(job) => {
                nominations::nominate(engine, job);
                attempts::stop(engine, job, StopCause::Move);
            }
            Decision::Evict(job) => evict(engine, job),
            Decision::LocalizeMemory(job) => localize_memory(engine, job),
        }
    }
    for trade in &plan.trades {
        record_planned_trade(engine, trade);
    }
    engine.reserved_starts.clear();
    engine.reserved_starts.extend(plan.reserved);
    engine.hold_outs = plan.hold_outs;
    readiness::recheck_marked(engine);
    if let Some(wake) = plan.wake {
        engine.timers.request_pass(wake);
    }
}

/// `job` differs from `queued` when it is the next task of that array.
fn start(engine: &mut Engine, queued: JobId, job: JobId) {
    if queued != job {
        let array = engine.jobs.get(queued);
        let index = array.and_then(|array| array.verdict(engine.now).met.min());
        let task = index
            .and_then(|index| arrays::split_ready_task(engine, TaskOf { array: queued, index }));
        debug_assert_eq!(task, Some(job), "the plan and the engine number tasks alike");
    }
    nominations::nominate(engine, job);
}

/// The plan has already taken the job's assignment away.
fn evict(engine: &mut Engine, id: JobId) {
    let Some(record) = engine.jobs.edit(id) else { return };
    record.job.nominated = None;
    engine.jobs.mark_for_recheck(id);
    attempts::stop(engine, id, StopCause::Preempt);
}

/// Gives a running job the local memory that the plan has assigned it in place of pooled.
fn localize_memory(engine: &mut Engine, id: JobId) {
    let planned = engine.sched.state();
    let Some(assignment) = planned.assignments().get(id) else { return };
    let Some(record) = engine.jobs.edit(id) else { return };
    let job = &mut record.job;
    let reference = job.reference();
    let Some(attempt) = &mut job.last_attempt else { return };
    if attempt.allocation == assignment.allocation {
        return;
    }

    let old_leases = std::mem::replace(&mut attempt.allocation, assignment.allocation.clone());
    engine.leases.release(planned.cluster(), id, &old_leases);
    engine.leases.hold(planned.cluster(), id, &attempt.allocation);

    let old_slowdown = attempt.rate.slowdown;
    let new_slowdown = record.info.stretch_on(planned.shape(&record.info), &attempt.allocation);
    attempt.rate = attempt.rate.changed(engine.now - attempt.started, new_slowdown);
    // Pages take time to move, so the job's limit allows for its old pace a while longer.
    let time_to_move = engine.settings.move_cost;
    job.limit_extension += new_slowdown.undo(time_to_move) - old_slowdown.undo(time_to_move);

    let step = TradeStep {
        job: reference,
        from: Some(describe_memory_split(&old_leases)),
        to: Some(describe_memory_split(&attempt.allocation)),
        speed_before: None,
        speed_after: None,
    };
    engine.outbox.effects.push(Effect::Amend(job.attempt_id()));
    engine.counters.promotions += 1;
    attempts::update_expected_end(engine, id);
    record_trade(engine, TradeKind::Chain, None, vec![step], [id]);
}

fn record_planned_trade(engine: &mut Engine, trade: &PlannedTrade) {
    let cluster = engine.cluster();
    let steps = trade.parties.iter().filter_map(|(id, given_up)| {
        let job = engine.jobs.get(*id)?;
        let got = engine.planned().assignments().get(*id).map(|assignment| &assignment.allocation);
        let speeds = Some(&job.spec.request.speeds).filter(|speeds| !speeds.is_empty());
        let speed_on = |leases: Option<&Allocation>| Some(speeds?.on_leases(leases?));
        Some(TradeStep {
            job: job.reference(),
            from: given_up.as_ref().map(|leases| cluster.describe(leases)),
            to: got.map(|leases| cluster.describe(leases)),
            speed_before: speed_on(given_up.as_ref()),
            speed_after: speed_on(got),
        })
    });
    let steps = steps.collect();
    let bidder = trade.bidder.and_then(|id| engine.jobs.get(id)).map(Job::reference);
    record_trade(engine, trade.kind, bidder, steps, trade.parties.iter().map(|(id, _)| *id));
}

/// Numbers the trade, and puts it on the record of each job that took part.
fn record_trade(
    engine: &mut Engine,
    kind: TradeKind,
    bidder: Option<JobRef>,
    steps: Vec<TradeStep>,
    parties: impl IntoIterator<Item = JobId>,
) {
    let trade = Arc::new(Trade { number: engine.counters.count_trade(kind), kind, bidder, steps });
    for id in parties {
        if let Some(record) = engine.jobs.edit(id) {
            record.job.trade = Some(trade.clone());
        }
    }
    engine.outbox.effects.push(Effect::Traded(trade));
}
