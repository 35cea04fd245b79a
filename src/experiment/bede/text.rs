//! The studies' results, for a terminal.

use std::fmt;

use super::results::{Recommendation, Results, Row};
use crate::report::{Table, thousands};

fn seconds(value: f64) -> String {
    format!("{value:.1}")
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn change(with: f64, without: f64) -> String {
    if without > 0.0 { format!("{:+.0}%", 100.0 * (with / without - 1.0)) } else { "-".into() }
}

/// Delay by cause, after columns that say which replay each row is.
fn split<const N: usize>(
    rows: &[Row],
    titles: [&str; N],
    label: impl Fn(&Row) -> [String; N],
) -> Table {
    let causes = ["delay", "memory", "fragmented", "cores", "other", "slowdown", "behind"];
    let mut table = Table::new(titles.into_iter().chain(causes)).numbers_from(1);
    for row in rows {
        let (waits, summary) = (row.wait_for.unwrap_or_default(), &row.summary);
        let slowdown = (summary.mean_delay - summary.mean_wait).max(0.0);
        let parts = [
            summary.mean_delay,
            waits.memory,
            waits.fragmentation,
            waits.cores,
            waits.other,
            slowdown,
        ];
        let behind = percent(waits.behind / summary.mean_wait.max(f64::MIN_POSITIVE));
        table.row(label(row).into_iter().chain(parts.map(seconds)).chain([behind]));
    }
    table
}

impl Results {
    fn speed_up_table(&self) -> Table {
        let titles = ["slowdown", "wait", "delay", "P10", "median", "P90", "P99", "jobs faster"];
        let mut table = Table::new(titles).numbers_from(0);
        for row in &self.speed_ups {
            let ratios = [row.p10, row.median, row.p90, row.p99].map(|ratio| format!("{ratio:.2}"));
            let first = [row.slowdown.to_string(), seconds(row.mean_wait), seconds(row.mean_delay)];
            table.row(first.into_iter().chain(ratios).chain([percent(row.share_faster)]));
        }
        table
    }

    fn pod_table(&self) -> Table {
        let at = |scale| self.pod_sizes.iter().filter(move |row| row.scale == scale);
        let sizes = at(1.0).map(|row| row.pod_size.unwrap_or(0).to_string());
        let mut table =
            Table::new(["scale".into()].into_iter().chain(sizes).chain(["knee".into()]))
                .numbers_from(1);
        for knee in &self.knees {
            let delays = at(knee.scale).map(|row| seconds(row.summary.mean_delay));
            let size = knee.pod_size.map_or("none".into(), |size| size.to_string());
            table.row([knee.scale.to_string()].into_iter().chain(delays).chain([size]));
        }
        table
    }

    fn share_table(&self) -> Table {
        let line = |title: &str, cell: fn(&Row) -> String| {
            [title.to_string()].into_iter().chain(self.local_shares.iter().map(cell))
        };
        let mut table = Table::new(line("local", |row| percent(row.local_share))).numbers_from(1);
        table.row(line("delay", |row| seconds(row.summary.mean_delay)));
        table
    }

    fn payoff_table(&self) -> Table {
        let mut table =
            Table::new(["job size", "percentile", "no pools", "pools", "change", "pays"])
                .numbers_from(1);
        for row in &self.payoffs {
            table.row([
                format!("x{}", row.job_size),
                row.memory_percentile.to_string(),
                seconds(row.without_pools),
                seconds(row.with_pools),
                change(row.with_pools, row.without_pools),
                if row.pays { "yes" } else { "no" }.into(),
            ]);
        }
        table
    }

    fn size_table(&self) -> Table {
        let mut table =
            Table::new(["up to", "jobs", "no pools", "pools", "change"]).numbers_from(1);
        for row in &self.job_sizes {
            let (with, without) = (row.with_pools, row.without_pools);
            let size = format!("{} GiB", row.up_to_gib);
            table.row([
                size,
                thousands(row.jobs),
                seconds(without),
                seconds(with),
                change(with, without),
            ]);
        }
        table
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (policy, size, local) =
            (self.recommendation.policy, self.pod_size, percent(self.local_share));
        writeln!(
            f,
            "Delay is completion time less the runtime at full speed, as a mean in seconds."
        )?;
        writeln!(
            f,
            "\"Behind\" is the part of the wait in which a job fitted, but another came first."
        )?;
        let cluster = |row: &Row| {
            [
                row.summary.policy.clone(),
                row.memory_percentile.to_string(),
                row.machine_gib.to_string(),
            ]
        };
        let pools = |row: &Row| {
            [row.summary.policy.clone(), if row.pod_size.is_some() { "yes" } else { "no" }.into()]
        };
        let sections = [
            (
                "1. What jobs wait for, with no pools".into(),
                split(&self.causes, ["policy", "percentile", "GiB"], cluster),
            ),
            (
                "2. All memory in one pool: each job's speed-up under fcfs".into(),
                self.speed_up_table(),
            ),
            (
                format!("3. Delay by machines to a pool, under {policy}, {local} local"),
                self.pod_table(),
            ),
            (
                format!("4. Delay by local share, under {policy}, in pods of {size}"),
                self.share_table(),
            ),
            (
                format!("5. Schedulers, in pods of {size}, {local} local"),
                split(&self.summary, ["policy", "pools"], pools),
            ),
            (
                format!(
                    "6. Where those pods pay under {policy}, with the same work in larger jobs"
                ),
                self.payoff_table(),
            ),
            ("7. Who gains, by a job's memory".into(), self.size_table()),
        ];
        for (title, table) in sections {
            write!(f, "\n{title}\n{table}")?;
        }
        writeln!(f, "\nThe slides' claims")?;
        self.claims.iter().try_for_each(|claim| claim.fmt(f))?;

        let Recommendation { pod_size, mean_delay, mean_delay_without_pools, pays, .. } =
            self.recommendation;
        let pods = format!(
            "pods of {pod_size}, with {} of memory local",
            percent(self.recommendation.local_share)
        );
        let advice = if pays { pods } else { format!("no pools. The best tried were {pods}") };
        let trace = if self.synthetic { "synthetic trace" } else { "trace" };
        writeln!(f, "\nRecommended for this {trace}: {advice}.")?;
        writeln!(
            f,
            "Under {policy} they give a mean delay of {mean_delay:.1} s, against {mean_delay_without_pools:.1} s with no pools."
        )
    }
}
