//! `--report`: a replay or an experiment as one page.

use std::path::Path;

use maud::{Markup, PreEscaped, html};

use super::html::{document, facts, numbers};
use super::verdict::Verdict;
use super::{Chart, History, Marks, Table, comparison_table, counted, save, svg};
use crate::model::{Gpus, Invalid, Millis, Time, printable};
use crate::replay::{Report, Scenario};
use crate::sched::PolicyKind;
use crate::stats::{Finished, Outcome, Summary};
use crate::trace::Trace;

/// A timeline has a row for at most this many jobs, taken evenly.
const MAX_ROWS: usize = 150;

/// One policy's replay of a trace, with the history from which its charts are drawn.
pub struct PolicyRun {
    pub report: Report,
    history: History,
}

impl PolicyRun {
    pub fn of(
        scenario: &Scenario,
        policy: PolicyKind,
        keep_leases: bool,
        progress: impl FnMut(u64),
    ) -> Self {
        let mut history = History::default();
        let report = scenario.run_with(policy, keep_leases, &mut [&mut history], progress);
        Self { report, history }
    }

    fn waits<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = Millis> {
        trace
            .jobs
            .iter()
            .zip(&self.report.outcomes)
            .filter_map(|(job, outcome)| Some(ended(outcome)?.start? - job.submit))
    }
}

fn ended(outcome: &Outcome) -> Option<&Finished> {
    if let Outcome::Ended(finished) = outcome { Some(finished) } else { None }
}

/// Holds the contents of the HTML page that `--report` writes.
pub struct Page<'a> {
    pub title: &'a str,
    /// An experiment's own results, as text and as SVG.
    pub study: Option<(String, Vec<String>)>,
    /// What the runs were of.
    pub about: Table,
    pub trace: &'a Trace,
    pub runs: &'a [PolicyRun],
}

/// A unit of time for a chart's axis.
struct TimeUnit {
    name: &'static str,
    seconds: f64,
}

/// Chooses the largest unit of which `longest` is at least three.
fn unit(longest: Millis) -> TimeUnit {
    let units = [
        TimeUnit { name: "days", seconds: 86_400.0 },
        TimeUnit { name: "hours", seconds: 3600.0 },
        TimeUnit { name: "minutes", seconds: 60.0 },
    ];
    units
        .into_iter()
        .find(|unit| longest.seconds() >= 3.0 * unit.seconds)
        .unwrap_or(TimeUnit { name: "seconds", seconds: 1.0 })
}

impl Page<'_> {
    pub fn save(&self, path: &Path) -> Result<(), Invalid> {
        let page = self.render()?;
        save(path, |out| out.write_all(page.as_bytes()))
    }

    fn render(&self) -> Result<String, Invalid> {
        let summaries: Vec<_> = self.runs.iter().map(|run| run.report.summary.clone()).collect();
        let verdict =
            Verdict::of(self.trace, &self.runs.iter().map(|run| &run.report).collect::<Vec<_>>());
        let any = summaries.iter().any(|summary| summary.jobs > 0);
        let charts = if any { self.charts(&summaries)? } else { Vec::new() };
        let body = html! {
            header { h1 { (self.title) } span.soft { "ttcc " (env!("CARGO_PKG_VERSION")) } }
            @if let Some(verdict) = verdict.as_ref().filter(|_| self.study.is_none()) {
                section #verdict { p { (verdict.sentences()) } }
            }
            @if let Some((text, figures)) = &self.study {
                section #results { h2 { "Results" } pre { (text) } }
                section #figures { h2 { "Figures" } @for figure in figures { figure { (PreEscaped(figure)) } } }
            }
            section { h2 { @if self.study.is_some() { "One run, in detail" } @else { "What was replayed" } } (facts(&self.about)) }
            @if any {
                div.pair {
                    section #comparison { h2 { "Policies compared" } (numbers(&comparison_table(&summaries), 1)) }
                    @if let Some(verdict) = &verdict {
                        section #groups { h2 { "For whom " small { "mean time from submission to end" } } (numbers(&verdict.table(), 1)) }
                    }
                }
                div.pair { @for (id, chart) in charts { section id=(id) { figure { (PreEscaped(chart)) } } } }
                div.pair #timelines { @for run in self.runs { (self.timeline(run)) } }
            } @else {
                section { p { "No job was replayed, so there is nothing to draw." } }
            }
        };
        Ok(document(self.title, body))
    }

    fn longest(&self) -> Millis {
        let makespans =
            self.runs.iter().map(|run| Millis::secs(1).scaled(run.report.summary.makespan));
        makespans.max().unwrap_or_default().max(Millis(1))
    }

    fn charts(&self, summaries: &[Summary]) -> Result<Vec<(&'static str, String)>, Invalid> {
        let time_unit = unit(self.longest());
        let of_gpus = self.trace.jobs.iter().any(|job| job.request.gpus > Gpus::ZERO);
        let curves = |labels: [&str; 2], points: &dyn Fn(&PolicyRun) -> Vec<(f64, f64)>| {
            Chart::new(
                Marks::Curves,
                labels,
                self.runs.iter().map(|run| (run.report.summary.policy.clone(), points(run))),
            )
        };
        let timed = |(at, value): (Millis, f64)| (at.seconds() / time_unit.seconds, value);
        let busy = |run: &PolicyRun| {
            run.history.utilization(of_gpus).map(|(at, share)| timed((at, 100.0 * share))).collect()
        };
        let longest_wait = summaries.iter().map(|it| it.max_wait).fold(0.0, f64::max);
        let wait_unit = unit(Millis::secs(1).scaled(longest_wait));
        let waits = |run: &PolicyRun| {
            let mut waits: Vec<_> = run.waits(self.trace).collect();
            waits.sort_unstable();
            let quantile = |step: usize| {
                // Each step is half a percentile.
                let last = waits.len().checked_sub(1)?;
                let wait = waits.get(last * step / 200)?;
                Some((step as f64 / 2.0, wait.seconds() / wait_unit.seconds))
            };
            (0..=200).filter_map(quantile).collect()
        };
        let groups = ["the start", "the end"].map(String::from).into_iter();
        let longest_mean = summaries.iter().map(|it| it.mean_completion).fold(0.0, f64::max);
        let mean_unit = unit(Millis::secs(1).scaled(longest_mean));
        let means = summaries.iter().map(|it| {
            let values =
                vec![it.mean_wait / mean_unit.seconds, it.mean_completion / mean_unit.seconds];
            (it.policy.clone(), values)
        });
        let since_start = format!("time since the first submission ({})", time_unit.name);
        let wait_axis = format!("wait ({})", wait_unit.name);
        let mean_axis = format!("mean time ({})", mean_unit.name);
        let charts = [
            (
                "utilization",
                "Utilization",
                curves(
                    [&since_start, if of_gpus { "GPUs in use (%)" } else { "cores in use (%)" }],
                    &busy,
                ),
            ),
            (
                "queue",
                "Queue length",
                curves([&since_start, "jobs waiting"], &|run| {
                    run.history.queue_length().map(timed).collect()
                }),
            ),
            (
                "waits",
                "Distribution of waits",
                curves(["jobs that waited no longer (%)", &wait_axis], &waits),
            ),
            (
                "means",
                "Mean times",
                Chart::of_groups(Marks::Bars, ["from submission until", &mean_axis], groups, means),
            ),
        ];
        charts.into_iter().map(|(id, title, chart)| Ok((id, svg(title, &[chart])?))).collect()
    }

    fn timeline(&self, run: &PolicyRun) -> Markup {
        const WIDTH: f64 = 720.0;
        const MAX_HEIGHT: f64 = 360.0;
        let all = self.trace.jobs.iter().zip(&run.report.outcomes);
        let mut jobs: Vec<_> = all
            .filter_map(|(job, outcome)| {
                Some((job, ended(outcome)?.start?, ended(outcome)?.finish))
            })
            .collect();
        jobs.sort_by_key(|(job, ..)| job.submit);
        let stride = jobs.len().div_ceil(MAX_ROWS).max(1);
        let rows: Vec<_> = jobs.iter().step_by(stride).collect();
        let longest = self.longest();
        let first = jobs.first().map_or(Time::default(), |(job, ..)| job.submit);
        let height = (MAX_HEIGHT / rows.len().max(1) as f64).min(24.0);
        let length = |span: Millis| WIDTH * span.0 as f64 / longest.0 as f64;
        let bar = |row: usize, from: Time, to: Time, fill, least: f64| {
            let x = format!("{:.2}", length(from - first));
            let y = format!("{:.2}", row as f64 * height);
            let width = format!("{:.2}", length(to - from).max(least));
            let height = format!("{:.2}", 0.8 * height);
            html! { rect x=(x) y=(y) width=(width) height=(height) fill=(fill) {} }
        };
        let bottom = height * rows.len() as f64;
        html! { section {
            h2 { "Timeline under " (run.report.summary.policy) }
            figure { svg viewBox=(format!("-34 -10 {} {}", WIDTH + 44.0, bottom + 62.0)) role="img" font-size="14" {
                @for (quarter, anchor) in (0..).zip(["start", "middle", "middle", "middle", "end"]) {
                    @let at = longest.scaled(f64::from(quarter) / 4.0);
                    line x1=(length(at)) x2=(length(at)) y2=(bottom) stroke="#ddd" {}
                    text x=(length(at)) y=(bottom + 20.0) text-anchor=(anchor) { (at) }
                }
                text x=(WIDTH / 2.0) y=(bottom + 42.0) text-anchor="middle" { "time since the first submission" }
                text transform=(format!("translate(-14 {}) rotate(-90)", bottom / 2.0)) text-anchor="middle" { "jobs" }
                @for (row, &&(job, start, finish)) in rows.iter().enumerate() { g {
                    title { (printable(&job.id)) ": waited " (start - job.submit) ", ended " (finish - start) " after its start" }
                    (bar(row, job.submit, start, "#e69f00", 0.0))
                    (bar(row, start, finish, "#0072b2", 1.0))
                } }
            } }
            div.legend {
                span { i.c1 {} "waiting" } span { i.c0 {} "started" }
                small { "A row for each of " (counted(rows.len() as u64, "job")) " out of " (super::thousands(jobs.len() as u64)) ", in order of submission." }
            }
        } }
    }
}
