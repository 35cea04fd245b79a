//! The papers' studies and our own, run on the virtual clock.

pub mod bede;
mod claims;
pub mod lyapunov;
pub mod mixed_gpus;
pub mod ttcc;

use std::fmt::Display;

use rayon::prelude::*;
use serde::Serialize;

use crate::model::Invalid;
use crate::replay::Scenario;
use crate::report::{Chart, svg};
use crate::sched::PolicyKind;
use crate::stats::{Summary, TailPooling};

/// An experiment's results: for a terminal, as JSON, and as files.
pub trait Findings: Display + Serialize {
    /// What `--out` writes: each file's name and text.
    fn files(&self) -> Result<Vec<(&'static str, String)>, Invalid>;
}

/// One of a study's runs, which its report shows in detail.
pub struct Sample {
    pub study: &'static str,
    pub what: String,
    /// All are of one trace, and there is at least one.
    pub rivals: Vec<(Scenario, PolicyKind)>,
}

/// Consecutive seeds.
#[derive(Debug, Clone, Copy)]
pub struct Seeds {
    pub first: u64,
    pub count: u32,
}

/// Told as each seed of each scenario ends, from any thread.
pub type Progress<'a> = &'a (dyn Fn() + Sync);

/// Runs `rivals(seed)` for every seed, on all cores. Returns each rival's results in order of seed,
/// so that the number of cores cannot change a digit of their sum.
fn compare(
    seeds: Seeds,
    progress: Progress,
    rivals: impl Fn(u64) -> Vec<(Scenario, PolicyKind)> + Sync,
) -> Vec<Vec<Summary>> {
    let run = |(scenario, policy): (Scenario, PolicyKind)| scenario.run(policy, false, |_| {});
    let by_seed = (0..seeds.count).into_par_iter().map(|offset| {
        let rivals = rivals(seeds.first.wrapping_add(offset.into()));
        let summaries: Vec<_> = rivals.into_iter().map(|rival| run(rival).summary).collect();
        progress();
        summaries
    });
    transpose(by_seed.collect())
}

fn transpose<T>(rows: Vec<Vec<T>>) -> Vec<Vec<T>> {
    let mut columns: Vec<Vec<T>> = Vec::new();
    for row in rows {
        columns.resize_with(row.len(), Vec::new);
        columns.iter_mut().zip(row).for_each(|(column, cell)| column.push(cell));
    }
    columns
}

fn pool_seeds(runs: &[Summary]) -> Summary {
    Summary::pooled(runs, TailPooling::Median)
}

/// From each figure's file name, title and panels.
fn draw_all(
    figures: &[(&'static str, &str, &[Chart])],
    synthetic: bool,
) -> Result<Vec<(&'static str, String)>, Invalid> {
    let label = if synthetic { " (synthetic trace)" } else { "" };
    figures
        .iter()
        .map(|&(file, title, charts)| Ok((file, svg(&format!("{title}{label}"), charts)?)))
        .collect()
}
