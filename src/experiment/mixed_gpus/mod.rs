//! What choosing GPUs by speed buys on a cluster of several types, and which part of the policy buys it.

mod text;
mod variants;
mod workload;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;

use super::{Findings, Progress, Sample, draw_all};
use crate::model::{Invalid, JobState, Name, invalid};
use crate::replay::Scenario;
use crate::report::{Chart, Marks, csv_of, inert};
use crate::stats::{Outcome, mean, quantile};
use variants::Variant;
pub use workload::{JOBS, generate, nodes};

pub const MAX_SEEDS: u32 = 1000;

pub struct Study {
    /// There is at least one. Their jobs are pooled.
    pub scenarios: Vec<Scenario>,
}

/// Times are completion times, from submission, in hours.
#[derive(Serialize)]
pub struct Results {
    synthetic: bool,
    traces: usize,
    summary: Vec<Row>,
    /// How many times sooner each part of the policy makes jobs finish, given the parts before it.
    ablation: Ablation,
    exaggeration: Exaggeration,
}

#[derive(Serialize)]
struct Row {
    policy: &'static str,
    jobs: usize,
    timed_out: usize,
    mean_hours: f64,
    p99_hours: f64,
    longest_hours: f64,
    /// The mean under EASY on the fastest free type, over this one.
    against_easy: f64,
    /// Moves and suspensions.
    moves_per_job: f64,
    /// The user whose slowdown is the greatest.
    worst_user: String,
    worst_user_mean_hours: f64,
    /// That user's completion times, over what their jobs take on their fastest types.
    worst_user_slowdown: f64,
}

#[derive(Serialize)]
struct Ablation {
    order: f64,
    choice_of_type: f64,
    moves: f64,
}

/// The mean completion time with exaggeration over that without, for those who do it and for the rest.
#[derive(Serialize)]
struct Exaggeration {
    liars: f64,
    others: f64,
}

/// What one variant did with all the traces.
#[derive(Default)]
struct Pooled {
    jobs: Vec<Completion>,
    moves: u64,
}

struct Completion {
    user: Option<Name>,
    is_liars: bool,
    hours: f64,
    /// On its fastest type, with no wait.
    least_hours: f64,
    timed_out: bool,
}

impl Study {
    pub fn steps(&self) -> u64 {
        (self.scenarios.len() * variants::ALL.len()) as u64
    }

    pub fn sample(&self) -> Sample {
        let rivals = [variants::NO_MOVES, variants::EASY_AT_ITS_BEST];
        Sample {
            study: "Mixed GPUs",
            what: "the first trace with no moves, and easy on the fastest free type".into(),
            rivals: rivals.map(|variant| variant.applied_to(&self.scenarios[0])).into(),
        }
    }

    pub fn run(&self, progress: Progress) -> Result<Results, Invalid> {
        let runs =
            variants::ALL.par_iter().map(|&variant| Ok((variant, self.pool(variant, progress)?)));
        let runs: Vec<_> = runs.collect::<Result<_, Invalid>>()?;
        let mean_hours = |wanted: Variant, is_counted: fn(&Completion) -> bool| {
            let of_variant = runs.iter().filter(|(variant, _)| *variant == wanted);
            let jobs: Vec<_> =
                of_variant.flat_map(|(_, run)| &run.jobs).filter(|job| is_counted(job)).collect();
            mean(&jobs, |job| job.hours)
        };
        let ratio =
            |over, under, is_counted| mean_hours(over, is_counted) / mean_hours(under, is_counted);
        let easy = mean_hours(variants::EASY_AT_ITS_BEST, |_| true);
        Ok(Results {
            synthetic: self.scenarios[0].trace.is_synthetic(),
            traces: self.scenarios.len(),
            summary: runs.iter().map(|(variant, run)| run.row(variant.name, easy)).collect(),
            ablation: Ablation {
                order: ratio(variants::EASY_AT_ITS_BEST, variants::ORDER_ALONE, |_| true),
                choice_of_type: ratio(variants::ORDER_ALONE, variants::NO_MOVES, |_| true),
                moves: ratio(variants::NO_MOVES, variants::ALL_PREEMPTIBLE, |_| true),
            },
            exaggeration: Exaggeration {
                liars: ratio(variants::EXAGGERATED, variants::NO_MOVES, |job| job.is_liars),
                others: ratio(variants::EXAGGERATED, variants::NO_MOVES, |job| !job.is_liars),
            },
        })
    }

    /// Fails if a job is rejected, since the variants would then not be of the same jobs.
    fn pool(&self, variant: Variant, progress: Progress) -> Result<Pooled, Invalid> {
        let mut pooled = Pooled::default();
        for original in &self.scenarios {
            let (scenario, policy) = variant.applied_to(original);
            let report = scenario.run(policy, false, |_| {});
            if let Some((reason, count)) = report.summary.rejected_by_reason.first_key_value() {
                return Err(invalid!("the cluster rejects {count} of the trace's jobs: {reason}"));
            }
            let liars = variants::liars(&original.trace);
            pooled.moves += report.summary.moves + report.summary.preemptions;
            for (job, outcome) in original.trace.jobs.iter().zip(&report.outcomes) {
                let Outcome::Ended(ended) = outcome else { continue };
                let speeds = job.true_speeds.as_deref().unwrap_or(&job.request.speeds);
                pooled.jobs.push(Completion {
                    user: job.user.clone(),
                    is_liars: liars.contains(&job.user),
                    hours: (ended.finish - job.submit).as_hours(),
                    least_hours: speeds.fastest().time_for(job.runtime).as_hours(),
                    timed_out: ended.state == JobState::Timeout,
                });
            }
            progress();
        }
        Ok(pooled)
    }
}

impl Pooled {
    fn row(&self, policy: &'static str, easy_mean_hours: f64) -> Row {
        let mut by_user: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for job in &self.jobs {
            by_user.entry(job.user.as_deref().unwrap_or("-")).or_default().push(job);
        }
        let slowdown =
            |jobs: &[&Completion]| mean(jobs, |job| job.hours) / mean(jobs, |job| job.least_hours);
        let worst = by_user.into_iter().max_by(|a, b| slowdown(&a.1).total_cmp(&slowdown(&b.1)));
        let (worst_user, their_jobs) = worst.unwrap_or_default();
        let mut hours: Vec<_> = self.jobs.iter().map(|job| job.hours).collect();
        let mean_hours = mean(&hours, |&hours| hours);
        Row {
            policy,
            jobs: self.jobs.len(),
            timed_out: self.jobs.iter().filter(|job| job.timed_out).count(),
            mean_hours,
            p99_hours: quantile(&mut hours, 0.99),
            longest_hours: quantile(&mut hours, 1.0),
            against_easy: easy_mean_hours / mean_hours,
            moves_per_job: self.moves as f64 / self.jobs.len().max(1) as f64,
            worst_user: inert(worst_user).into(),
            worst_user_mean_hours: mean(&their_jobs, |job| job.hours),
            worst_user_slowdown: slowdown(&their_jobs),
        }
    }
}

impl Findings for Results {
    fn files(&self) -> Result<Vec<(&'static str, String)>, Invalid> {
        let panel = |groups: &[&str], values: fn(&Row) -> Vec<f64>| {
            let series = self.summary.iter().map(|row| (row.policy.into(), values(row)));
            let groups = groups.iter().map(ToString::to_string);
            Chart::of_groups(Marks::Bars, ["", "hours from submission to finish"], groups, series)
        };
        let panels = [
            panel(&["mean", "worst-off user's mean"], |row| {
                vec![row.mean_hours, row.worst_user_mean_hours]
            }),
            panel(&["P99", "longest"], |row| vec![row.p99_hours, row.longest_hours]),
        ];
        let title = "Completion times on mixed GPUs (lower is better)";
        let mut files = draw_all(&[("completion.svg", title, &panels)], self.synthetic)?;
        files.push(("table.csv", csv_of(&self.summary)?));
        Ok(files)
    }
}
