//! `ttctl usage`.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::Failure;
use super::options::parse_when;
use crate::model::{Cores, Gpus, Invalid, Millis, Time, invalid, quoted};
use crate::report::job::gpus_held;
use crate::report::{Table, inert, print, print_json, thousands, write_out};
use crate::rpc::Client;
use crate::rpc::proto::{Job, ListJobsRequest};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ttctl usage
  ttctl usage --since 7d --json
  ttctl usage --since 2025-03-01 --until 2025-04-01 --by account --csv")]
pub struct Usage {
    /// A date such as 2025-03-01, or how far back to go, as in 12h or 7d
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = parse_past)]
    since: Past,
    /// The end of the period; a date stands for the start of that day [default: now]
    #[arg(long, value_name = "WHEN", value_parser = parse_past)]
    until: Option<Past>,
    /// Give only this table [default: user, and then account]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    by: Option<Grouping>,
    /// Print one table as CSV, by user unless --by says otherwise
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy)]
enum Past {
    Ago(Millis),
    At(Time),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    User,
    Account,
    GpuType,
}

/// Adds up the usage of one user, account or GPU type. Programs rely on these keys in `--json` and
/// `--csv`. Waits are in seconds.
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

/// One table, as it is being added up.
struct Report {
    grouping: Grouping,
    by_name: BTreeMap<Option<String>, UsageTotals>,
}

impl Usage {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let now = Time(client.reservations().await?.clock.unwrap_or_default().now_ms);
        let period =
            self.since.resolve(now)..self.until.map_or(Time::MAX, |until| until.resolve(now));
        if period.is_empty() {
            return Err(Failure::Usage(invalid!(
                "the period is empty: give a --since that is before --until"
            )));
        }
        let groupings = match self.by {
            Some(grouping) => vec![grouping],
            None if self.csv => vec![Grouping::User],
            None => vec![Grouping::User, Grouping::Account],
        };
        let mut reports: Vec<_> = groupings
            .into_iter()
            .map(|grouping| Report { grouping, by_name: BTreeMap::new() })
            .collect();
        let which = ListJobsRequest {
            all: true,
            ended_since_ms: Some(period.start.0),
            ..Default::default()
        };
        client
            .each_page(which, |page| {
                for job in &page.jobs {
                    let Some(ran) = time_within(job, &period, now) else { continue };
                    for report in &mut reports {
                        report.add(job, ran);
                    }
                }
            })
            .await?;

        let tables = reports.into_iter().map(|report| (report.grouping, report.heaviest_first()));
        if as_json {
            let keyed = tables
                .map(|(grouping, rows)| (grouping.json_key().into(), serde_json::json!(rows)));
            print_json(&keyed.collect::<serde_json::Map<_, _>>())?;
        } else if self.csv {
            for (grouping, rows) in tables {
                write_out(|out| Ok(write_csv(grouping, rows, out)?))?;
            }
        } else {
            let tables: Vec<_> =
                tables.map(|(grouping, rows)| table(grouping, &rows).to_string()).collect();
            print(tables.join("\n"))?;
        }
        Ok(())
    }
}

fn parse_past(text: &str) -> Result<Past, Invalid> {
    let is_date = text.matches('-').count() >= 2;
    let past = if is_date {
        parse_when(text)
            .ok()
            .and_then(|when| when.resolve(jiff::Timestamp::now().into()).ok()?)
            .map(Past::At)
    } else if text == "now" {
        Some(Past::Ago(Millis::ZERO))
    } else {
        text.parse().ok().map(Past::Ago)
    };
    past.ok_or_else(|| {
        invalid!(
            "{} is not a time in the past: use a form such as 7d, 2025-03-01 or 2025-03-01T09:00",
            quoted(text)
        )
    })
}

impl Past {
    fn resolve(self, now: Time) -> Time {
        match self {
            Self::Ago(span) => now - span,
            Self::At(time) => time,
        }
    }
}

/// How long the job ran in the period. Absent for an array, and for a job that did not run in it.
///
/// Only the last attempt's times are kept. The time of any earlier ones is spread evenly from the job's
/// first start to that attempt's.
fn time_within(job: &Job, period: &Range<Time>, now: Time) -> Option<Millis> {
    let first_start = Time(job.first_started_ms.filter(|_| job.array.is_none())?);
    let end = job.finished_ms.map_or(now, Time);
    if first_start >= period.end || end < period.start {
        return None;
    }
    let overlap = |from: Time, until: Time| {
        (until.min(period.end) - from.max(period.start)).max(Millis::ZERO)
    };
    let last_start = job.started_ms.map_or(end, Time);
    let last = (end - last_start).min(Millis(job.ran_ms));
    let earlier = Millis(job.ran_ms) - last;
    let part_of_earlier =
        overlap(first_start, last_start).seconds() / (last_start - first_start).seconds().max(1e-3);
    Some(overlap(last_start, last_start + last) + earlier.scaled(part_of_earlier))
}

impl Report {
    fn add(&mut self, job: &Job, ran: Millis) {
        let asked = job.resources.clone().unwrap_or_default();
        let gpus = Gpus(asked.gpu_thousandths) * asked.nodes;
        let parts = match self.grouping {
            Grouping::User => vec![(Some(job.user.clone()), gpus)],
            Grouping::Account => vec![(job.charged_account.clone().or(job.account.clone()), gpus)],
            // A job that waits to run again no longer shows what it held.
            Grouping::GpuType if gpus == Gpus::ZERO || job.leases.is_empty() => {
                vec![(asked.gpu_type, gpus)]
            }
            Grouping::GpuType => gpus_held(job)
                .into_iter()
                .map(|(gpu_type, held)| (Some(gpu_type.into()), held))
                .collect(),
        };
        for (name, part) in parts {
            let share = if gpus == Gpus::ZERO { 1.0 } else { part.as_f64() / gpus.as_f64() };
            self.by_name.entry(name).or_default().add(job, ran.scaled(share));
        }
    }

    /// Names and rounds the totals, and sorts them by GPU-hours and then by core-hours.
    fn heaviest_first(self) -> Vec<UsageTotals> {
        let mut all: Vec<_> = self
            .by_name
            .into_iter()
            .map(|(name, totals)| UsageTotals { name, ..totals.rounded() })
            .collect();
        all.sort_by(|a, b| {
            b.gpu_hours.total_cmp(&a.gpu_hours).then(b.core_hours.total_cmp(&a.core_hours))
        });
        all
    }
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

    fn add(&mut self, job: &Job, ran: Millis) {
        let asked = job.resources.clone().unwrap_or_default();
        let cores = match job.leases[..] {
            [] => Cores(asked.millicores.unwrap_or(Cores::ONE.0)) * asked.nodes,
            _ => Cores(job.leases.iter().map(|lease| lease.millicores).sum()),
        };
        let started = job.first_started_ms();
        let eligible = job.eligible_ms.filter(|&time| time <= started).unwrap_or(job.submitted_ms);
        let wait = Millis(started - eligible).seconds();
        self.jobs += 1;
        self.gpu_hours += (Gpus(asked.gpu_thousandths) * asked.nodes).as_f64() * ran.as_hours();
        self.core_hours += cores.as_f64() * ran.as_hours();
        self.mean_wait += (wait - self.mean_wait) / self.jobs as f64;
        self.max_wait = self.max_wait.max(wait);
        if let Some(rank) = job.rank.filter(|_| !asked.prefer.is_empty()) {
            self.ranked_jobs += 1;
            self.first_choices += u64::from(rank == 1);
        }
    }
}

impl Grouping {
    fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::GpuType => "gpu_type",
        }
    }

    fn json_key(self) -> &'static str {
        match self {
            Self::User => "users",
            Self::Account => "accounts",
            Self::GpuType => "gpu_types",
        }
    }
}

fn write_csv(
    grouping: Grouping,
    rows: Vec<UsageTotals>,
    out: impl std::io::Write,
) -> csv::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    writer.write_record([
        grouping.name(),
        "jobs",
        "gpu_hours",
        "core_hours",
        "mean_wait",
        "max_wait",
        "ranked_jobs",
        "first_choices",
    ])?;
    for row in rows {
        writer.serialize(UsageTotals {
            name: row.name.as_deref().map(|name| inert(name).into()),
            ..row
        })?;
    }
    Ok(writer.flush()?)
}

fn table(grouping: Grouping, rows: &[UsageTotals]) -> Table {
    let heading = grouping.name().to_uppercase().replace('_', " ");
    let mut table = Table::new([
        &*heading,
        "JOBS",
        "GPU-HOURS",
        "CORE-HOURS",
        "MEAN WAIT",
        "LONGEST WAIT",
        "FIRST CHOICE",
    ])
    .numbers_from(1);
    let time = |seconds| Millis::secs(1).scaled(seconds).to_string();
    for row in rows {
        let met = (100 * row.first_choices)
            .checked_div(row.ranked_jobs)
            .map(|share| format!("{share}% of {}", thousands(row.ranked_jobs)));
        table.row([
            row.name.clone().unwrap_or("(none)".into()),
            thousands(row.jobs),
            format!("{:.2}", row.gpu_hours),
            format!("{:.2}", row.core_hours),
            time(row.mean_wait),
            time(row.max_wait),
            met.unwrap_or("-".into()),
        ]);
    }
    table
}
