//! `--report`: a replay or an experiment as one page.

use std::path::Path;

use maud::{Markup, PreEscaped, html};

use super::html::{document, facts};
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
        Self {
            report: scenario.run_with(policy, keep_leases, &mut [&mut history], progress),
            history,
        }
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

/// The unit in which a length of time reads well.
fn unit(longest: Millis) -> (&'static str, f64) {
    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    units.into_iter().find(|unit| longest.seconds() >= 3.0 * unit.1).unwrap_or(("seconds", 1.0))
}

impl Page<'_> {
    pub fn save(&self, path: &Path) -> Result<(), Invalid> {
        let page = self.render()?;
        save(path, |out| out.write_all(page.as_bytes()))
    }

    fn render(&self) -> Result<String, Invalid> {
        let summaries: Vec<_> = self.runs.iter().map(|run| run.report.summary.clone()).collect();
        let comparison = comparison_table(&summaries);
        let (mut rows, any) =
            (comparison.cells(), summaries.iter().any(|summary| summary.jobs > 0));
        let charts = if any { self.charts(&summaries)? } else { Vec::new() };
        let body = html! {
            header { h1 { (self.title) } span.soft { "ttcc " (env!("CARGO_PKG_VERSION")) } }
            @if let Some((text, figures)) = &self.study {
                section #results { h2 { "Results" } pre { (text) } }
                section #figures { h2 { "Figures" } @for figure in figures { figure { (PreEscaped(figure)) } } }
            }
            section { h2 { @if self.study.is_some() { "One run, in detail" } @else { "What was replayed" } } (facts(&self.about)) }
            @if any {
                section #comparison {
                    h2 { "Policies compared" }
                    div.scroll { table.numbers {
                        tr { @for cell in rows.next().into_iter().flatten() { th { (cell) } } }
                        @for row in rows { tr { @for cell in row { td { (cell) } } } }
                    } }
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
        let ((time, seconds), of_gpus) =
            (unit(self.longest()), self.trace.jobs.iter().any(|job| job.request.gpus > Gpus::ZERO));
        let curves = |labels, points: &dyn Fn(&PolicyRun) -> Vec<(f64, f64)>| {
            Chart::new(
                Marks::Curves,
                labels,
                self.runs.iter().map(|run| (run.report.summary.policy.clone(), points(run))),
            )
        };
        let timed = |(at, value): (Millis, f64)| (at.seconds() / seconds, value);
        let busy = |run: &PolicyRun| {
            run.history.utilization(of_gpus).map(|(at, share)| timed((at, 100.0 * share))).collect()
        };
        let (wait, per) = unit(
            Millis::secs(1).scaled(summaries.iter().map(|it| it.max_wait).fold(0.0, f64::max)),
        );
        let waits = |run: &PolicyRun| {
            let mut waits: Vec<_> = run.waits(self.trace).collect();
            waits.sort_unstable();
            let quantile = |step: usize| {
                Some((
                    step as f64 / 2.0,
                    waits.get(waits.len().checked_sub(1)? * step / 200)?.seconds() / per,
                ))
            };
            (0..=200).filter_map(quantile).collect()
        };
        let groups = ["mean wait", "mean completion"].map(String::from).into_iter();
        let (mean, each) = unit(
            Millis::secs(1)
                .scaled(summaries.iter().map(|it| it.mean_completion).fold(0.0, f64::max)),
        );
        let means = summaries
            .iter()
            .map(|it| (it.policy.clone(), vec![it.mean_wait / each, it.mean_completion / each]));
        let charts = [
            (
                "utilization",
                "Utilization",
                curves([time, if of_gpus { "% of GPUs" } else { "% of cores" }], &busy),
            ),
            (
                "queue",
                "Queue length",
                curves([time, "jobs waiting"], &|run| {
                    run.history.queue_length().map(timed).collect()
                }),
            ),
            ("waits", "Distribution of waits", curves(["percentile of jobs", wait], &waits)),
            ("means", "Mean times", Chart::of_groups(Marks::Bars, ["", mean], groups, means)),
        ];
        charts.into_iter().map(|(id, title, chart)| Ok((id, svg(title, &[chart])?))).collect()
    }

    fn timeline(&self, run: &PolicyRun) -> Markup {
        const SIZE: (f64, f64) = (720.0, 360.0);
        let all = self.trace.jobs.iter().zip(&run.report.outcomes);
        let mut jobs: Vec<_> = all
            .filter_map(|(job, outcome)| {
                Some((job, ended(outcome)?.start?, ended(outcome)?.finish))
            })
            .collect();
        jobs.sort_by_key(|row| row.0.submit);
        let (rows, longest): (Vec<_>, _) =
            (jobs.iter().step_by(jobs.len().div_ceil(MAX_ROWS).max(1)).collect(), self.longest());
        let first = jobs.first().map_or(Time::default(), |row| row.0.submit);
        let (height, length) = ((SIZE.1 / rows.len().max(1) as f64).min(24.0), |span: Millis| {
            SIZE.0 * span.0 as f64 / longest.0 as f64
        });
        let bar = |row: usize, from: Time, to: Time, fill, least: f64| {
            let [x, y, width, height] = [
                length(from - first),
                row as f64 * height,
                length(to - from).max(least),
                0.8 * height,
            ]
            .map(|it| format!("{it:.2}"));
            html! { rect x=(x) y=(y) width=(width) height=(height) fill=(fill) {} }
        };
        let bottom = height * rows.len() as f64;
        html! { section {
            h2 { "Timeline under " (run.report.summary.policy) }
            figure { svg viewBox=(format!("-10 -10 {} {}", SIZE.0 + 20.0, bottom + 40.0)) role="img" font-size="14" {
                @for (quarter, anchor) in (0..).zip(["start", "middle", "middle", "middle", "end"]) {
                    @let at = longest.scaled(f64::from(quarter) / 4.0);
                    line x1=(length(at)) x2=(length(at)) y2=(bottom) stroke="#ddd" {}
                    text x=(length(at)) y=(bottom + 20.0) text-anchor=(anchor) { (at) }
                }
                @for (row, &&(job, start, finish)) in rows.iter().enumerate() { g {
                    title { (printable(&job.id)) ": waited " (start - job.submit) ", ended " (finish - start) " after its start" }
                    (bar(row, job.submit, start, "#e69f00", 0.0))
                    (bar(row, start, finish, "#0072b2", 1.0))
                } }
            } }
            small { "A row for each of " (counted(rows.len() as u64, "job")) " out of " (super::thousands(jobs.len() as u64)) ", by submission: waiting in orange, then started in blue." }
        } }
    }
}
