//! Table II of Stavropoulos and Korakis, "Preference-Aware Scheduling for 6G Testbeds Using Matching
//! Theory", with our `ttcc` beside it. `docs/results.md` gives the method.

mod ablation;
mod figures;
mod text;
mod workload;

use std::sync::Arc;

use serde::Serialize;

use super::{Findings, Progress, Sample, Seeds, compare, pool_seeds, transpose};
use crate::model::{Invalid, Settings};
use crate::replay::{Estimates, Scenario};
use crate::sched::PolicyKind;
use crate::stats::{Summary, TailPooling, margin};
pub use workload::generate;
use workload::{LOADS, Workload};

/// The four columns of Table II.
#[derive(Debug, Clone, Copy, Serialize)]
struct Columns {
    utilization: f64,
    mean_utility: f64,
    bsld_p95: f64,
    bsld_p99: f64,
}

const COLUMNS: [fn(&Summary) -> f64; 4] =
    [|run| run.utilization, |run| run.mean_utility, |run| run.bsld_p95, |run| run.bsld_p99];

const PUBLISHED: [(&str, [f64; 4]); 6] = [
    ("fcfs", [0.761, 1.057, 39.0, 77.0]),
    ("easy", [0.777, 1.175, 19.0, 39.0]),
    ("conservative", [0.770, 1.153, 16.0, 31.0]),
    ("qos-preempt", [0.766, 1.537, 34.0, 114.0]),
    ("qos-share", [0.764, 1.275, 37.0, 87.0]),
    ("ttcc-paper", [0.765, 1.283, 12.0, 31.0]),
];

impl From<[f64; 4]> for Columns {
    fn from([utilization, mean_utility, bsld_p95, bsld_p99]: [f64; 4]) -> Self {
        Self { utilization, mean_utility, bsld_p95, bsld_p99 }
    }
}

impl From<Columns> for [f64; 4] {
    fn from(columns: Columns) -> Self {
        [columns.utilization, columns.mean_utility, columns.bsld_p95, columns.bsld_p99]
    }
}

/// One policy over the nine scenarios.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    summary: Summary,
    estimates: Estimates,
    /// Half the width of each 95% interval, across the scenarios.
    interval: Columns,
    published: Option<Columns>,
}

/// One policy in one scenario, over all seeds.
#[derive(Serialize)]
struct Cell {
    gpus: usize,
    load: f64,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
pub struct Results {
    seed: u64,
    seeds: u32,
    summary: Vec<Row>,
    scenarios: Vec<Cell>,
    ablation_seeds: u32,
    ablation: Vec<ablation::Row>,
}

pub struct Study {
    pub seeds: Seeds,
    pub settings: Settings,
    /// If any are named, only their rows are run, with no ablation.
    pub only: Vec<PolicyKind>,
}

fn published(policy: PolicyKind) -> Option<Columns> {
    PUBLISHED.iter().find(|row| row.0 == policy.name()).map(|row| row.1.into())
}

/// The paper's rows are told true runtimes, as the authors' were. No other row is.
fn estimates(policy: PolicyKind) -> Estimates {
    published(policy).map_or(Estimates::Limit, |_| Estimates::Exact)
}

impl Study {
    /// How many times [`Self::run`] reports progress.
    pub fn steps(&self) -> u64 {
        u64::from(9 * self.seeds.count + 12 * self.ablation_seeds().count)
    }

    fn ablation_seeds(&self) -> Seeds {
        let count = if self.only.is_empty() { self.seeds.count.div_ceil(20).max(2) } else { 0 };
        Seeds { count, ..self.seeds }
    }

    fn policies(&self) -> Result<Vec<PolicyKind>, Invalid> {
        match self.only[..] {
            [] => PUBLISHED.iter().map(|row| row.0).chain(["ttcc"]).map(str::parse).collect(),
            _ => Ok(self.only.clone()),
        }
    }

    pub fn sample(&self) -> Result<Sample, Invalid> {
        let (workload, settings) =
            (Workload::PAPERS[1], Arc::new(Settings { migration: false, ..self.settings.clone() }));
        let common = workload.scenario(LOADS[1], self.seeds.first, &settings);
        let rival = |policy| (Scenario { estimates: estimates(policy), ..common.clone() }, policy);
        let what = format!(
            "{} GPUs at a load of {}, with seed {}",
            workload.gpus(),
            LOADS[1].offered,
            self.seeds.first
        );
        Ok(Sample {
            study: "The TTCC experiment",
            what,
            rivals: self.policies()?.into_iter().map(rival).collect(),
        })
    }

    pub fn run(&self, progress: Progress) -> Result<Results, Invalid> {
        let (policies, workloads) = (self.policies()?, Workload::PAPERS);
        let settings = Arc::new(Settings { migration: false, ..self.settings.clone() });
        let (mut by_scenario, mut scenarios) = (Vec::new(), Vec::new());
        for (workload, load) in workloads.iter().flat_map(|at| LOADS.map(|load| (at, load))) {
            let runs = compare(self.seeds, progress, |seed| {
                let common = workload.scenario(load, seed, &settings);
                let rival =
                    |&policy| (Scenario { estimates: estimates(policy), ..common.clone() }, policy);
                policies.iter().map(rival).collect()
            });
            let pooled: Vec<_> = runs.iter().map(|runs| pool_seeds(runs)).collect();
            let cell = |summary| Cell { gpus: workload.gpus(), load: load.offered, summary };
            scenarios.extend(pooled.iter().cloned().map(cell));
            by_scenario.push(pooled);
        }
        let row = |(&policy, nine): (&PolicyKind, Vec<Summary>)| Row {
            summary: Summary::pooled(&nine, TailPooling::Mean),
            estimates: estimates(policy),
            interval: COLUMNS.map(|column| margin(&nine, column)).into(),
            published: published(policy),
        };

        let few = self.ablation_seeds();
        let mut ablation = ablation::run("paper", &workloads, few, &self.settings, progress);
        ablation.extend(ablation::run("rich", &[Workload::Rich], few, &self.settings, progress));
        Ok(Results {
            seed: self.seeds.first,
            seeds: self.seeds.count,
            summary: policies.iter().zip(transpose(by_scenario)).map(row).collect(),
            scenarios,
            ablation_seeds: few.count,
            ablation,
        })
    }
}

impl Findings for Results {
    fn files(&self) -> Result<Vec<(&'static str, String)>, Invalid> {
        let mut files = vec![
            ("table.csv", crate::report::csv_of(&self.summary)?),
            ("scenarios.csv", crate::report::csv_of(&self.scenarios)?),
        ];
        if !self.ablation.is_empty() {
            files.push(("ablation.csv", crate::report::csv_of(&self.ablation)?));
        }
        files.extend(figures::draw(self)?);
        Ok(files)
    }
}
