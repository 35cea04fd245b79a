//! Usage by user, account or GPU type, as a table, as CSV and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Table, inert, thousands};
use crate::model::{Gpus, Millis};
use crate::stats::usage::{Charge, RunSums};

/// What a table calls the jobs that have no account, or no type of GPU.
pub const NO_NAME: &str = "(none)";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    User,
    Account,
    GpuType,
}

/// The usage of one user, account or GPU type. Programs rely on these keys in `--json` and `--csv`. Waits
/// are in seconds.
#[derive(Serialize)]
pub struct UsageRow {
    pub name: Option<String>,
    jobs: u64,
    gpu_hours: f64,
    core_hours: f64,
    mean_wait: f64,
    max_wait: f64,
    ranked_jobs: u64,
    first_choices: u64,
}

/// One table, as it is being added up.
pub struct UsageReport {
    pub grouping: Grouping,
    by_name: BTreeMap<Option<String>, Totals>,
}

#[derive(Default)]
struct Totals {
    runs: RunSums,
    gpu_hours: f64,
    core_hours: f64,
}

/// What one row of a table gets of a charge.
pub struct Part {
    pub name: Option<String>,
    pub gpus: f64,
    pub cores: f64,
}

impl UsageReport {
    pub fn new(grouping: Grouping) -> Self {
        Self { grouping, by_name: BTreeMap::new() }
    }

    pub fn add(&mut self, charge: &Charge, runs: RunSums) {
        for part in self.grouping.parts_of(charge) {
            let totals = self.by_name.entry(part.name).or_default();
            totals.runs += runs;
            totals.gpu_hours += part.gpus * runs.hours;
            totals.core_hours += part.cores * runs.hours;
        }
    }

    /// By GPU-hours, and then by core-hours.
    pub fn heaviest_first(&self) -> Vec<UsageRow> {
        // Many additions leave an error in the last digits.
        let round = |sum: f64| (sum * 1e6).round() / 1e6;
        let row = |(name, totals): (&Option<String>, &Totals)| UsageRow {
            name: name.clone(),
            jobs: totals.runs.jobs,
            gpu_hours: round(totals.gpu_hours),
            core_hours: round(totals.core_hours),
            mean_wait: round(totals.runs.waited.seconds() / totals.runs.jobs as f64),
            max_wait: totals.runs.max_wait.seconds(),
            ranked_jobs: totals.runs.ranked_jobs,
            first_choices: totals.runs.first_choices,
        };
        let mut rows: Vec<_> = self.by_name.iter().map(row).collect();
        rows.sort_by(|a, b| {
            b.gpu_hours.total_cmp(&a.gpu_hours).then(b.core_hours.total_cmp(&a.core_hours))
        });
        rows
    }
}

impl Grouping {
    /// A job with several types of GPU has its cores divided among them.
    pub fn parts_of(self, charge: &Charge) -> Vec<Part> {
        let gpus: Gpus = charge.gpus.iter().map(|&(_, held)| held).sum();
        let cores = charge.cores.as_f64();
        let whole = |name| vec![Part { name, gpus: gpus.as_f64(), cores }];
        let of_type = |(name, held): &(Option<String>, Gpus)| {
            let share = if gpus == Gpus::ZERO { 1.0 } else { held.as_f64() / gpus.as_f64() };
            Part { name: name.clone(), gpus: held.as_f64(), cores: share * cores }
        };
        match self {
            Self::User => whole(Some(charge.user.clone())),
            Self::Account => whole(charge.account.clone()),
            Self::GpuType => charge.gpus.iter().map(of_type).collect(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::GpuType => "gpu_type",
        }
    }

    pub fn json_key(self) -> &'static str {
        match self {
            Self::User => "users",
            Self::Account => "accounts",
            Self::GpuType => "gpu_types",
        }
    }
}

pub fn write_csv(
    grouping: Grouping,
    rows: Vec<UsageRow>,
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
        writer.serialize(UsageRow {
            name: row.name.as_deref().map(|name| inert(name).into()),
            ..row
        })?;
    }
    Ok(writer.flush()?)
}

pub fn table(grouping: Grouping, rows: &[UsageRow]) -> Table {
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
            row.name.clone().unwrap_or(NO_NAME.into()),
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
