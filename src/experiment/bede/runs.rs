//! The replays that the studies share, each made once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::causes::{Causes, Waits};
use super::usage::{Usage, placement};
use crate::model::{Invalid, Settings, Slowdown, SlowdownCurve};
use crate::replay::{Pods, Probe, Scenario};
use crate::sched::PolicyKind;
use crate::stats::{Outcome, Summary};
use crate::trace::{Trace, TraceJob, size_cluster};

/// The parameters of one replay of the trace.
#[derive(Clone, Copy, PartialEq)]
pub struct Setup {
    pub policy: PolicyKind,
    /// The percentile of demand for which memory is sized.
    pub percentile: f64,
    pub pods: Option<Pods>,
    /// Multiplies every job's slowdown.
    pub scale: f64,
    /// One slowdown for every job, whatever the trace says.
    pub uniform: Option<f64>,
    /// Every nth job stands for n, and is n times as large.
    pub job_size: u32,
}

/// What to measure beside the summary. Each costs more than the one before, and includes it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Summary,
    Jobs,
    Files,
}

#[derive(Default)]
pub struct Run {
    pub summary: Summary,
    /// Means, in seconds.
    pub waits: Waits<f64>,
    pub jobs_short_of_memory: u64,
    /// In seconds and in trace order. Absent for a job that was rejected.
    pub completions: Vec<Option<f32>>,
    /// Placement and usage.
    pub files: [String; 2],
}

pub struct Runs<'a> {
    base: &'a Scenario,
    /// By the bits of the percentile.
    clusters: BTreeMap<u64, Scenario>,
    done: Vec<(Setup, Run)>,
    progress: &'a (dyn Fn(u64) + Sync),
}

/// Each setup once, with the most detail that is wanted of it.
pub fn distinct(wanted: impl IntoIterator<Item = (Setup, Detail)>) -> Vec<(Setup, Detail)> {
    let mut plan: Vec<(Setup, Detail)> = Vec::new();
    for (setup, detail) in wanted {
        match plan.iter_mut().find(|known| known.0 == setup) {
            Some(known) if known.1 < detail => known.1 = detail,
            Some(_) => {}
            None => plan.push((setup, detail)),
        }
    }
    plan
}

impl<'a> Runs<'a> {
    /// `progress` is told how many more jobs have been replayed.
    pub fn new(base: &'a Scenario, progress: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { base, clusters: BTreeMap::new(), done: Vec::new(), progress }
    }

    /// Makes, on all cores, those that have not been made.
    pub fn make(&mut self, plan: &[(Setup, Detail)]) -> Result<(), Invalid> {
        for (Setup { percentile, .. }, _) in plan {
            if !self.clusters.contains_key(&percentile.to_bits()) {
                let nodes = size_cluster(&self.base.trace, *percentile)?.nodes().into();
                self.clusters.insert(percentile.to_bits(), Scenario { nodes, ..self.base.clone() });
            }
        }
        let new = plan.iter().filter(|(setup, _)| self.done.iter().all(|done| done.0 != *setup));
        let made = new.par_bridge().map(|&(setup, detail)| Ok((setup, self.run(setup, detail)?)));
        let made = made.collect::<Result<Vec<_>, Invalid>>()?;
        self.done.extend(made);
        Ok(())
    }

    pub fn get(&self, setup: Setup) -> &Run {
        let found = self.done.iter().find(|done| done.0 == setup);
        &found.expect("each study reads the setups that it planned").1
    }

    /// Without pools.
    pub fn cluster(&self, percentile: f64) -> &Scenario {
        &self.clusters[&percentile.to_bits()]
    }

    fn scenario(&self, setup: Setup) -> Scenario {
        let mut scenario = self.cluster(setup.percentile).clone();
        let mut settings = Settings::clone(&scenario.settings);
        settings.slowdown_scale *= setup.scale;
        if let Some(slowdown) = setup.uniform {
            (settings.slowdown, settings.slowdown_scale) =
                (Some(Slowdown::Curve(SlowdownCurve::linear(slowdown))), 1.0);
            if scenario.trace.jobs.iter().any(|job| job.slowdown.is_some()) {
                let jobs = scenario
                    .trace
                    .jobs
                    .iter()
                    .map(|job| TraceJob { slowdown: None, ..job.clone() });
                scenario.trace = Arc::new(Trace { jobs: jobs.collect(), ..Trace::default() });
            }
        }
        scenario.settings = Arc::new(settings);
        if setup.job_size > 1 {
            scenario.trace = Arc::new(coarser(&scenario, setup.job_size));
        }
        setup.pods.map(|pods| scenario.in_pods(pods)).unwrap_or(scenario)
    }

    fn run(&self, setup: Setup, detail: Detail) -> Result<Run, Invalid> {
        let scenario = self.scenario(setup);
        let (mut causes, mut usage) = (Causes::default(), Usage::of(&scenario.trace));
        causes.placed = (detail == Detail::Files).then(Vec::new);
        let mut probes: [&mut dyn Probe; 2] = [&mut causes, &mut usage];
        let report =
            scenario.run_with(setup.policy, false, &mut probes[..detail as usize], self.progress);

        let completion = |(job, outcome): (&TraceJob, &Outcome)| match outcome {
            Outcome::Ended(ended) => Some((ended.finish - job.submit).seconds() as f32),
            _ => None,
        };
        let jobs = scenario
            .trace
            .jobs
            .iter()
            .zip(&report.outcomes)
            .take_while(|_| detail > Detail::Summary);
        let count = report.summary.jobs.max(1) as f64;
        Ok(Run {
            completions: jobs.map(completion).collect(),
            waits: causes.total.zip(causes.total, |all, _| all.seconds() / count),
            jobs_short_of_memory: causes.jobs_short_of_memory,
            files: [placement(causes.placed.unwrap_or_default(), &report.node_names)?, usage.csv],
            summary: report.summary,
        })
    }
}

/// About the same work in fewer and larger jobs, none larger than a machine.
fn coarser(scenario: &Scenario, times: u32) -> Trace {
    let jobs = scenario.trace.jobs.iter().step_by(times as usize).cloned().collect();
    let (machine, mut trace) = (&scenario.nodes[0], Trace { jobs, ..Trace::default() });
    trace.rewrite(
        |_| Some(()),
        |request, ()| {
            request.cores = request.cores.map(|cores| machine.cores.min(cores * times));
            request.memory = request.memory.map(|memory| machine.memory.min(memory * times));
        },
    );
    trace
}
