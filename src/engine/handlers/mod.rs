//! What each command does. A handler makes all its checks before it changes anything.

mod control;
mod observe;
mod reconfigure;
mod reserve;
mod schedule;
mod step_clock;
mod submit;
mod update;

use super::lifecycle::{advance_reservations, readiness};
use super::{Archive, Command, Engine, Refusal};
use crate::model::Time;

pub fn handle(engine: &mut Engine, command: Command, archive: &dyn Archive) -> Result<(), Refusal> {
    match command {
        Command::Tick => {}
        Command::Schedule => schedule::schedule(engine),
        Command::Submit { caller, submission } => {
            submit::submit(engine, &caller, *submission, archive)?;
        }
        Command::Control { caller, target, action } => {
            control::control(engine, &caller, target, action, archive)?;
        }
        Command::Update { caller, target, update } => {
            update::update(engine, &caller, target, &update, archive)?;
        }
        Command::Reserve { caller, reservation, force } => {
            reserve::reserve(engine, &caller, *reservation, force)?;
        }
        Command::CancelReservation { caller, name } => reserve::cancel(engine, &caller, &name)?,
        Command::Reconfigure { settings, policy } => {
            reconfigure::reconfigure(engine, settings, policy)?;
        }
        Command::StepClock(step) => step_clock::step_clock(engine, step)?,
        Command::AttemptStarted { job, allocation } => {
            observe::attempt_started(engine, job, allocation)?;
        }
        Command::Observe(observation) => observe::observe(engine, observation),
    }
    Ok(())
}

/// Sets the time, and fires the timers that are due by then.
pub fn advance_clock(engine: &mut Engine, now: Time) {
    engine.now = now;
    if engine.timers.is_reservation_edge_due(now) {
        advance_reservations::replace(engine, engine.advance_reservations().to_vec());
    }
    while let Some(job) = engine.timers.pop_job_due_by(now) {
        engine.jobs.mark_for_recheck(job);
    }
    readiness::recheck_marked(engine);
}
