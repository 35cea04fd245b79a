//! Shares, standings and budgets, as a table.

use super::Table;
use super::job::moment;
use crate::model::{GpuHours, Gpus, Millis, Time};
use crate::rpc::proto::Shares;

/// What the table's columns mean.
pub fn note(all: &Shares) -> String {
    let unit = if all.counts_gpus { "GPU" } else { "core" };
    format!(
        "USAGE is in {unit}-hours, and halves every {}. The higher the STANDING, the later the jobs.",
        Millis(all.half_life_ms)
    )
}

pub fn table(all: &Shares) -> Table {
    let has_budgets = all.shares.iter().any(|share| share.budget.is_some());
    let mut headings = vec!["ACCOUNT", "USER", "SHARES", "USAGE", "STANDING", "RUNNING", "GPUS"];
    if has_budgets {
        headings.extend(["BUDGET", "SPENT", "LEFT", "RENEWS"]);
    }
    let mut table = Table::new(headings).numbers_from(2);
    for share in &all.shares {
        let mut cells = vec![
            share.account.clone().unwrap_or("-".into()),
            share.user.clone().unwrap_or("(all)".into()),
            share.shares.to_string(),
            format!("{:.2}", share.recent_hours),
            format!("{:.2}", share.standing),
            share.running_jobs.to_string(),
            Gpus(share.gpu_thousandths).to_string(),
        ];
        if let Some(budget) = share.budget {
            cells.extend(
                [budget.gpu_hours, budget.spent, budget.left]
                    .map(|hours| GpuHours(hours).to_string()),
            );
            cells.push(moment(Time(budget.renews_ms), all.clock.unwrap_or_default()));
        } else if has_budgets {
            cells.extend(["-"; 4].map(String::from));
        }
        table.row(cells);
    }
    table
}
