//! When a waiting job will start, and what would help.

use crate::engine::Engine;
use crate::engine::query::{Forecast, JobChange, Remedy, Start};
use crate::model::{Job, Millis, Time};

pub struct Advice {
    /// As on the command line, such as `--time 45m`, or `no --exclusive` for one to leave out.
    pub option: String,
    pub sentence: String,
}

/// When the job is expected to start, and how far that can be relied on.
pub fn outlook(
    engine: &Engine,
    forecast: &Forecast,
    start: Option<&Start>,
    guaranteed: Option<Time>,
) -> Vec<String> {
    let now = engine.now();
    let Some(start) = start else { return vec![no_start_foreseen(forecast, now)] };
    let nodes = engine.cluster().host_list(start.nodes.iter().copied());
    let expected = format!("It is expected to start {}, on {nodes}.", when(start.at, now));
    if start.at <= now {
        return vec![expected];
    }
    let certainty = match guaranteed {
        Some(latest) => format!(
            "That is a guarantee: while jobs keep to their limits it starts {} at the latest, \
             whatever arrives.",
            when(latest, now)
        ),
        None if start.guessed => format!(
            "That is a rough estimate: jobs with no time limit come first, and each is taken to \
             last {}.",
            engine.settings().assumed_time
        ),
        None => "That is an estimate: it is sooner if jobs end early, and later if jobs of \
                 higher priority arrive."
            .into(),
    };
    vec![expected, certainty]
}

fn no_start_foreseen(forecast: &Forecast, now: Time) -> String {
    if forecast.complete {
        return "As things stand it will not start.".into();
    }
    let horizon = forecast.starts.last().map_or(Millis::ZERO, |last| last.at - now);
    format!("It will not start within {horizon}, which is as far ahead as was looked.")
}

/// `is_submitted` is false in a dry run, where there is no job to update.
pub fn advice(remedy: &Remedy, job: &Job, is_submitted: bool, now: Time) -> Advice {
    let option = command_line_option(&remedy.change, job);
    let is_left_out = matches!(remedy.change, JobChange::NoConstraint | JobChange::NotExclusive);
    let mut sentence = format!("{} `{option}`", if is_left_out { "Without" } else { "With" });
    if remedy.change == JobChange::AnyGpuType {
        sentence += ", of any type,";
    }
    let verb = if remedy.backfills { "backfill" } else { "start" };
    sentence += &format!(" it would {verb} {}", when(remedy.start, now));
    match remedy.change {
        JobChange::Limit(_) | JobChange::Qos(_) if !remedy.backfills => {
            sentence += ", ahead of jobs that may then start later"
        }
        JobChange::Nice(_) => sentence += ", ahead of its user's other jobs",
        JobChange::Preemptible if !job.spec.request.speeds.is_empty() => {
            sentence += ", perhaps on a slow card, and must then checkpoint when it is moved"
        }
        JobChange::Preemptible => sentence += ", but may then be stopped and requeued",
        _ => {}
    }
    if is_submitted {
        let undoing = match remedy.change {
            JobChange::NoConstraint => " ''",
            JobChange::NotExclusive => "=false",
            _ => "",
        };
        sentence += &format!(": `ttctl update {} {option}{undoing}`", job.reference());
    }
    sentence += ".";
    Advice { option: if is_left_out { format!("no {option}") } else { option }, sentence }
}

fn command_line_option(change: &JobChange, job: &Job) -> String {
    let request = &job.spec.request;
    match change {
        JobChange::Limit(limit) => {
            let minutes = limit.0 / Millis::minutes(1).0;
            match (minutes / 60, minutes % 60) {
                (0, minutes) => format!("--time {minutes}m"),
                (hours, 0) => format!("--time {hours}h"),
                (hours, minutes) => format!("--time {hours}h{minutes}m"),
            }
        }
        JobChange::Qos(class) => format!("--qos {class}"),
        JobChange::Nice(nice) => format!("--nice {nice}"),
        JobChange::Preemptible => "--preemptible".into(),
        JobChange::AnyGpuType => format!("--gpus {}", request.gpus),
        JobChange::NoConstraint => "--constraint".into(),
        JobChange::NotExclusive => "--exclusive".into(),
        JobChange::Gpus(gpus) => match &request.gpu_type {
            Some(kind) => format!("--gpus {kind}:{gpus}"),
            None => format!("--gpus {gpus}"),
        },
        JobChange::MixGpus => "--mix-gpus".into(),
        JobChange::Nodes(nodes) => format!("--nodes {nodes}"),
        JobChange::Cores(cores) => format!("--cpus {cores}"),
        JobChange::Memory(memory) => format!("--mem {memory}"),
    }
}

fn when(at: Time, now: Time) -> String {
    if at <= now { "now".into() } else { format!("in {}", at - now) }
}
