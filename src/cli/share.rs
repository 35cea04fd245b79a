//! `ttctl share`.

use serde::Serialize;

use super::Failure;
use super::json::Decimal;
use crate::report::{print, print_json, shares};
use crate::rpc::Client;
use crate::rpc::proto::Share;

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
    Ok(print(format_args!("{}\n{}\n", shares::table(&all), shares::note(&all)))?)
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
