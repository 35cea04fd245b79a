//! Keeping the progress of each dependency up to date. An event wakes only the jobs that wait for it.

use std::ops::RangeInclusive;

use crate::engine::Engine;
use crate::engine::state::{Awaited, Edge};
use crate::model::{Amendment, JobId, Progress, TaskSet};

pub fn job_started(engine: &mut Engine, job: JobId) {
    wake(engine, job, Awaited::Start..=Awaited::Start);
}

/// A job that never ran counts as starting when it ends.
pub fn job_ended(engine: &mut Engine, job: JobId) {
    wake(engine, job, Awaited::Start..=Awaited::End);
}

/// One of the array's tasks has started or ended, or is to run again.
pub fn task_changed(engine: &mut Engine, array: JobId, index: u32) {
    wake(engine, array, Awaited::Task(index)..=Awaited::Task(index));
    let Some(tasks) = engine.jobs.get(array).and_then(|job| job.array.as_ref()) else { return };
    let outcome = tasks.outcome_of(index);
    for Edge { dependent, position, .. } in
        edges(engine, array, Awaited::EachTask..=Awaited::EachTask)
    {
        amend(engine, dependent, Amendment::CorrespondingTask { position, index, outcome });
    }
    wake_if_all_started(engine, array);
}

/// The same for many tasks at once.
pub fn tasks_changed(engine: &mut Engine, array: JobId, tasks: &TaskSet) {
    let Some((first, last)) = tasks.min().zip(tasks.max()) else { return };
    wake(engine, array, Awaited::Task(first)..=Awaited::Task(last));
    for edge in edges(engine, array, Awaited::EachTask..=Awaited::EachTask) {
        if let Some(progress) = present_progress(engine, edge)
            && let Some(record) = engine.jobs.edit(edge.dependent)
            && let Some(dependency) = &mut record.job.dependency
        {
            dependency.set_progress(edge.position, progress);
        }
        engine.jobs.mark_for_recheck(edge.dependent);
    }
    wake_if_all_started(engine, array);
}

/// Indexes what an unfinished job waits for, and its name if a singleton may wait for that.
pub fn index(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id).filter(|job| job.termination.is_none()) else { return };
    engine.dependencies.add(job);
    engine.namesakes.add(job, || engine.jobs.of_user(&job.spec.user, JobId::FIRST));
}

/// Forgets what a job waited for, once it has ended or is to change, and gives its next namesake a look.
pub fn forget(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    engine.dependencies.remove(job);
    let Some(next) = engine.namesakes.remove(job) else { return };
    for task in engine.arrays.tasks(next) {
        engine.jobs.mark_for_recheck(task);
    }
    engine.jobs.mark_for_recheck(next);
}

/// Marks the job's `singleton` condition as met, if no earlier namesake is left.
pub fn check_singleton(engine: &mut Engine, id: JobId) {
    let Some(job) = engine.jobs.get(id) else { return };
    if let Some(position) =
        job.dependency.as_ref().and_then(|dependency| dependency.unmet_singleton())
        && engine.namesakes.is_oldest(job)
    {
        amend(
            engine,
            id,
            Amendment::Condition { position, progress: Progress::MetFrom(engine.now) },
        );
    }
}

fn wake_if_all_started(engine: &mut Engine, array: JobId) {
    let is_awaited =
        engine.dependencies.waiting_for(array, Awaited::Start..=Awaited::Start).next().is_some();
    let tasks = engine.jobs.get(array).and_then(|job| job.array.as_ref());
    if is_awaited && tasks.is_some_and(|tasks| tasks.have_all_started()) {
        job_started(engine, array);
    }
}

/// Decides those of the conditions that can be decided by now.
fn wake(engine: &mut Engine, target: JobId, awaited: RangeInclusive<Awaited>) {
    for edge in edges(engine, target, awaited) {
        if let Some(progress) =
            present_progress(engine, edge).filter(|progress| *progress != Progress::Waiting)
        {
            engine.dependencies.close(edge);
            amend(
                engine,
                edge.dependent,
                Amendment::Condition { position: edge.position, progress },
            );
        }
    }
}

fn edges(engine: &Engine, target: JobId, awaited: RangeInclusive<Awaited>) -> Vec<Edge> {
    engine.dependencies.waiting_for(target, awaited).collect()
}

fn present_progress(engine: &Engine, edge: Edge) -> Option<Progress> {
    let dependent = engine.jobs.get(edge.dependent)?;
    let trigger = dependent.dependency.as_ref()?.conditions().get(edge.position)?.trigger;
    Some(trigger.progress(dependent.has_tasks(), engine.jobs.get(edge.target)?, engine.now))
}

fn amend(engine: &mut Engine, dependent: JobId, amendment: Amendment) {
    engine.jobs.amend(dependent, amendment);
    engine.jobs.mark_for_recheck(dependent);
}
