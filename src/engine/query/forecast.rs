//! A copy of the engine run forward, with every job taking all its time and no new one arriving.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::{Command, Effect, Engine, NoArchive, Observation};
use crate::model::{AttemptId, Exit, ExitStatus, Interruption, Job, JobId, JobRef, NodeId, Time};

/// The expected start of a job that was waiting.
#[derive(Debug, Clone)]
pub struct Start {
    pub job: JobRef,
    /// The job's own record, or that of the array that it has yet to leave.
    pub record: JobId,
    pub at: Time,
    pub end: Time,
    pub nodes: Vec<NodeId>,
    /// It comes after the end of a job that has no time limit, and was given an assumed one.
    pub guessed: bool,
}

#[derive(Debug, Default)]
pub struct Forecast {
    /// In order of time.
    pub starts: Vec<Start>,
    /// For each record, the position of its first start.
    first_starts: FxHashMap<JobId, usize>,
    /// Whether the forecast went on until nothing was left to happen.
    pub complete: bool,
}

impl Forecast {
    /// For an array, the start of the first of its pending tasks.
    pub fn first_of(&self, record: JobId) -> Option<&Start> {
        self.starts.get(*self.first_starts.get(&record)?)
    }

    /// Unlike [`Self::first_of`], this also finds one particular task that is still in its array.
    pub fn start_of(&self, job: &Job) -> Option<&Start> {
        match job.unsplit_task() {
            Some(_) => self.starts.iter().rev().find(|start| start.job == job.reference()),
            None => self.first_of(job.id),
        }
    }

    fn push(&mut self, start: Start) {
        self.first_starts.entry(start.record).or_insert(self.starts.len());
        self.starts.push(start);
    }
}

/// Goes on until nothing is left to happen, or until `enough`, which is asked before the clock moves
/// on to each new time.
pub fn forecast(mut engine: Engine, mut enough: impl FnMut(&Forecast, Time) -> bool) -> Forecast {
    let mut forecast = Forecast::default();
    let mut ends = ExpectedEnds::default();
    let mut started = FxHashSet::default();
    let mut guessed = false;
    let first_new_id = engine.next_job_id();
    for job in engine.jobs_from(JobId::FIRST) {
        if ends.expect(job, &engine).is_some() {
            started.insert(job.id);
        }
    }
    loop {
        let output = engine.apply(engine.now, Command::Schedule, &NoArchive);
        for attempt in output.effects.iter().filter_map(Effect::attempt) {
            let Some(job) = output.engine.job(attempt.job) else { continue };
            let Some(end) = ends.expect(job, output.engine) else { continue };
            if let Some(running) = job.running()
                && started.insert(job.id)
            {
                forecast.push(Start {
                    job: job.reference(),
                    record: if job.id >= first_new_id { job.reference().id } else { job.id },
                    at: running.started,
                    end,
                    nodes: running.allocation.iter().map(|lease| lease.node).collect(),
                    guessed,
                });
            }
        }
        let next_end = ends.peek().map(|end| end.at);
        let Some(next) = next_end.into_iter().chain(output.next_wake).min() else {
            forecast.complete = true;
            return forecast;
        };
        if next > engine.now && enough(&forecast, next) {
            return forecast;
        }
        engine.apply(next, Command::Tick, &NoArchive);
        while let Some(attempt) = ends.pop_due_by(engine.now) {
            let Some(job) = engine.job(attempt.job) else { continue };
            let interruption = job.stop_cause().map(|_| Interruption::Stop);
            guessed |= interruption.is_none() && job.estimate_left().is_none();
            let exit = Exit::new(ExitStatus::Code(0), interruption, engine.now);
            engine.observe(Observation::AttemptEnded { attempt, exit });
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct AttemptEnd {
    at: Time,
    attempt: AttemptId,
}

/// When each running attempt is to end.
#[derive(Default)]
struct ExpectedEnds {
    /// An entry that `by_job` does not agree with has been replaced, and is skipped.
    soonest_first: BinaryHeap<Reverse<AttemptEnd>>,
    by_job: FxHashMap<JobId, AttemptEnd>,
}

impl ExpectedEnds {
    /// Notes when the job's attempt will end, if it has one. One that is told to stop does so at once.
    fn expect(&mut self, job: &Job, engine: &Engine) -> Option<Time> {
        let running = job.running()?;
        let at = match job.estimate_left() {
            _ if running.stop.is_some() => engine.now,
            Some(work) => (running.started + running.rate.time_for(work)).max(engine.now),
            None => engine.now + engine.settings.assumed_time,
        };
        let end = AttemptEnd { at, attempt: job.attempt_id() };
        self.soonest_first.push(Reverse(end));
        self.by_job.insert(job.id, end);
        Some(at)
    }

    fn peek(&mut self) -> Option<AttemptEnd> {
        while let Some(&Reverse(end)) = self.soonest_first.peek() {
            if self.by_job.get(&end.attempt.job) == Some(&end) {
                return Some(end);
            }
            self.soonest_first.pop();
        }
        None
    }

    fn pop_due_by(&mut self, now: Time) -> Option<AttemptId> {
        let end = self.peek().filter(|end| end.at <= now)?;
        self.by_job.remove(&end.attempt.job);
        Some(end.attempt)
    }
}
