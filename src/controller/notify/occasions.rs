//! Telling from a job's changes when it is due the mail that it asked for.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::model::{EndReason, Job, JobId, JobState, MailEvent, MailEvents, Time};

/// What a letter is about.
#[derive(Clone, Copy)]
pub enum Occasion {
    Began,
    Requeued,
    /// It has used this percentage of its time limit.
    NearLimit(u8),
    Ended,
}

#[derive(Default)]
pub struct Occasions {
    /// The running jobs and tasks that have asked for mail.
    running: BTreeMap<JobId, WatchedAttempt>,
    /// An array gets one mail on each topic, from the first of its tasks that it applies to.
    arrays: BTreeMap<JobId, Told>,
}

#[derive(Default)]
struct Told {
    events: BTreeSet<MailEvent>,
    of_idle_gpus: bool,
}

struct WatchedAttempt {
    number: u32,
    /// The job's moves and refusals before it. An attempt that ends in one of those is no requeue.
    detours: u32,
    /// The last of its warnings that has been passed, or zero.
    passed_percent: u8,
}

fn events_of(job: &Job) -> Option<&MailEvents> {
    Some(&job.spec.program.as_ref()?.mail.as_ref()?.events)
}

/// The highest of the job's warnings that it has passed, or zero.
fn passed_percent(job: &Job, now: Time) -> u8 {
    let has_passed = |&percent: &u8| {
        let Some((attempt, limit)) = job.running().zip(job.attempt_limit()) else { return false };
        events_of(job).is_some_and(|events| events.has(MailEvent::TimeLimit(percent)))
            && now - attempt.started >= limit.scaled(f64::from(percent) / 100.0)
    };
    [90, 80, 50].into_iter().find(has_passed).unwrap_or(0)
}

impl WatchedAttempt {
    fn of(job: &Job, now: Time) -> Self {
        Self {
            number: job.attempts,
            detours: job.moves + job.refusals,
            passed_percent: passed_percent(job, now),
        }
    }
}

impl Occasions {
    /// Whatever has already happened to the engine's jobs is taken to have been announced.
    pub fn new(engine: &Engine) -> Self {
        let mut occasions = Self::default();
        for job in engine.jobs_from(JobId::FIRST).filter(|job| events_of(job).is_some()) {
            if job.running().is_some() {
                occasions.running.insert(job.id, WatchedAttempt::of(job, engine.now()));
            } else if job.array.is_some() && job.first_start.is_some() {
                occasions.arrays.entry(job.id).or_default().events.insert(MailEvent::Begin);
            }
        }
        occasions
    }

    pub fn job_changed(&mut self, job: &Job, now: Time) -> Vec<Occasion> {
        let Some(events) = events_of(job) else { return Vec::new() };
        let mut occasions = Vec::new();
        let watched = self.running.remove(&job.id);
        match watched {
            Some(watched) if job.running().is_some() && watched.number == job.attempts => {
                self.running.insert(job.id, watched);
            }
            _ => {
                let was_requeued = job.termination.is_none()
                    && watched.is_some_and(|watched| watched.detours == job.moves + job.refusals);
                if was_requeued && self.is_due(job, MailEvent::Requeue) {
                    occasions.push(Occasion::Requeued);
                }
                if job.running().is_some() {
                    self.running.insert(job.id, WatchedAttempt::of(job, now));
                    if job.attempts == 1 && self.is_due(job, MailEvent::Begin) {
                        occasions.push(Occasion::Began);
                    }
                }
            }
        }
        if self.is_due_at_end(job, events) {
            occasions.push(Occasion::Ended);
        }
        occasions
    }

    /// The jobs that have passed one of their warnings since this was last asked. It also forgets the
    /// arrays that have ended.
    pub fn near_limit<'a>(&mut self, engine: &'a Engine) -> Vec<(&'a Job, Occasion)> {
        self.arrays.retain(|&array, _| engine.job(array).is_some());
        let mut passed = Vec::new();
        for (&id, watched) in &mut self.running {
            let Some(job) = engine.job(id) else { continue };
            let percent = passed_percent(job, engine.now());
            if percent > std::mem::replace(&mut watched.passed_percent, percent) {
                passed.push((job, percent));
            }
        }
        passed.retain(|&(job, percent)| self.is_due(job, MailEvent::TimeLimit(percent)));
        passed.into_iter().map(|(job, percent)| (job, Occasion::NearLimit(percent))).collect()
    }

    pub fn is_due_for_idle_gpus(&mut self, job: &Job) -> bool {
        job.task.is_none_or(|task| {
            !std::mem::replace(&mut self.arrays.entry(task.array).or_default().of_idle_gpus, true)
        })
    }

    fn is_due(&mut self, job: &Job, event: MailEvent) -> bool {
        let Some(events) = events_of(job).filter(|events| events.has(event)) else { return false };
        match job.task {
            Some(task) if !events.has(MailEvent::ArrayTasks) => {
                self.arrays.entry(task.array).or_default().events.insert(event)
            }
            _ => true,
        }
    }

    fn is_due_at_end(&mut self, job: &Job, events: &MailEvents) -> bool {
        let Some(termination) = &job.termination else { return false };
        // Either an array is announced, or each of its tasks is.
        let speaks_for_itself = if events.has(MailEvent::ArrayTasks) {
            job.array.is_none()
        } else {
            job.task.is_none()
        };
        let is_asked_for = events.has(MailEvent::End)
            || (events.has(MailEvent::Fail) && termination.state != JobState::Completed)
            || (events.has(MailEvent::InvalidDependency)
                && matches!(termination.reason, Some(EndReason::DependencyNeverMet(_))));
        (speaks_for_itself && is_asked_for)
            || (termination.state == JobState::Timeout
                && self.is_due(job, MailEvent::TimeLimit(100)))
    }
}
