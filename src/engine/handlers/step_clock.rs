//! Going on after the date has been set.

use super::reconfigure::rebuild;
use crate::engine::{ClockStep, Engine, Refusal, Snapshot};
use crate::model::{Job, JobId, Progress, Time};

/// Moves the times at which things happened, so that each is as long ago as it was. The dates that
/// users have asked for, such as deadlines and reservations, stay as they are.
pub fn step_clock(engine: &mut Engine, step: ClockStep) -> Result<(), Refusal> {
    let mut snapshot = Snapshot::of(engine);
    for job in &mut snapshot.jobs {
        restamp(job, step);
    }
    for (_, usage) in &mut snapshot.usage {
        usage.at = step.moved(usage.at);
    }
    let ids: Vec<JobId> = snapshot.jobs.iter().map(|job| job.id).collect();
    let now = engine.now + step.by;
    rebuild(engine, snapshot, engine.settings.clone(), engine.policy, now)?;
    for id in ids {
        engine.jobs.mark_changed(id);
    }
    Ok(())
}

fn restamp(job: &mut Job, step: ClockStep) {
    job.submitted = step.moved(job.submitted);
    // Where only some stamps move, none may pass an earlier one.
    let submitted = job.submitted;
    let moved = |time: Time| step.moved(time).max(submitted);
    job.eligible = job.eligible.map(moved);
    job.first_start = job.first_start.map(moved);
    if let Some(attempt) = &mut job.last_attempt {
        attempt.started = moved(attempt.started);
        attempt.suspension.since = attempt.suspension.since.map(moved);
        attempt.ended = attempt.ended.map(|ended| moved(ended).max(attempt.started));
    }
    if let Some(dependency) = &mut job.dependency {
        dependency.edit(|conditions| {
            for condition in conditions {
                if let Progress::MetFrom(time) = &mut condition.progress {
                    *time = step.moved(*time);
                }
            }
        });
    }
}
