//! Stands in for the users and the agents: submits the trace's jobs, and ends each attempt when
//! its work is done. Only this file knows how long a job really takes.

use std::collections::BTreeMap;

use super::exits::Exits;
use super::{Estimates, Report, Scenario};
use crate::controller::VirtualWorld;
use crate::engine::Observation;
use crate::engine::{Command, Effect, Engine, NoArchive, Submission};
use crate::model::{
    AttemptId, Caller, Exit, ExitStatus, Interruption, Job, JobId, JobSpec, Millis, Name,
    StopCause, Time, pooled_share,
};
use crate::sched::PolicyKind;
use crate::stats::{Finished, Outcome, RecordedSummary, Summary, Timeline};
use crate::trace::TraceJob;

const SIGTERM: i32 = nix::sys::signal::Signal::SIGTERM as i32;
/// Rejections beyond this many distinct reasons are counted together.
const MAX_REASONS: usize = 8;

/// The work of one job of the engine.
#[derive(Clone, Copy)]
struct Work {
    /// Its place in the trace. Absent for a job submitted by hand to a served replay.
    row: Option<u32>,
    /// At full speed, from the start of its attempt. Absent until it is launched.
    left: Option<Millis>,
    /// When its attempt ends. An entry of `exits` for any other time has been overtaken.
    ends: Time,
    pooled: bool,
    outruns_limit: bool,
}

const UNSTARTED: Work =
    Work { row: None, left: None, ends: Time::MIN, pooled: false, outruns_limit: false };

#[derive(Clone)]
pub struct World {
    scenario: Scenario,
    keep_leases: bool,
    /// Rows still to be submitted, the next one last.
    arrivals: Vec<u32>,
    exits: Exits,
    /// By job id.
    work: Vec<Work>,
    outcomes: Vec<Outcome>,
    rejections: BTreeMap<String, u64>,
    timeline: Timeline,
    done: u64,
    /// Whose jobs they are if the trace does not say.
    nobody: Name,
}

impl World {
    pub fn new(scenario: Scenario, keep_leases: bool) -> Self {
        let jobs = &scenario.trace.jobs;
        let mut arrivals: Vec<_> = (0..jobs.len() as u32).collect();
        arrivals.sort_by_key(|&row| jobs[row as usize].submit);
        arrivals.reverse();
        Self {
            keep_leases,
            arrivals,
            exits: Exits::default(),
            work: Vec::with_capacity(jobs.len() + 1),
            outcomes: vec![Outcome::Open; jobs.len()],
            rejections: BTreeMap::new(),
            timeline: Timeline::new(&scenario.trace, &scenario.nodes),
            done: 0,
            nobody: "trace".into(),
            scenario,
        }
    }

    /// How many of the trace's jobs have ended or been rejected.
    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn is_done(&self) -> bool {
        self.done == self.scenario.trace.jobs.len() as u64
    }

    pub fn report(mut self, policy: PolicyKind, engine: &Engine) -> Report {
        let Scenario { trace, nodes, .. } = &self.scenario;
        let (summary, timeline) = (
            Summary::of(policy.name(), trace, &self.outcomes, nodes, engine.counters()),
            &mut self.timeline,
        );
        timeline.advance(Time::MAX);
        Report {
            summary: Summary {
                cpu_utilization: timeline.cpu_utilization(summary.makespan),
                fragmentation: timeline.fragmentation(),
                elasticity: timeline.elasticity(trace, &self.outcomes),
                rejected_by_reason: self.rejections,
                recorded: RecordedSummary::of(trace, &self.outcomes),
                ..summary
            },
            outcomes: self.outcomes,
            windows: self.timeline.windows,
            node_names: nodes.iter().map(|node| node.name.clone()).collect(),
        }
    }

    fn row(&self, row: u32) -> &TraceJob {
        &self.scenario.trace.jobs[row as usize]
    }

    fn work(&mut self, job: JobId) -> &mut Work {
        let at = job.0 as usize;
        if at >= self.work.len() {
            self.work.resize(at + 1, UNSTARTED);
        }
        &mut self.work[at]
    }

    fn submit(&mut self, row: u32, engine: &mut Engine) {
        let job = self.row(row);
        let user = job.user.as_ref().unwrap_or(&self.nobody).clone();
        let caller = Caller { user: user.clone(), groups: Vec::new(), admin: true };
        // A draw goes by the row, so it is the same whatever is rejected. The engine refuses an unknown name.
        let slowdown = job.slowdown.as_deref();
        let curve = self.scenario.settings.curve(slowdown, row.into()).ok().flatten();
        let spec = JobSpec {
            slowdown: curve.map(Box::new),
            name: job.id.clone(),
            user,
            account: job.account.clone(),
            qos: job.qos.clone(),
            request: job.request.clone(),
            limit: job.limit,
            estimate: (self.scenario.estimates == Estimates::Exact).then_some(job.runtime),
            deadline: job.deadline,
            not_before: job.eligible,
            movable: job.movable,
            requeue: false,
            program: None,
            arguments: Box::default(),
        };
        let submission = Submission {
            spec,
            hold: false,
            array: None,
            dependency: None,
            slowdown: slowdown.cloned(),
        };
        let id = engine.next_job_id();
        match engine
            .apply(
                engine.now(),
                Command::Submit { caller, submission: submission.into() },
                &NoArchive,
            )
            .result
        {
            Ok(()) => self.work(id).row = Some(row),
            Err(refusal) => {
                let reason = crate::explain::refusal(&refusal);
                let listed =
                    self.rejections.len() < MAX_REASONS || self.rejections.contains_key(&reason);
                *self
                    .rejections
                    .entry(if listed { reason } else { "various other reasons".into() })
                    .or_default() += 1;
                self.outcomes[row as usize] = Outcome::Rejected;
                self.done += 1;
            }
        }
    }

    fn launch(&mut self, attempt: AttemptId, engine: &Engine) {
        let mut work = *self.work(attempt.job);
        if work.left.is_none() {
            let limit = engine.job(attempt.job).and_then(|job| job.spec.limit);
            // A job with no row has no runtime, so it takes all the time that it asked for.
            let asked = limit.unwrap_or(self.scenario.settings.assumed_time);
            let runtime = work.row.map_or(asked, |row| self.row(row).runtime);
            work.outruns_limit = limit.is_some_and(|limit| runtime > limit);
            work.left = Some(if work.outruns_limit { asked } else { runtime });
        }
        *self.work(attempt.job) = Work { ends: Time::MIN, ..work };
        self.expect_end(attempt, engine);
        self.meter(attempt, engine, true);
    }

    /// Only the trace's own jobs count.
    fn meter(&mut self, attempt: AttemptId, engine: &Engine, held: bool) {
        let job = engine.job(attempt.job).filter(|job| job.attempt_id() == attempt);
        if let Some(run) =
            job.and_then(Job::running).filter(|_| self.work(attempt.job).row.is_some())
        {
            self.timeline.hold(engine.now(), &run.allocation, held);
        }
    }

    /// A job's work is what it was launched with, and its pace is the one that the engine predicts.
    fn expect_end(&mut self, attempt: AttemptId, engine: &Engine) {
        let Some(run) = engine.job(attempt.job).and_then(Job::running) else { return };
        let work = self.work(attempt.job);
        work.pooled |= pooled_share(&run.allocation) > 0.0;
        let ends =
            (run.started + run.rate.time_for(work.left.unwrap_or_default())).max(engine.now());
        if std::mem::replace(&mut work.ends, ends) != ends {
            self.exits.push(ends, attempt, false);
        }
    }

    /// A stop takes no time. A preempted job keeps its progress for free, as in the TTCC paper; a
    /// moved one keeps it at the cost of a move.
    fn stop(&mut self, attempt: AttemptId, engine: &Engine) {
        let Some(run) = engine.job(attempt.job).and_then(Job::running) else { return };
        let (ran, cost) =
            (run.rate.work_in(engine.now() - run.started), engine.settings().move_cost);
        let work = self.work(attempt.job);
        work.left = match run.stop {
            Some(StopCause::Move) => work.left.map(|left| left - ran + cost),
            Some(StopCause::Preempt) => work.left.map(|left| left - ran),
            _ => None,
        };
        self.exits.push(engine.now(), attempt, true);
    }

    fn utility(&self, job: &Job, row: &TraceJob, finish: Time) -> f64 {
        let settings = &self.scenario.settings;
        let class = settings.class(settings.class_or_default(row.qos.as_ref()));
        let allowed = row.limit.unwrap_or(row.runtime).scaled(class.deadline_factor);
        let deadline =
            row.deadline.unwrap_or(row.eligible.unwrap_or(row.submit).max(row.submit) + allowed);
        job.last_attempt
            .as_ref()
            .map_or(0.0, |run| class.utility(finish - deadline, run.satisfaction))
    }
}

impl VirtualWorld for World {
    fn next_event(&self) -> Option<Time> {
        let arrival = self.arrivals.last().map(|&row| self.row(row).submit);
        self.exits.next_time().into_iter().chain(arrival).min()
    }

    /// Completions come before arrivals.
    fn feed(&mut self, engine: &mut Engine) {
        while let Some((at, attempt, stopped)) = self.exits.pop_by(engine.now()) {
            if !stopped && self.work(attempt.job).ends != at {
                continue;
            }
            let timed_out = self.work(attempt.job).outruns_limit.then_some(Interruption::TimeLimit);
            let interruption = if stopped { Some(Interruption::Stop) } else { timed_out };
            let status = if interruption.is_some() {
                ExitStatus::Signal(SIGTERM)
            } else {
                ExitStatus::Code(0)
            };
            self.meter(attempt, engine, false);
            engine.observe(Observation::AttemptEnded {
                attempt,
                exit: Exit::new(status, interruption, at),
            });
        }
        while let Some(&row) = self.arrivals.last()
            && self.row(row).submit <= engine.now()
        {
            self.arrivals.pop();
            self.submit(row, engine);
        }
    }

    fn observe(&mut self, job: &Job) {
        let Some(ending) = &job.termination else { return };
        let work = self.work(job.id);
        work.left = None;
        let (Some(row), pooled) = (work.row, work.pooled) else { return };
        let finished = Finished {
            pooled,
            state: ending.state,
            start: job.first_start,
            finish: ending.at,
            worked: job
                .elapsed
                .min(self.row(row).runtime)
                .min(job.spec.limit.unwrap_or(Millis::MAX)),
            utility: self.utility(job, self.row(row), ending.at),
            leases: job
                .last_attempt
                .as_ref()
                .filter(|_| self.keep_leases)
                .map(|run| Box::new(run.allocation.clone())),
        };
        let before = std::mem::replace(&mut self.outcomes[row as usize], Outcome::Ended(finished));
        self.done += u64::from(before == Outcome::Open);
    }

    fn carry_out(&mut self, effect: &Effect, engine: &Engine) {
        match *effect {
            Effect::Launch(attempt) => self.launch(attempt, engine),
            Effect::Stop { attempt, .. } => self.stop(attempt, engine),
            Effect::Amend(attempt) => self.expect_end(attempt, engine),
            Effect::Traded(ref trade) => {
                tracing::debug!("at {}s, {}", engine.now().seconds(), crate::explain::trade(trade))
            }
        }
    }
}
