//! `ttctl usage`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Failure;
use crate::model::{Cores, Gpus, Millis};
use crate::report::{Table, print, print_json, thousands};
use crate::rpc::Client;
use crate::rpc::proto::{Job, ListJobsRequest};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ttctl usage\n  ttctl usage --since 7d --json")]
pub struct Usage {
    /// How far back to go, as in 12h or 7d
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    since: Millis,
}

/// Adds up the usage of one user or account. Programs rely on these keys in `--json`. Waits are in
/// seconds.
#[derive(Default, Serialize)]
struct UsageTotals {
    name: Option<String>,
    jobs: u64,
    gpu_hours: f64,
    core_hours: f64,
    mean_wait: f64,
    max_wait: f64,
    ranked_jobs: u64,
    first_choices: u64,
}

impl UsageTotals {
    /// Rounds away the floating-point error that many additions leave.
    fn rounded(self) -> Self {
        let round = |sum: f64| (sum * 1e6).round() / 1e6;
        Self {
            gpu_hours: round(self.gpu_hours),
            core_hours: round(self.core_hours),
            mean_wait: round(self.mean_wait),
            ..self
        }
    }

    fn add(&mut self, job: &Job, started: i64, within: Millis) {
        let asked = job.resources.clone().unwrap_or_default();
        let cores = match job.leases[..] {
            [] => Cores(asked.millicores.unwrap_or(Cores::ONE.0)) * asked.nodes,
            _ => Cores(job.leases.iter().map(|lease| lease.millicores).sum()),
        };
        let eligible = job.eligible_ms.filter(|&time| time <= started).unwrap_or(job.submitted_ms);
        let wait = Millis(started - eligible).seconds();
        self.jobs += 1;
        self.gpu_hours += (Gpus(asked.gpu_thousandths) * asked.nodes).as_f64() * within.as_hours();
        self.core_hours += cores.as_f64() * within.as_hours();
        self.mean_wait += (wait - self.mean_wait) / self.jobs as f64;
        self.max_wait = self.max_wait.max(wait);
        if let Some(rank) = job.rank.filter(|_| !asked.prefer.is_empty()) {
            self.ranked_jobs += 1;
            self.first_choices += u64::from(rank == 1);
        }
    }
}

impl Usage {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let now = client.reservations().await?.clock.unwrap_or_default().now_ms;
        let from = now - self.since.0;
        let mut users: BTreeMap<_, UsageTotals> = BTreeMap::new();
        let mut accounts: BTreeMap<_, UsageTotals> = BTreeMap::new();
        let which = ListJobsRequest { all: true, ended_since_ms: Some(from), ..Default::default() };
        let mut count = |job: &Job| {
            let Some(started) = job.first_started_ms.filter(|_| job.array.is_none()) else {
                return;
            };
            let within = Millis(job.ran_ms.min(job.finished_ms.unwrap_or(now) - from));
            users.entry(Some(job.user.clone())).or_default().add(job, started, within);
            accounts.entry(job.account.clone()).or_default().add(job, started, within);
        };
        client
            .each_page(which, |page| {
                for job in &page.jobs {
                    count(job);
                }
            })
            .await?;
        let users = heaviest_first(users);
        let accounts = heaviest_first(accounts);
        if as_json {
            print_json(&serde_json::json!({ "users": users, "accounts": accounts }))?;
        } else {
            print(format_args!("{}\n{}", table("USER", &users), table("ACCOUNT", &accounts)))?;
        }
        Ok(())
    }
}

/// Names and rounds the totals, and sorts them by GPU-hours and then by core-hours.
fn heaviest_first(by_name: BTreeMap<Option<String>, UsageTotals>) -> Vec<UsageTotals> {
    let mut all: Vec<_> = by_name
        .into_iter()
        .map(|(name, totals)| UsageTotals { name, ..totals.rounded() })
        .collect();
    all.sort_by(|a, b| {
        b.gpu_hours.total_cmp(&a.gpu_hours).then(b.core_hours.total_cmp(&a.core_hours))
    });
    all
}

fn table(kind: &str, tallies: &[UsageTotals]) -> Table {
    let mut table = Table::new([
        kind,
        "JOBS",
        "GPU-HOURS",
        "CORE-HOURS",
        "MEAN WAIT",
        "LONGEST WAIT",
        "FIRST CHOICE",
    ])
    .numbers_from(1);
    let time = |seconds| Millis::secs(1).scaled(seconds).to_string();
    for tally in tallies {
        let met = (100 * tally.first_choices)
            .checked_div(tally.ranked_jobs)
            .map(|share| format!("{share}% of {}", thousands(tally.ranked_jobs)));
        table.row([
            tally.name.clone().unwrap_or("(none)".into()),
            thousands(tally.jobs),
            format!("{:.2}", tally.gpu_hours),
            format!("{:.2}", tally.core_hours),
            time(tally.mean_wait),
            time(tally.max_wait),
            met.unwrap_or("-".into()),
        ]);
    }
    table
}
