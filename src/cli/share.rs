//! `ttctl share`.

use serde::Serialize;

use super::Failure;
use super::json::Decimal;
use crate::model::{GpuHours, Gpus, Millis, Time};
use crate::report::job::moment;
use crate::report::{Table, print, print_json};
use crate::rpc::Client;
use crate::rpc::proto::{Share, Shares};

/// A row in `--json`. Programs rely on these keys.
#[derive(Serialize)]
struct ShareAsJson<'a> {
    account: Option<&'a str>,
    user: Option<&'a str>,
    shares: f64,
    /// Recent, in GPU-hours, or in core-hours if the cluster has no GPUs.
    usage: f64,
    standing: f64,
    running_jobs: u32,
    gpus: Decimal,
    budget: Option<f64>,
    budget_spent: Option<f64>,
    budget_left: Option<f64>,
    budget_renews: Option<Decimal>,
}

pub async fn show(mut client: Client, as_json: bool) -> Result<(), Failure> {
    let all = client.shares().await?;
    if as_json {
        return Ok(print_json(&all.shares.iter().map(ShareAsJson::from).collect::<Vec<_>>())?);
    }
    let unit = if all.counts_gpus { "GPU" } else { "core" };
    Ok(print(format_args!(
        "{}\nUSAGE is in {unit}-hours, and halves every {}. The higher the STANDING, the later the jobs.\n",
        table(&all),
        Millis(all.half_life_ms)
    ))?)
}

impl<'a> From<&'a Share> for ShareAsJson<'a> {
    fn from(share: &'a Share) -> Self {
        let round = |value: f64| (value * 1e6).round() / 1e6;
        Self {
            account: share.account.as_deref(),
            user: share.user.as_deref(),
            shares: share.shares,
            usage: round(share.recent_hours),
            standing: round(share.standing),
            running_jobs: share.running_jobs,
            gpus: Decimal::of(share.gpu_thousandths),
            budget: share.budget.map(|budget| budget.gpu_hours),
            budget_spent: share.budget.map(|budget| round(budget.spent)),
            budget_left: share.budget.map(|budget| round(budget.left)),
            budget_renews: share.budget.map(|budget| Decimal(budget.renews_ms)),
        }
    }
}

fn table(all: &Shares) -> Table {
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
