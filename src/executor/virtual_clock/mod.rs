//! The executor that stands in for users and agents. It submits a trace's jobs, and ends each attempt
//! when its work is done. Only this folder knows how long a job really takes.

mod exits;
mod results;

use std::sync::Arc;

use nix::sys::signal::Signal;

use super::Executor;
use crate::engine::{Command, Effect, Engine, NoArchive, Observation, Refusal, Submission};
use crate::model::{
    Attempt, AttemptId, Caller, Exit, ExitStatus, Interruption, Job, JobId, JobSpec, JobState,
    Millis, Name, Settings, Speed, StopCause, Time, WorkRate, pooled_share,
};
use crate::stats::AttemptEnd;
use crate::store::Store;
use crate::trace::{Trace, TraceJob};
use exits::{DueExit, Exits};
pub use results::Results;

/// What the scheduler is told of how long jobs take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Estimates {
    /// The time limit, as in real life; runtimes if the trace has no limits at all
    #[default]
    Limit,
    /// The true runtime, which no real scheduler knows
    Exact,
}

/// A job's position in the trace.
#[derive(Clone, Copy)]
struct Row(u32);

impl Row {
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// What one job of the engine has to do.
#[derive(Clone, Copy, Default)]
struct Work {
    /// Absent for a job that was submitted by hand to a served replay.
    row: Option<Row>,
    /// What is left at the start of its attempt, at speed 1. Absent until it is launched.
    left: Option<Millis>,
    /// When its attempt will finish. An exit that is due at any other time has been replaced.
    ends: Option<Time>,
    /// Whether it then ends at its limit, with work left.
    outruns_limit: bool,
    used_pool: bool,
    /// How long its work has taken at the speeds of the GPUs that it has had.
    worked: Millis,
}

pub struct TraceExecutor {
    trace: Arc<Trace>,
    estimates: Estimates,
    /// Rejections are counted by their wording, which is a higher layer's to give.
    word_refusal: fn(&Refusal) -> String,
    /// Whose jobs they are if the trace does not say.
    default_user: Name,
    /// The rows still to be submitted, with the next one last.
    arrivals: Vec<Row>,
    exits: Exits,
    /// By job id.
    work: Vec<Work>,
    results: Results,
}

impl TraceExecutor {
    pub fn new(
        results: Results,
        estimates: Estimates,
        word_refusal: fn(&Refusal) -> String,
    ) -> Self {
        let trace = results.trace().clone();
        let mut arrivals: Vec<_> = (0..trace.jobs.len() as u32).map(Row).collect();
        arrivals.sort_by_key(|row| trace.jobs[row.index()].submit);
        arrivals.reverse();
        Self {
            estimates,
            word_refusal,
            default_user: "trace".into(),
            arrivals,
            exits: Exits::default(),
            work: Vec::with_capacity(trace.jobs.len() + 1),
            results,
            trace,
        }
    }

    pub fn results(&self) -> &Results {
        &self.results
    }

    pub fn into_results(self) -> Results {
        self.results
    }

    fn traced(&self, row: Row) -> &TraceJob {
        &self.trace.jobs[row.index()]
    }

    fn work(&mut self, job: JobId) -> &mut Work {
        let index = job.0 as usize;
        if index >= self.work.len() {
            self.work.resize(index + 1, Work::default());
        }
        &mut self.work[index]
    }

    fn submit(&mut self, row: Row, engine: &mut Engine) {
        let submission = Box::new(self.submission(row, engine.settings()));
        let caller = Caller { admin: true, ..Caller::named(submission.spec.user.clone()) };
        let id = engine.next_job_id();
        match engine.apply(engine.now(), Command::Submit { caller, submission }, &NoArchive).result
        {
            Ok(()) => self.work(id).row = Some(row),
            Err(refusal) => self.results.reject(row, (self.word_refusal)(&refusal)),
        }
    }

    fn submission(&self, row: Row, settings: &Settings) -> Submission {
        let job = self.traced(row);
        // A random curve is drawn by the row, so that it is the same whichever jobs are rejected.
        // For a curve with an unknown name there is none here, and the engine refuses the job.
        let slowdown = job.slowdown.as_deref();
        let curve = settings.curve(slowdown, row.0.into()).ok().flatten();
        let spec = JobSpec {
            name: job.id.clone(),
            user: job.user.as_ref().unwrap_or(&self.default_user).clone(),
            account: job.account.clone(),
            own_account: None,
            priority: 0,
            qos: job.qos.clone(),
            request: job.request.clone(),
            limit: job.limit,
            estimate: (self.estimates == Estimates::Exact).then_some(job.runtime),
            deadline: own_deadline(job, settings),
            not_before: job.eligible,
            options: job.options.clone(),
            requeue: false,
            slowdown: curve.map(Box::new),
            program: None,
            arguments: Box::default(),
        };
        Submission { spec, hold: false, array: None, dependency: None, slowdown: slowdown.cloned() }
    }

    fn launch(&mut self, attempt: AttemptId, engine: &Engine) {
        let mut work = *self.work(attempt.job);
        if work.left.is_none() {
            let limit = engine.job(attempt.job).and_then(|job| job.spec.limit);
            // A job with no row has no runtime, so it takes all the time that it asked for.
            let asked = limit.unwrap_or(engine.settings().assumed_time);
            work.left = Some(work.row.map_or(asked, |row| self.traced(row).runtime));
            work.worked = Millis::ZERO;
        }
        work.ends = None;
        *self.work(attempt.job) = work;
        self.expect_end(attempt, engine);
        self.meter(attempt, engine, true);
    }

    /// Counts the attempt's leases as `held` or as freed. Only the trace's own jobs count.
    fn meter(&mut self, attempt: AttemptId, engine: &Engine, held: bool) {
        let job = engine.job(attempt.job).filter(|job| job.attempt_id() == attempt);
        if let Some(running) = job.and_then(Job::running)
            && self.work(attempt.job).row.is_some()
        {
            self.results.timeline_mut().hold(engine.now(), &running.allocation, held);
        }
    }

    /// The speed at which the job's attempt really runs, and the pace that follows from that. Pooled
    /// memory and restarts cost it what the engine predicts.
    fn true_pace(
        &mut self,
        job: &Job,
        running: &Attempt,
        settings: &Settings,
    ) -> (Speed, WorkRate) {
        let leases = &running.allocation;
        let believed = settings.speeds_for(&job.spec.request).on_leases(leases);
        let row = self.work(job.id).row;
        let speed = row.map_or(believed, |row| self.traced(row).true_speed_on(leases));
        let slowdown = running.rate.slowdown.at_speed(believed, speed);
        (speed, WorkRate { slowdown, ..running.rate })
    }

    fn expect_end(&mut self, attempt: AttemptId, engine: &Engine) {
        let Some(job) = engine.job(attempt.job) else { return };
        let Some(running) = job.running() else { return };
        let (_, rate) = self.true_pace(job, running, engine.settings());
        let work = self.work(attempt.job);
        work.used_pool |= pooled_share(&running.allocation) > 0.0;
        let length = rate.time_for(work.left.unwrap_or_default());
        let limit = job.attempt_limit().filter(|&limit| limit < length);
        work.outruns_limit = limit.is_some();
        let at = (running.started + limit.unwrap_or(length)).max(engine.now());
        if work.ends != Some(at) {
            work.ends = Some(at);
            self.exits.push(DueExit { at, attempt, was_stopped: false });
        }
    }

    /// A stop takes no time.
    fn stop(&mut self, attempt: AttemptId, engine: &Engine) {
        self.exits.push(DueExit { at: engine.now(), attempt, was_stopped: true });
    }

    /// Takes what the attempt did off the job's work. A job that the scheduler stops keeps its progress
    /// even if it does not checkpoint, as in the TTCC paper.
    fn count_work(&mut self, job: &Job, running: &Attempt, due: DueExit, settings: &Settings) {
        let (speed, rate) = self.true_pace(job, running, settings);
        let work = self.work(job.id);
        let left = work.left.unwrap_or_default();
        let is_cut_short = due.was_stopped || work.outruns_limit;
        let done =
            if is_cut_short { rate.work_in(due.at - running.started).min(left) } else { left };
        work.worked += speed.time_for(done);
        let goes_on = running.stop.as_ref().is_some_and(StopCause::is_by_scheduler);
        work.left = goes_on.then(|| left - done);
    }

    fn exit(&mut self, due: DueExit, engine: &mut Engine) {
        let work = *self.work(due.attempt.job);
        let interruption = if due.was_stopped {
            Some(Interruption::Stop)
        } else if work.ends == Some(due.at) {
            work.outruns_limit.then_some(Interruption::TimeLimit)
        } else {
            return;
        };
        let status = match interruption {
            Some(_) => ExitStatus::Signal(Signal::SIGTERM as i32),
            None => ExitStatus::Code(0),
        };
        self.meter(due.attempt, engine, false);
        if let Some(job) = engine.job(due.attempt.job).filter(|job| job.attempt_id() == due.attempt)
            && let Some(running) = job.running()
        {
            self.count_work(job, running, due, engine.settings());
            if let Some(row) = work.row {
                self.results.attempt_ended(
                    row,
                    running,
                    due.at,
                    attempt_end(running, interruption),
                );
            }
        }
        let exit = Exit::new(status, interruption, due.at);
        engine.observe(Observation::AttemptEnded { attempt: due.attempt, exit });
    }
}

fn attempt_end(attempt: &Attempt, interruption: Option<Interruption>) -> AttemptEnd {
    match (interruption, &attempt.stop) {
        (None, _) => AttemptEnd::As(JobState::Completed),
        (Some(Interruption::TimeLimit), _) => AttemptEnd::As(JobState::Timeout),
        (_, Some(StopCause::Move)) => AttemptEnd::Moved,
        (_, Some(StopCause::Preempt)) => AttemptEnd::As(JobState::Preempted),
        (_, Some(StopCause::Cancel { .. })) => AttemptEnd::As(JobState::Cancelled),
        _ => AttemptEnd::Requeued,
    }
}

/// Some traces spell out for every job the deadline that its class gives it anyway. That is no request
/// to go ahead of the user's other jobs.
fn own_deadline(job: &TraceJob, settings: &Settings) -> Option<Time> {
    let deadline = job.deadline?;
    let class = settings.class(settings.class_or_default(job.qos.as_ref()));
    let by_class = job.submit + job.limit.unwrap_or(job.runtime).scaled(class.deadline_factor);
    ((deadline - by_class).seconds().abs() >= 1.0).then_some(deadline)
}

impl Executor for TraceExecutor {
    fn next_poll(&self, _: &Engine) -> Option<Time> {
        let arrival = self.arrivals.last().map(|&row| self.traced(row).submit);
        self.exits.next_time().into_iter().chain(arrival).min()
    }

    /// Of the things that happen at one instant, exits come before arrivals.
    fn poll(&mut self, engine: &mut Engine) {
        while let Some(due) = self.exits.pop_due_by(engine.now()) {
            self.exit(due, engine);
        }
        while let Some(&row) = self.arrivals.last()
            && self.traced(row).submit <= engine.now()
        {
            self.arrivals.pop();
            self.submit(row, engine);
        }
    }

    fn job_changed(&mut self, job: &Job) {
        let Some(termination) = &job.termination else { return };
        let work = self.work(job.id);
        // If the job is requeued, it has all its work to do again.
        work.left = None;
        if let Work { row: Some(row), used_pool, worked, .. } = *work {
            self.results.finish(row, job, termination, worked, used_pool);
        }
    }

    fn prepare(&mut self, effect: &Effect, engine: &Engine, _: &Store) {
        match *effect {
            Effect::Launch(attempt) => self.launch(attempt, engine),
            Effect::Stop { attempt, .. } => self.stop(attempt, engine),
            Effect::Amend(attempt) => self.expect_end(attempt, engine),
            Effect::Traded(_) => {}
        }
    }
}
