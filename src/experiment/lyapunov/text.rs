//! The study's results, for a terminal.

use std::fmt;

use super::{Metrics, Point, Results};
use crate::model::Millis;
use crate::report::Table;

impl Metrics {
    fn cells(self) -> [String; 5] {
        let Self { elasticity, mean_wait, cpu_utilization, jain_index, fragmentation } = self;
        let [elasticity, used, jain, broken] =
            [elasticity, cpu_utilization, jain_index, fragmentation]
                .map(|value| format!("{value:.4}"));
        [elasticity, format!("{mean_wait:.2}"), used, jain, broken]
    }
}

impl Results {
    fn table(&self) -> Table {
        let headings = ["elasticity", "delay (s)", "CPU use", "Jain", "fragmentation"].into_iter();
        let mut table = Table::new(
            ["policy"].into_iter().chain(headings.flat_map(|heading| [heading, "paper"])),
        )
        .numbers_from(1);
        let rows =
            self.summary.iter().map(|row| (&*row.summary.policy, &row.summary, row.published));
        for (name, summary, published) in
            rows.chain([("lyapunov, shrinkable", &self.shrinkable, None)])
        {
            let published = published.map_or([(); 5].map(|()| "-".into()), Metrics::cells);
            let pairs = Metrics::of(summary).cells().into_iter().zip(published);
            table.row([name.into()].into_iter().chain(pairs.flat_map(<[String; 2]>::from)));
        }
        table
    }

    fn sweep_table(what: &str, sweep: &[Point], v_star: Option<f64>) -> String {
        let mut table = Table::new(["V", "mean queue", "delay (s)", "longest wait", "Balance(V)"])
            .numbers_from(0);
        for point in sweep {
            table.row([
                point.v.to_string(),
                format!("{:.3}", point.mean_queue),
                format!("{:.1}", point.mean_wait),
                Millis::secs(1).scaled(point.max_wait).to_string(),
                format!("{:.3}", point.balance),
            ]);
        }
        let best = v_star.map_or("its value makes no difference".into(), |v| format!("V* is {v}"));
        format!("With V fixed, on {what}, {best}.\n{table}")
    }

    fn seeds_table(&self) -> Table {
        let mut table = Table::new(["policy", "the trace in bursts", "CPUs alone"]).numbers_from(1);
        for pair in self.bursty.iter().zip(&self.cpu_only).map(<[_; 2]>::from) {
            let waits =
                pair.map(|row| format!("{:.1} ±{:.1}", row.summary.mean_wait, row.wait_interval));
            table.row([pair[0].summary.policy.clone()].into_iter().chain(waits));
        }
        table
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Table 2 of the Lyapunov paper, whose Priority is qos-preempt. Delay is the wait to start."
        )?;
        writeln!(
            f,
            "The paper gives neither its cluster nor its metrics' windows: compare orders, not values."
        )?;
        writeln!(f, "\n{}", self.table())?;
        for (reason, count) in &self.shrinkable.rejected_by_reason {
            writeln!(f, "Rejected {count}: {reason}.")?;
        }
        let ([least, most], shrunk) = (self.v_range, &self.shrinkable);
        writeln!(
            f,
            "With the time that shrinking adds to their runs, shrinkable jobs lose {:.2} s.",
            shrunk.mean_delay
        )?;
        writeln!(f, "Feedback kept V between {least:.3} and {most:.3}.")?;
        writeln!(f, "\n{}", Self::sweep_table("the trace", &self.sweep, self.v_star))?;
        let variant = "a synthetic variant in bursts";
        writeln!(f, "{}", Self::sweep_table(variant, &self.bursty_sweep, self.bursty_v_star))?;
        writeln!(
            f,
            "Synthetic variants: delay in seconds over {} seeds from {}, with 95% intervals.",
            self.seeds, self.seed
        )?;
        writeln!(f, "{}\nThe paper's claims", self.seeds_table())?;
        self.claims.iter().try_for_each(|claim| claim.fmt(f))
    }
}
