//! The study's results, for a terminal.

use std::fmt;

use super::{Ablation, Exaggeration, Results};
use crate::report::{Table, counted};

impl Results {
    fn table(&self) -> Table {
        let headings = [
            "policy",
            "mean",
            "P99",
            "longest",
            "against easy",
            "moves a job",
            "timed out",
            "worst-off user",
        ];
        let mut table = Table::new(headings).numbers_from(1);
        for row in &self.summary {
            table.row([
                row.policy.into(),
                format!("{:.2}", row.mean_hours),
                format!("{:.0}", row.p99_hours),
                format!("{:.0}", row.longest_hours),
                format!("{:.2}x", row.against_easy),
                format!("{:.2}", row.moves_per_job),
                row.timed_out.to_string(),
                format!(
                    "{}: {:.1}, or {:.1}x",
                    row.worst_user, row.worst_user_mean_hours, row.worst_user_slowdown
                ),
            ]);
        }
        table
    }
}

/// Reads as `7% sooner` or `3% later`.
fn change(ratio: f64) -> String {
    format!("{:.0}% {}", 100.0 * (ratio - 1.0).abs(), if ratio < 1.0 { "sooner" } else { "later" })
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traces =
            counted(self.traces as u64, if self.synthetic { "synthetic trace" } else { "trace" });
        writeln!(
            f,
            "Hours from submission to finish, over {traces}. Moving jobs are preemptible.\n"
        )?;
        writeln!(f, "{}", self.table())?;
        writeln!(
            f,
            "The worst-off user is the one whose jobs take the most times longer than on their fastest types."
        )?;
        let Ablation { order, choice_of_type, moves } = self.ablation;
        writeln!(
            f,
            "Against easy on the fastest free type, the order of jobs gains {order:.2} times, the choice of type \
             {choice_of_type:.2} times more, and moves {moves:.2} times more."
        )?;
        let Exaggeration { liars, others } = self.exaggeration;
        write!(
            f,
            "When a quarter of the users exaggerate their speeds, their jobs finish {}",
            change(liars)
        )?;
        // A trace of one user has no others.
        if others.is_finite() {
            write!(f, ", and the others' {}", change(others))?;
        }
        writeln!(f, ".")
    }
}
