//! The study's results, for a terminal.

use std::fmt;

use super::{COLUMNS, Results};
use crate::model::Millis;
use crate::replay::Estimates;
use crate::report::{Table, thousands};

const HEADINGS: [&str; 4] = ["utilization", "utility", "P95", "P99"];
const DECIMALS: [usize; 4] = [3, 3, 1, 1];

impl Results {
    fn table(&self) -> Table {
        let headings = HEADINGS.into_iter().flat_map(|heading| [heading, "paper"]);
        let mut table = Table::new(["policy", "knows"].into_iter().chain(headings)).numbers_from(2);
        for row in &self.summary {
            let knows = if row.estimates == Estimates::Exact { "runtimes" } else { "limits" };
            let mut cells = vec![row.summary.policy.clone(), knows.into()];
            for (at, digits) in DECIMALS.into_iter().enumerate() {
                let (value, interval) =
                    (COLUMNS[at](&row.summary), <[_; 4]>::from(row.interval)[at]);
                cells.push(format!("{value:.digits$} ±{interval:4.digits$}"));
                // The paper rounds its slowdowns to whole numbers.
                let digits = if digits == 1 { 0 } else { digits };
                let published = row.published.map(|columns| <[_; 4]>::from(columns)[at]);
                cells.push(published.map_or("-".into(), |value| format!("{value:.digits$}")));
            }
            table.row(cells);
        }
        table
    }

    fn ablation_table(&self) -> Table {
        let rest = ["utility gain", "mean wait", "cycles", "chains", "moves"];
        let headings = ["workload", "mode"].into_iter().chain(HEADINGS).chain(rest);
        let mut table = Table::new(headings).numbers_from(2);
        for row in &self.ablation {
            let summary = &row.summary;
            let column = |(of, digits): (fn(&_) -> f64, usize)| format!("{:.digits$}", of(summary));
            let mut cells = vec![row.workload.into(), row.mode.into()];
            cells.extend(COLUMNS.into_iter().zip(DECIMALS).map(column));
            cells.push(format!("{:+.4} ±{:.4}", row.utility_gain, row.utility_gain_interval));
            cells.push(Millis::secs(1).scaled(summary.mean_wait).to_string());
            let rate = |count| format!("{:.1}", 1000.0 * count as f64 / summary.jobs as f64);
            cells.extend([summary.cycles, summary.chains, summary.moves].map(rate));
            table.row(cells);
        }
        table
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seeds, first) = (thousands(self.seeds.into()), self.seed);
        writeln!(f, "Table II of the TTCC paper. Seeds: {seeds}, from {first}.")?;
        writeln!(f, "Means of nine scenarios, with 95% intervals across them.")?;
        write!(f, "P95 and P99 are of bounded slowdown.\n\n{}", self.table())?;
        if !self.ablation.is_empty() {
            let seeds = thousands(self.ablation_seeds.into());
            writeln!(f, "\nWhat trading buys `ttcc`. Seeds: {seeds}. Trades are per 1,000 jobs.")?;
            writeln!(f, "The rich workload has four GPU types, ties, constraints and owners.")?;
            write!(f, "\n{}", self.ablation_table())?;
        }
        Ok(())
    }
}
