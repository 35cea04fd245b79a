//! The end of a batch.

use std::mem;

use crate::engine::Engine;
use crate::engine::lifecycle::{nominations, pass, records};
use crate::engine::output::ChangedJob;

pub fn schedule(engine: &mut Engine) {
    if engine.timers.is_pass_due(engine.now) {
        pass::run(engine);
        engine.batch.ran_pass = true;
    }
    nominations::launch_ready(engine);
    publish(engine);
}

/// Moves what has built up since the last batch into this one. Jobs that have ended leave with it.
fn publish(engine: &mut Engine) {
    engine.batch.nodes = engine.nodes.take_changed();
    engine.batch.advance_reservations_changed =
        mem::take(&mut engine.outbox.advance_reservations_changed);
    mem::swap(&mut engine.batch.effects, &mut engine.outbox.effects);
    mem::swap(&mut engine.batch.past_attempts, &mut engine.outbox.past_attempts);
    while let Some((job, amendments)) = engine.jobs.pop_changed() {
        let id = job.id;
        if job.termination.is_none() {
            engine.batch.jobs.push(ChangedJob::Live { id, amendments });
        } else if let Some(record) = records::remove(engine, id) {
            engine.batch.jobs.push(ChangedJob::Ended(record));
        }
    }
}
