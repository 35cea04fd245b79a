//! `ttctl speeds`: the `--speed` that a user's own finished jobs suggest.

use std::collections::BTreeMap;

use clap::Args;
use serde::Serialize;

use super::Failure;
use crate::model::{Gpus, Millis, Name, Speed, Speeds, printable, quoted};
use crate::report::job::gpus_held;
use crate::report::{Table, counted, print, print_json, remark};
use crate::rpc::Client;
use crate::rpc::proto::{Job, JobState, ListJobsRequest};
use crate::stats::quantile;

/// With fewer runs than this on some type, a suggestion is only a first guess.
const ENOUGH_RUNS: usize = 3;
/// So it is if one type's longest run is over this many times its shortest.
const MOST_SPREAD: f64 = 1.5;

#[derive(Args)]
#[command(after_help = "Examples:
  ttctl speeds
  ttctl speeds train.sh
  for type in h100 a100 t4; do ttctl submit --name trial --gpus $type:1 --time 30m train.sh; done")]
pub struct Suggest {
    /// Only the jobs of this name
    name: Option<Name>,
    /// Whose jobs [default: yours]
    #[arg(long, short, value_name = "NAME")]
    user: Option<Name>,
}

/// Jobs are taken to do the same work if they have the same name and as many GPUs.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Workload {
    name: String,
    gpus: Gpus,
}

/// Seconds that each run took, by GPU type.
type Runs = BTreeMap<String, Vec<f64>>;

/// A row in `--json`. Programs rely on these keys. Times are in seconds.
#[derive(Serialize)]
struct Suggestion {
    name: String,
    gpus: f64,
    /// For `--speed`. Absent if the job has run on only one type.
    speed: Option<String>,
    /// Why the evidence is thin, if it is.
    caution: Option<String>,
    /// The fastest first.
    types: Vec<Evidence>,
}

#[derive(Serialize)]
struct Evidence {
    gpu_type: String,
    speed: f64,
    runs: usize,
    median: f64,
    shortest: f64,
    longest: f64,
}

impl Suggest {
    pub(super) async fn run(self, mut client: Client, as_json: bool) -> Result<(), Failure> {
        let user = self.user.map_or_else(super::own_name, Ok)?;
        let which =
            ListJobsRequest { all: true, users: vec![user.as_str().into()], ..Default::default() };
        let is_wanted = |job: &&Job| self.name.as_deref().is_none_or(|name| job.name == name);
        let mut by_workload: BTreeMap<Workload, Runs> = BTreeMap::new();
        client
            .each_page(which, |page| {
                for job in page.jobs.iter().filter(is_wanted) {
                    let Some((gpu_type, gpus)) = sole_gpu_type(job) else { continue };
                    let runs =
                        by_workload.entry(Workload { name: job.name.clone(), gpus }).or_default();
                    runs.entry(gpu_type.into())
                        .or_default()
                        .push(Millis(job.ran_ms.max(1)).seconds());
                }
            })
            .await?;

        let mut suggestions: Vec<_> = by_workload
            .into_iter()
            .map(|(workload, runs)| Suggestion::new(workload, runs))
            .collect();
        suggestions.retain(|suggestion| self.name.is_some() || suggestion.speed.is_some());
        if suggestions.is_empty() {
            let named =
                self.name.map(|name| format!(" named {}", quoted(&name))).unwrap_or_default();
            remark(format_args!(
                "no job of {user}{named} has completed on two types of GPU; `ttctl speeds --help` shows how to run one on each"
            ));
        }
        if as_json {
            return Ok(print_json(&suggestions)?);
        }
        let texts: Vec<_> = suggestions.iter().map(Suggestion::text).collect();
        Ok(print(texts.join("\n"))?)
    }
}

/// The job's GPUs, if it completed in one attempt on a single type. Any other says little about a type.
fn sole_gpu_type(job: &Job) -> Option<(&str, Gpus)> {
    let is_one_run = job.state() == JobState::Completed && job.restarts == 0 && job.array.is_none();
    let mut held = gpus_held(job);
    held.pop_first().filter(|_| is_one_run && held.is_empty())
}

impl Suggestion {
    /// The fastest type has speed 1.
    fn new(workload: Workload, runs: Runs) -> Self {
        let evidence = |(gpu_type, mut seconds): (String, Vec<f64>)| Evidence {
            gpu_type,
            speed: 1.0,
            runs: seconds.len(),
            median: quantile(&mut seconds, 0.5),
            shortest: quantile(&mut seconds, 0.0),
            longest: quantile(&mut seconds, 1.0),
        };
        let mut types: Vec<_> = runs.into_iter().map(evidence).collect();
        types.sort_by(|a, b| a.median.total_cmp(&b.median));
        let fastest = types.first().map_or(1.0, |fastest| fastest.median);
        for evidence in &mut types {
            evidence.speed = ((fastest / evidence.median * 100.0).round() / 100.0).max(0.01);
        }
        let listed = types
            .iter()
            .filter_map(|each| Some((each.gpu_type.parse().ok()?, Speed::near(each.speed))));
        let speed = (types.len() > 1).then(|| Speeds::new(listed, None).to_string());
        Self {
            name: workload.name,
            gpus: workload.gpus.as_f64(),
            speed,
            caution: caution(&types),
            types,
        }
    }

    fn text(&self) -> String {
        let time = |seconds: f64| Millis::secs(1).scaled(seconds).to_string();
        let mut table =
            Table::new(["TYPE", "SPEED", "RUNS", "MEDIAN", "SHORTEST", "LONGEST"]).numbers_from(1);
        for each in &self.types {
            table.row([
                each.gpu_type.clone(),
                each.speed.to_string(),
                each.runs.to_string(),
                time(each.median),
                time(each.shortest),
                time(each.longest),
            ]);
        }
        let plural = if self.gpus == 1.0 { "" } else { "s" };
        let speed =
            self.speed.as_ref().map(|speed| format!(": --speed {speed}")).unwrap_or_default();
        let caution =
            self.caution.as_ref().map(|caution| format!("{caution}\n")).unwrap_or_default();
        format!("{} on {} GPU{plural}{speed}\n{table}{caution}", printable(&self.name), self.gpus)
    }
}

fn caution(types: &[Evidence]) -> Option<String> {
    if types.len() < 2 {
        return Some(
            "It has completed on only one type. Run it on another to compare them.".into(),
        );
    }
    if let Some(uneven) = types.iter().find(|each| each.longest > MOST_SPREAD * each.shortest) {
        return Some(format!(
            "Its runs on {} differ widely, so they may not all have done the same work.",
            uneven.gpu_type
        ));
    }
    let scarcest =
        types.iter().min_by_key(|each| each.runs).filter(|each| each.runs < ENOUGH_RUNS)?;
    Some(format!(
        "This is a first guess, from {} on {}.",
        counted(scarcest.runs as u64, "run"),
        scarcest.gpu_type
    ))
}
