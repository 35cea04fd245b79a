//! The answer to `ttctl why`: what stands in a job's way, when it will start, and what would help.

use std::time::{Duration, Instant};

use super::engine_copy::{EngineCopy, MAX_COPIED};
use super::views::job_view;
use crate::engine::query::{self, Forecast, Start, WaitReason};
use crate::engine::{Command, Engine, NoArchive};
use crate::explain::{self, Audience};
use crate::model::{Caller, Job, JobId, Time};
use crate::rpc::CallError;
use crate::rpc::proto::{self, Explanation};

/// What is taken from the controller's thread, so that the rest can be worked out on another.
pub enum Inquiry {
    /// There is nothing more to work out.
    Answered(Box<Explanation>),
    /// `copy` is absent if the job is not waiting, or if the engine is too large to copy.
    Job {
        job: Box<Job>,
        so_far: Box<Explanation>,
        copy: Option<EngineCopy>,
        /// Remedies are options of `ttctl`, and so of no use for another system's jobs.
        with_remedies: bool,
    },
    /// The job is to be submitted to the copy alone, and gets this id there.
    DryRun {
        id: JobId,
        copy: EngineCopy,
        submit: Box<Command>,
        clock: proto::Clock,
        warnings: Vec<String>,
    },
}

/// The part of an explanation that needs no look ahead.
pub fn present_state(
    engine: &Engine,
    caller: &Caller,
    job: &Job,
    clock: proto::Clock,
) -> Explanation {
    let reason = query::wait_reason(engine, job);
    let findings = reason
        .as_ref()
        .map(|reason| explain::findings(engine, job, reason, Audience::of(caller, job)));
    let mut findings = findings.unwrap_or_default();
    let waits_its_turn = matches!(
        reason,
        Some(WaitReason::Priority | WaitReason::Reserved(_) | WaitReason::Resources(_))
    );
    let standing = waits_its_turn.then(|| query::standing_of(engine, job.id)).flatten();
    findings.sentences.extend(standing.map(|standing| explain::standing(engine, job, standing)));
    let has_account = engine.settings().charged_account(&job.spec).is_some();
    Explanation {
        job: Some(job_view(engine, caller, job)),
        clock: Some(clock),
        cause: reason.map(|reason| explain::wait_cause(&reason).into()),
        findings: findings.sentences,
        holders: findings.holders.iter().map(ToString::to_string).collect(),
        standing: standing.map(|standing| standing.account),
        standing_in_account: standing.filter(|_| has_account).map(|standing| standing.user),
        ..Explanation::default()
    }
}

impl Inquiry {
    /// Spends up to `patience` on the forecast, and as much again on remedies.
    pub fn answer(self, caller: &Caller, patience: Duration) -> Result<Explanation, CallError> {
        Ok(match self {
            Self::Answered(answer) => *answer,
            Self::Job { mut so_far, copy: None, .. } => {
                if so_far.cause.is_some() {
                    let why =
                        format!("With over {MAX_COPIED} unfinished jobs, no start is worked out.");
                    so_far.outlook.push(why);
                }
                *so_far
            }
            Self::Job { job, so_far, copy: Some(copy), with_remedies } => {
                let (engine, _) = copy.open()?;
                LookAhead {
                    engine: &engine,
                    job: &job,
                    is_submitted: true,
                    with_remedies,
                    caller,
                    patience,
                }
                .add_to(*so_far)
            }
            Self::DryRun { id, copy, submit, clock, warnings } => {
                let (mut engine, history) = copy.open()?;
                engine.apply(engine.now(), *submit, &history).result?;
                drop(history);
                Explanation { warnings, ..dry_run(id, &engine, clock, caller, patience) }
            }
        })
    }
}

fn dry_run(
    id: JobId,
    engine: &Engine,
    clock: proto::Clock,
    caller: &Caller,
    patience: Duration,
) -> Explanation {
    let mut after_pass = engine.clone();
    let output = after_pass.apply(engine.now(), Command::Schedule, &NoArchive);
    // A job whose dependency can never be met has ended already, and is only in the changes.
    let Some(job) = output.changes.jobs().find(|job| job.id == id) else {
        return Explanation { clock: Some(clock), ..Explanation::default() };
    };
    let so_far = present_state(output.engine, caller, job, clock);
    if job.termination.is_some() {
        return so_far;
    }
    LookAhead { engine, job, is_submitted: false, with_remedies: true, caller, patience }
        .add_to(so_far)
}

/// The part of an explanation that comes from running copies of the engine forward.
struct LookAhead<'a> {
    engine: &'a Engine,
    job: &'a Job,
    /// False in a dry run.
    is_submitted: bool,
    with_remedies: bool,
    caller: &'a Caller,
    patience: Duration,
}

impl LookAhead<'_> {
    fn add_to(&self, mut answer: Explanation) -> Explanation {
        let forecast = self.forecast();
        let start = forecast.start_of(self.job);
        let nodes = start.iter().flat_map(|start| &start.nodes);
        answer.expected_nodes =
            nodes.map(|&node| self.engine.cluster().name(node).to_string()).collect();
        match start {
            Some(start) if start.at > self.engine.now() => {
                let ahead = query::jobs_ahead(self.engine, self.job.id, start.at, &forecast);
                answer.jobs_ahead = Some(ahead.len() as u64);
                answer.findings.extend(explain::jobs_ahead(self.engine, self.job, &ahead));
            }
            // Nothing stands in the way of a dry run that would start at once.
            Some(_) if !self.is_submitted => {
                answer.cause = None;
                answer.findings.clear();
                answer.holders.clear();
            }
            _ => {}
        }
        let view = answer.job.get_or_insert_default();
        view.expected_start_ms = start.map(|start| start.at.0);
        let guaranteed = view.guaranteed_start_ms.map(Time);
        answer.outlook = explain::outlook(self.engine, &forecast, start, guaranteed);
        // A change can be tried only on a job that has a record of its own.
        if let Some(start) =
            start.filter(|_| self.with_remedies && self.job.unsplit_task().is_none())
        {
            answer.remedies = self.remedies(start.at);
        }
        answer
    }

    /// The forecast up to the job's start.
    fn forecast(&self) -> Forecast {
        let began = Instant::now();
        let job = self.job;
        let is_ours = |start: &Start| {
            start.job == job.reference() || (job.task.is_none() && start.record == job.id)
        };
        let mut seen = 0;
        query::forecast(self.engine.clone(), |so_far, _| {
            let has_started = so_far.starts[seen..].iter().any(is_ours);
            seen = so_far.starts.len();
            has_started || began.elapsed() > self.patience
        })
    }

    fn remedies(&self, expected: Time) -> Vec<proto::Remedy> {
        let began = Instant::now();
        let out_of_time = || began.elapsed() > self.patience;
        let owner = Some(self.caller).filter(|caller| caller.user == self.job.spec.user);
        let remedies = query::remedies(self.engine, self.job, expected, owner, &out_of_time);
        let worded = remedies.iter().map(|remedy| {
            let advice = explain::advice(remedy, self.job, self.is_submitted, self.engine.now());
            proto::Remedy {
                option: advice.option,
                start_ms: remedy.start.0,
                sentence: advice.sentence,
            }
        });
        worded.collect()
    }
}
