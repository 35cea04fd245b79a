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
    /// Without the noise of many additions.
    fn rounded(self) -> Self {
        let [gpu_hours, core_hours, mean_wait] =
            [self.gpu_hours, self.core_hours, self.mean_wait].map(|sum| (sum * 1e6).round() / 1e6);
        Self { gpu_hours, core_hours, mean_wait, ..self }
    }

    fn add(&mut self, job: &Job, started: i64, within: Millis) {
        let asked = job.resources.clone().unwrap_or_default();
        let cores = match job.leases[..] {
            [] => Cores(asked.millicores.unwrap_or(Cores::ONE.0)) * asked.nodes,
            _ => Cores(job.leases.iter().map(|lease| lease.millicores).sum()),
        };
        let wait = Millis(
            started - job.eligible_ms.filter(|&time| time <= started).unwrap_or(job.submitted_ms),
        )
        .seconds();
        self.jobs += 1;
        self.gpu_hours += (Gpus(asked.gpu_thousandths) * asked.nodes).as_f64() * within.as_hours();
        self.core_hours += cores.as_f64() * within.as_hours();
        self.mean_wait += (wait - self.mean_wait) / self.jobs as f64;
        self.max_wait = self.max_wait.max(wait);
        if let Some(rank) = job.rank.filter(|_| !asked.prefer.is_empty()) {
            (self.ranked_jobs, self.first_choices) =
                (self.ranked_jobs + 1, self.first_choices + u64::from(rank == 1));
        }
    }
}

impl Usage {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let now = client.reservations().await?.clock.unwrap_or_default().now_ms;
        let (from, mut tallies) =
            (now - self.since.0, [BTreeMap::<_, UsageTotals>::new(), BTreeMap::new()]);
        let which = ListJobsRequest { all: true, ended_since_ms: Some(from), ..Default::default() };
        let mut count = |job: &Job| {
            let Some(started) = job.first_started_ms.filter(|_| job.array.is_none()) else {
                return;
            };
            let within = Millis(job.ran_ms.min(job.finished_ms.unwrap_or(now) - from));
            for (tally, name) in
                tallies.iter_mut().zip([Some(job.user.clone()), job.account.clone()])
            {
                tally.entry(name).or_default().add(job, started, within);
            }
        };
        client.each_page(which, |page| page.jobs.iter().for_each(&mut count)).await?;
        let [users, accounts] = tallies.map(|tallies| {
            let mut all: Vec<_> = tallies
                .into_iter()
                .map(|(name, tally)| UsageTotals { name, ..tally.rounded() })
                .collect();
            all.sort_by(|a, b| {
                b.gpu_hours.total_cmp(&a.gpu_hours).then(b.core_hours.total_cmp(&a.core_hours))
            });
            all
        });
        Ok(match as_json {
            true => print_json(&serde_json::json!({ "users": users, "accounts": accounts })),
            false => {
                print(format_args!("{}\n{}", table("USER", &users), table("ACCOUNT", &accounts)))
            }
        }?)
    }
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
