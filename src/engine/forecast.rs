//! The engine run forward, with every job taking all its time and no new one arriving.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{Effect, Engine};
use crate::model::{AttemptId, Exit, ExitStatus, Interruption, Job, JobId, JobRef, NodeId, Time};

#[derive(Debug, Clone)]
pub struct Start {
    pub job: JobRef,
    /// Its own record, or that of the array that it has yet to leave.
    pub record: JobId,
    pub at: Time,
    pub end: Time,
    pub nodes: Vec<NodeId>,
    /// It comes after the end of a job that has no limit, and was given an assumed one.
    pub guessed: bool,
}

#[derive(Debug, Default)]
pub struct Forecast {
    /// Of the jobs that were waiting, in order.
    pub starts: Vec<Start>,
    /// The first of those, by record.
    firsts: FxHashMap<JobId, usize>,
    /// Whether it went on until nothing was left to happen.
    pub whole: bool,
}

impl Forecast {
    pub fn first_of(&self, record: JobId) -> Option<&Start> {
        self.starts.get(*self.firsts.get(&record)?)
    }

    /// For an array, the first of its tasks that have no record.
    pub fn start_of(&self, job: &Job) -> Option<&Start> {
        match job.task {
            Some(task) if task.array == job.id => {
                self.starts.iter().rev().find(|start| start.job == job.reference())
            }
            _ => self.first_of(job.id),
        }
    }
}

/// When each attempt is to end. An entry of `order` that `due` does not agree with has been overtaken.
#[derive(Default)]
struct Ends {
    order: BinaryHeap<Reverse<(Time, AttemptId)>>,
    due: FxHashMap<JobId, (Time, AttemptId)>,
}

impl Ends {
    /// A job that is told to stop does so at once.
    fn expect(&mut self, job: &Job, engine: &Engine) -> Option<Time> {
        let (run, now) = (job.running()?, engine.now);
        let end = match job.estimate_left() {
            _ if run.stop.is_some() => now,
            Some(work) => (run.started + run.rate.time_for(work)).max(now),
            None => now + engine.settings.assumed_time,
        };
        self.order.push(Reverse((end, job.attempt_id())));
        self.due.insert(job.id, (end, job.attempt_id()));
        Some(end)
    }

    fn next(&mut self) -> Option<(Time, AttemptId)> {
        while let Some(&Reverse(end)) = self.order.peek() {
            if self.due.get(&end.1.job) == Some(&end) {
                return Some(end);
            }
            self.order.pop();
        }
        None
    }
}

impl Engine {
    /// Goes on until `enough`, which is asked before the clock moves to each time, or until there is no more.
    pub fn run_forward(mut self, mut enough: impl FnMut(&Forecast, Time) -> bool) -> Forecast {
        let (mut forecast, mut ends, mut guessed) = (Forecast::default(), Ends::default(), false);
        let last_id = JobId(self.counters.jobs);
        self.jobs_from(JobId::FIRST).for_each(|job| _ = ends.expect(job, &self));
        let mut begun: rustc_hash::FxHashSet<_> = ends.due.keys().copied().collect();
        loop {
            self.schedule();
            self.take_changes(|_| {});
            for effect in std::mem::take(&mut self.effects) {
                let (Effect::Launch(attempt)
                | Effect::Stop { attempt, .. }
                | Effect::Amend(attempt)) = effect
                else {
                    continue;
                };
                let Some(job) = self.job(attempt.job) else { continue };
                if let Some((end, run)) = ends.expect(job, &self).zip(job.running())
                    && begun.insert(job.id)
                {
                    let record = if job.id > last_id { job.reference().id } else { job.id };
                    let nodes = run.allocation.iter().map(|lease| lease.node).collect();
                    forecast.firsts.entry(record).or_insert(forecast.starts.len());
                    forecast.starts.push(Start {
                        job: job.reference(),
                        record,
                        at: self.now,
                        end,
                        nodes,
                        guessed,
                    });
                }
            }
            let Some(next) = ends.next().map(|end| end.0).into_iter().chain(self.next_wake()).min()
            else {
                return Forecast { whole: true, ..forecast };
            };
            if next > self.now && enough(&forecast, next) {
                return forecast;
            }
            self.advance(next);
            while let Some((_, attempt)) = ends.next().filter(|end| end.0 <= self.now) {
                ends.due.remove(&attempt.job);
                let Some(job) = self.job(attempt.job) else { continue };
                let stopped = job.running().is_some_and(|run| run.stop.is_some());
                guessed |= !stopped && job.estimate_left().is_none();
                self.exited(
                    attempt,
                    Exit::new(ExitStatus::Code(0), stopped.then_some(Interruption::Stop), self.now),
                );
            }
        }
    }
}
