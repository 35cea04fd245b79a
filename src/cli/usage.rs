//! `ttctl usage`.

use super::Failure;
use super::options::parse_when;
use crate::model::{Cores, Gpus, Invalid, Millis, Time, invalid, quoted};
use crate::report::job::gpus_held;
use crate::report::usage::{Grouping, UsageReport, table, write_csv};
use crate::report::{print, print_json, write_out};
use crate::rpc::Client;
use crate::rpc::proto::{Job, ListJobsRequest};
use crate::stats::usage::{Charge, Run};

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
        let mut reports: Vec<_> = groupings.into_iter().map(UsageReport::new).collect();
        let which = ListJobsRequest {
            all: true,
            ended_since_ms: Some(period.start.0),
            ..Default::default()
        };
        client
            .each_page(which, |page| {
                for job in &page.jobs {
                    let Some(sums) = run_of(job, now).and_then(|run| run.within(&period)) else {
                        continue;
                    };
                    let charge = charge_of(job);
                    for report in &mut reports {
                        report.add(&charge, sums);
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

/// Absent for an array, and for a job that has not run.
fn run_of(job: &Job, now: Time) -> Option<Run> {
    let first_start = Time(job.first_started_ms.filter(|_| job.array.is_none())?);
    let has_ranking = job.resources.as_ref().is_some_and(|asked| !asked.prefer.is_empty());
    Some(Run {
        first_start,
        last_start: job.started_ms.map(Time),
        end: job.finished_ms.map_or(now, Time),
        ran: Millis(job.ran_ms),
        wait: Run::wait_of(Time(job.submitted_ms), job.eligible_ms.map(Time), first_start),
        had_first_choice: job.rank.filter(|_| has_ranking).map(|rank| rank == 1),
    })
}

/// A job that waits to run again no longer shows what it held, so it is charged for what it asks for.
fn charge_of(job: &Job) -> Charge {
    let asked = job.resources.clone().unwrap_or_default();
    let held = gpus_held(job).into_iter().map(|(gpu_type, held)| (Some(gpu_type.into()), held));
    let mut gpus: Vec<_> = held.collect();
    if gpus.is_empty() {
        gpus.push((asked.gpu_type, Gpus(asked.gpu_thousandths) * asked.nodes));
    }
    let cores = match job.leases[..] {
        [] => Cores(asked.millicores.unwrap_or(Cores::ONE.0)) * asked.nodes,
        _ => Cores(job.leases.iter().map(|lease| lease.millicores).sum()),
    };
    let account = job.charged_account.clone().or(job.account.clone());
    Charge { user: job.user.clone(), account, gpus, cores }
}
