//! Keeping the progress of each dependency up to date.

use crate::engine::Engine;
use crate::model::{Condition, JobId, Progress, Trigger};

/// Passes a job's start or end on to the jobs that depend on it.
pub fn notify_dependents(engine: &mut Engine, target: JobId) {
    for dependent in engine.dependencies.dependents_of(target) {
        for (position, progress) in new_progress(engine, dependent, target) {
            set_progress(engine, dependent, position, progress);
        }
    }
}

/// Indexes what an unfinished job waits for, and its name if a singleton may wait for that.
pub fn index(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id).filter(|job| job.termination.is_none()) else { return };
    let all = engine.jobs.records_from(JobId::FIRST).map(|record| &record.job);
    engine.dependencies.add(job, all);
}

/// Forgets what a job waited for, once it has ended or is to change, and gives its next namesake a look.
pub fn forget(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    let Some(next) = engine.dependencies.remove(job) else { return };
    for task in engine.arrays.tasks(next) {
        engine.jobs.mark_for_recheck(task);
    }
    engine.jobs.mark_for_recheck(next);
}

/// Marks the job's `singleton` condition as met, if no earlier namesake is left.
pub fn check_singleton(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    let Some(dependency) = &job.dependency else { return };
    let is_unmet_singleton = |condition: &Condition| {
        condition.trigger == Trigger::Singleton && condition.progress == Progress::Waiting
    };
    if let Some(position) = dependency.conditions.iter().position(is_unmet_singleton)
        && engine.dependencies.is_oldest_namesake(job)
    {
        set_progress(engine, id, position, Progress::MetFrom(engine.now));
    }
}

/// Those of the dependent's conditions on `target` that have moved on, each with its position.
fn new_progress(engine: &Engine, dependent: JobId, target: JobId) -> Vec<(usize, Progress)> {
    let (Some(dependent), Some(target)) = (engine.jobs.get(dependent), engine.jobs.get(target))
    else {
        return Vec::new();
    };
    let conditions = dependent.dependency.iter().flat_map(|dependency| &dependency.conditions);
    let mut moved = Vec::new();
    for (position, condition) in conditions.enumerate() {
        let is_open = matches!(condition.progress, Progress::Waiting | Progress::PerTask { .. });
        let names_target = condition.trigger.target().is_some_and(|named| named.id == target.id);
        if is_open && names_target {
            let progress = condition.trigger.progress(dependent.has_tasks(), target, engine.now);
            if progress != condition.progress {
                moved.push((position, progress));
            }
        }
    }
    moved
}

fn set_progress(engine: &mut Engine, id: JobId, position: usize, progress: Progress) {
    if let Some(dependency) = engine.jobs.edit(id).and_then(|record| record.job.dependency.as_mut())
    {
        dependency.conditions[position].progress = progress;
    }
    engine.jobs.mark_for_recheck(id);
}
