//! The answer to `ttctl why`: what stands in a job's way, when it will start, and what would help.

use std::time::{Duration, Instant};

use super::forecaster::MAX_COPIED;
use super::views::job_view;
use crate::engine::{Engine, Forecast, Remedy, Start};
use crate::model::{Caller, Job, JobId, Millis, Time, compress_hosts};
use crate::rpc::proto::{self, Explanation};

/// What was found on the controller's thread, and the copy on which to find the rest.
pub struct ExplainTask {
    answer: Explanation,
    job: Option<Job>,
    caller: Caller,
    copy: Option<Engine>,
    /// The job that was submitted to the copy alone.
    dry_run: Option<JobId>,
}

impl ExplainTask {
    pub fn of(job: Job, caller: Caller, engine: &Engine, clock: proto::Clock) -> Self {
        let reason = engine.wait_reason(&job);
        let findings =
            reason.as_ref().map(|reason| engine.findings(&job, reason)).unwrap_or_default();
        let answer = Explanation {
            job: Some(job_view(engine, &caller, &job)),
            clock: Some(clock),
            cause: reason.map(|reason| reason.cause().into()),
            findings: findings.sentences,
            holders: findings.assignments.iter().map(ToString::to_string).collect(),
            ..Explanation::default()
        };
        Self { answer, job: Some(job), caller, copy: None, dry_run: None }
    }

    pub fn with(self, copy: Option<Engine>) -> Self {
        Self { copy, ..self }
    }

    pub fn dry_run(
        id: JobId,
        caller: Caller,
        copy: Engine,
        clock: proto::Clock,
        warnings: Vec<String>,
    ) -> Self {
        let answer = Explanation { clock: Some(clock), warnings, ..Explanation::default() };
        Self { answer, job: None, caller, copy: Some(copy), dry_run: Some(id) }
    }
}

/// It spends up to `patience` on the forecast, and as much again on remedies.
pub fn explain(mut task: ExplainTask, patience: Duration) -> Explanation {
    if let Some((id, copy)) = task.dry_run.zip(task.copy.as_ref()) {
        let mut after = copy.clone();
        after.schedule();
        let Some(job) = after.job(id).cloned() else { return task.answer };
        let found = ExplainTask::of(
            job,
            task.caller.clone(),
            &after,
            task.answer.clock.unwrap_or_default(),
        );
        (task.job, task.answer) =
            (found.job, Explanation { warnings: task.answer.warnings, ..found.answer });
    }
    let ExplainTask { mut answer, job: Some(job), caller, copy, dry_run } = task else {
        return task.answer;
    };
    let Some(engine) =
        copy.filter(|_| answer.cause.is_some() || (dry_run.is_some() && job.termination.is_none()))
    else {
        let unforeseen = format!("With over {MAX_COPIED} unfinished jobs, no start is worked out.");
        answer.outlook.extend(answer.cause.is_some().then_some(unforeseen));
        return answer;
    };
    let (began, now) = (Instant::now(), engine.now());
    let mut seen = 0;
    let forecast = engine.clone().run_forward(|so_far, _| {
        let news = &so_far.starts[std::mem::replace(&mut seen, so_far.starts.len())..];
        let is_it = |start: &Start| {
            start.job == job.reference() || (job.task.is_none() && start.record == job.id)
        };
        news.iter().any(is_it) || began.elapsed() > patience
    });
    let start = forecast.start_of(&job);
    if let Some(start) = start.filter(|start| start.at > now) {
        let (count, sentence) = engine.ahead(job.id, start.at, &forecast);
        answer.jobs_ahead = Some(count);
        answer.findings.push(sentence);
    } else if dry_run.is_some() && start.is_some() {
        (answer.cause, answer.findings, answer.holders) = Default::default();
    }
    let view = answer.job.get_or_insert_default();
    view.expected_start_ms = start.map(|start| start.at.0);
    answer.outlook = outlook(&engine, &forecast, start, view.guaranteed_start_ms.map(Time));

    let has_record = job.task.is_none_or(|task| task.array != job.id);
    let (began, owner) =
        (Instant::now(), Some(&caller).filter(|caller| caller.user == job.spec.user));
    let remedies =
        engine.remedies(&job, start.filter(|_| has_record), owner, || began.elapsed() > patience);
    let exists = dry_run.is_none();
    answer.remedies =
        remedies.into_iter().map(|remedy| advice(remedy, &job, exists, now)).collect();
    answer
}

fn when(at: Time, now: Time) -> String {
    if at <= now { "now".into() } else { format!("in {}", at - now) }
}

fn outlook(
    engine: &Engine,
    forecast: &Forecast,
    start: Option<&Start>,
    guaranteed: Option<Time>,
) -> Vec<String> {
    let Some(start) = start else {
        let unforeseen = match forecast.starts.last() {
            _ if forecast.whole => "As things stand it will not start.".into(),
            last => format!(
                "It will not start within {}, which is as far ahead as was looked.",
                last.map_or(Millis::ZERO, |last| last.at - engine.now())
            ),
        };
        return vec![unforeseen];
    };
    let nodes = compress_hosts(
        start.nodes.iter().map(|&node| engine.cluster().node(node).spec.name.as_str()),
    );
    let mut sentences =
        vec![format!("It is expected to start {}, on {nodes}.", when(start.at, engine.now()))];
    sentences.extend((start.at > engine.now()).then(|| match guaranteed {
        Some(latest) => format!("That is a guarantee: while jobs keep to their limits it starts {} at the latest, whatever arrives.", when(latest, engine.now())),
        None if start.guessed => format!("That is a rough estimate: jobs with no time limit come first, and each is taken to last {}.", engine.settings().assumed_time),
        None => "That is an estimate: it is sooner if jobs end early, and later if more urgent ones arrive.".into(),
    }));
    sentences
}

fn advice(
    Remedy { option, dropped, in_place, start, backfills }: Remedy,
    job: &Job,
    exists: bool,
    now: Time,
) -> proto::Remedy {
    let verb = if backfills { "backfill" } else { "start" };
    let how = match exists {
        true if in_place => format!(": `ttctl update {} {option}`", job.reference()),
        true => ", if you submit it again".into(),
        false => String::new(),
    };
    let any_type = option.starts_with("--gpus")
        && !option.contains(':')
        && job.spec.request.gpu_type.is_some();
    let any_type = if any_type { ", of any type," } else { "" };
    let passes =
        if in_place && !backfills { ", ahead of jobs that may then start later" } else { "" };
    let sentence = format!(
        "{} `{option}`{any_type} it would {verb} {}{passes}{how}.",
        if dropped { "Without" } else { "With" },
        when(start, now)
    );
    proto::Remedy {
        option: if dropped { format!("no {option}") } else { option },
        start_ms: start.0,
        sentence,
    }
}
