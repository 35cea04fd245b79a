//! The paper's three distributions, and the sweep of V.

use super::{Point, Results};
use crate::experiment::draw_all;
use crate::model::Invalid;
use crate::replay::Report;
use crate::report::{Chart, Marks};
use crate::stats::{Finished, Outcome, Window, quantile};
use crate::trace::Trace;

const STEPS: u32 = 1000;

/// One policy's cumulative distributions of delay, fragmentation and utilization.
pub struct Distributions(String, [Vec<(f64, f64)>; 3]);

/// Each value, and the percentage that is no greater.
fn cumulative(mut values: Vec<f64>) -> Vec<(f64, f64)> {
    values.sort_unstable_by(f64::total_cmp);
    let fractions = (0..=STEPS).map(|step| f64::from(step) / f64::from(STEPS));
    let points: Vec<_> =
        fractions.map(|fraction| (quantile(&mut values, fraction), 100.0 * fraction)).collect();
    // Most jobs may not wait at all, and the curve starts above those.
    points[points.partition_point(|point| point.0 <= 0.0).saturating_sub(1)..].into()
}

impl Distributions {
    pub fn of(trace: &Trace, report: &Report) -> Self {
        let waits =
            trace.jobs.iter().zip(&report.outcomes).filter_map(|(job, outcome)| match outcome {
                Outcome::Ended(Finished { start: Some(start), .. }) => {
                    Some(libm::log10(1.0 + (*start - job.submit).seconds()))
                }
                _ => None,
            });
        let by_window = |of| report.windows.iter().map(of).collect();
        let values = [
            waits.collect(),
            by_window(Window::fragmentation as fn(&_) -> _),
            by_window(Window::utilization),
        ];
        Self(report.summary.policy.clone(), values.map(cumulative))
    }
}

pub fn draw(results: &Results) -> Result<Vec<(&'static str, String)>, Invalid> {
    let distribution = |at: usize, labels| {
        let series = results
            .distributions
            .iter()
            .map(|Distributions(name, curves)| (name.clone(), curves[at].clone()));
        Chart::new(Marks::Curves, labels, series)
    };
    let delay = distribution(0, ["log10 of 1 + the wait in seconds", "% of jobs at or below"]);
    let fragmentation = distribution(1, ["fragmentation", "% of windows at or below"]);
    let utilization = distribution(2, ["CPU utilization", "% of windows at or below"]);
    let sweeps = [
        sweep(&results.sweep, "V, on the trace"),
        sweep(&results.bursty_sweep, "V, on a synthetic variant in bursts"),
    ];
    let figures: [(_, _, &[Chart]); 4] = [
        ("1-delay.svg", "Delay", &[delay]),
        ("2-fragmentation.svg", "Fragmentation", &[fragmentation]),
        ("3-utilization.svg", "CPU utilization", &[utilization]),
        ("4-sweep.svg", "The sweep of V", &sweeps),
    ];
    draw_all(&figures, results.synthetic)
}

fn sweep(points: &[Point], x_label: &str) -> Chart {
    let line = |name: &str, of: fn(&Point) -> f64| {
        let most = points.iter().map(of).fold(f64::MIN_POSITIVE, f64::max);
        (name.to_string(), points.iter().map(|point| of(point) / most).collect())
    };
    let lines = [
        line("mean queue", |point| point.mean_queue),
        line("mean delay", |point| point.mean_wait),
        line("longest wait", |point| point.max_wait),
        line("Balance(V)", |point| point.balance),
    ];
    let values = points.iter().map(|point| point.v.to_string());
    Chart::of_groups(Marks::Lines, [x_label, "fraction of its greatest"], values, lines)
}
