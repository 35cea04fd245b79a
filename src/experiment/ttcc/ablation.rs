//! What trading itself buys: `ttcc` with the same order of jobs, and more and more trade allowed.

use std::sync::Arc;

use serde::Serialize;

use super::workload::{LOADS, Workload};
use crate::experiment::{Progress, Seeds, compare, pool_seeds, transpose};
use crate::model::Settings;
use crate::replay::Scenario;
use crate::sched::PolicyKind;
use crate::stats::{Summary, TailPooling, margin, mean};

type Mode = (&'static str, fn(&mut Settings));

const MODES: [Mode; 3] = [
    ("no trading", |settings| (settings.max_chain, settings.migration) = (1, false)),
    ("waiting-only", |settings| settings.migration = false),
    ("migration", |settings| settings.migration = true),
];

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    pub mode: &'static str,
    #[serde(flatten)]
    pub summary: Summary,
    /// Over no trading on the same jobs, and half the width of its 95% interval across seeds.
    pub utility_gain: f64,
    pub utility_gain_interval: f64,
}

pub fn run(
    name: &'static str,
    workloads: &[Workload],
    seeds: Seeds,
    settings: &Settings,
    progress: Progress,
) -> Vec<Row> {
    let modes = MODES.map(|(_, apply)| {
        let mut settings = settings.clone();
        apply(&mut settings);
        Arc::new(settings)
    });
    let run = |(workload, load): (&Workload, _)| {
        compare(seeds, progress, |seed| {
            let common = workload.scenario(load, seed, &modes[0]);
            let rival = |settings| (Scenario { settings, ..common.clone() }, PolicyKind::default());
            modes.clone().map(rival).into()
        })
    };
    let scenarios = workloads.iter().flat_map(|workload| LOADS.map(|load| (workload, load)));
    // By mode, then scenario, then seed.
    let runs = transpose(scenarios.map(run).collect());
    let utility =
        |mode: &[Vec<Summary>], seed: usize| mean(mode, |scenario| scenario[seed].mean_utility);
    let row = |((mode, _), of_mode): (&Mode, &Vec<Vec<Summary>>)| {
        let gain = |seed| utility(of_mode, seed) - utility(&runs[0], seed);
        let gains: Vec<_> = (0..seeds.count as usize).map(gain).collect();
        let pooled: Vec<_> = of_mode.iter().map(|scenario| pool_seeds(scenario)).collect();
        Row {
            workload: name,
            mode,
            summary: Summary::pooled(&pooled, TailPooling::Mean),
            utility_gain: mean(&gains, |&gain| gain),
            utility_gain_interval: margin(&gains, |&gain| gain),
        }
    };
    MODES.iter().zip(&runs).map(row).collect()
}
