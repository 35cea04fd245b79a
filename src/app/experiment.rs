//! `ttccd --virtual-clock --experiment`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::replay;
use crate::config::{ClusterFile, shown};
use crate::experiment::{Findings, Sample, Seeds, bede, lyapunov, mixed_gpus, ttcc};
use crate::model::{Invalid, Memory, Slowdown, invalid};
use crate::replay::{DEFAULT_MEMORY_PERCENTILE, Estimates, Pods, Scenario};
use crate::report::{
    Page, PolicyRun, Table, counted, describe_trace, print, print_json, progress_bar, remark,
};
use crate::sched::PolicyKind;
use crate::trace::{Trace, WAYS_TO_A_TRACE};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Experiment {
    /// The TTCC paper's Table II, our default policy beside it, and what trading buys
    Ttcc,
    /// Bede's studies of pooled memory on a --trace, and the pods to choose for it
    Bede,
    /// The Lyapunov paper's Table 2 and its sweep of V, on a --trace or else a synthetic one
    Lyapunov,
    /// What choosing and trading GPUs by speed buys, on a --trace with speeds or else synthetic ones
    MixedGpus,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Experiments", group = clap::ArgGroup::new("makes_files"))]
pub struct Options {
    /// Reproduce a study; --config gives the settings
    #[arg(long, value_name = "NAME", groups = ["input", "makes_files"], requires = "virtual_clock")]
    #[arg(conflicts_with_all = ["jobs_out", "attempts_out", "users_out", "serve", "placement"])]
    pub experiment: Option<Experiment>,
    /// Runs of each scenario, up to 100000 [default: 1000 for ttcc, 10 for lyapunov and mixed-gpus]
    #[arg(long, value_name = "N", requires = "experiment")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub seeds: Option<u32>,
    /// The directory for an experiment's CSV tables and SVG figures, or the file for --generate
    #[arg(long, value_name = "PATH", requires = "makes_files")]
    pub out: Option<PathBuf>,
}

fn unwritable(path: &Path, why: std::io::Error) -> Invalid {
    invalid!("cannot write {}: {why}; choose another directory with --out", shown(path))
}

fn drop_nodes(file: &mut ClusterFile) {
    if !std::mem::take(&mut file.nodes).is_empty() {
        remark("ttccd: warning: the experiment has its own clusters; ignoring the file's nodes");
    }
    file.settings.pools.clear();
}

impl Options {
    /// What is wrong with the other options, for the experiment that is named.
    pub fn misuse(&self, policies: &[PolicyKind], replay: &replay::Options) -> Option<String> {
        let unused = match self.experiment? {
            Experiment::Ttcc => vec![
                ("--trace", replay.trace.is_some()),
                ("--estimates", replay.estimates.is_some()),
                ("--memory-percentile", replay.memory_percentile.is_some()),
                ("--pod-size", replay.pods().is_some()),
            ],
            Experiment::Lyapunov => {
                vec![("--policy", !policies.is_empty()), ("--pod-size", replay.pods().is_some())]
            }
            Experiment::MixedGpus => vec![
                ("--policy", !policies.is_empty()),
                ("--pod-size", replay.pods().is_some()),
                ("--seeds with a --trace", self.seeds.is_some() && replay.trace.is_some()),
            ],
            Experiment::Bede if replay.trace.is_none() => {
                return Some(format!(
                    "this experiment needs --trace FILE: use your own, or {WAYS_TO_A_TRACE}"
                ));
            }
            Experiment::Bede => {
                vec![("--seeds", self.seeds.is_some()), ("second --policy", policies.len() > 1)]
            }
        };
        let (name, _) = unused.into_iter().find(|(_, given)| *given)?;
        Some(format!("this experiment takes no {name}: leave it out"))
    }

    pub fn run(
        &self,
        experiment: Experiment,
        file: ClusterFile,
        policies: Vec<PolicyKind>,
        replay: &replay::Options,
    ) -> Result<(), Invalid> {
        replay.check_report()?;
        match experiment {
            Experiment::Ttcc => self.ttcc(file, policies, replay),
            Experiment::Bede => self.bede(file, &policies, replay),
            Experiment::Lyapunov => self.lyapunov(file, replay),
            Experiment::MixedGpus => self.mixed_gpus(file, replay),
        }
    }

    fn ttcc(
        &self,
        mut file: ClusterFile,
        only: Vec<PolicyKind>,
        replay: &replay::Options,
    ) -> Result<(), Invalid> {
        drop_nodes(&mut file);
        let seeds = Seeds { first: file.settings.seed, count: self.seeds.unwrap_or(1000) };
        let study = ttcc::Study { seeds, settings: file.settings, only };
        self.conduct(study.steps(), "", replay, study.sample()?, |progress| {
            study.run(&|| progress(1))
        })
    }

    fn bede(
        &self,
        mut file: ClusterFile,
        policies: &[PolicyKind],
        replay: &replay::Options,
    ) -> Result<(), Invalid> {
        drop_nodes(&mut file);
        file.settings.slowdown.get_or_insert(Slowdown::Mix);
        let policy = policies.first().copied().or(file.policy).unwrap_or_default();
        let percentile = replay.memory_percentile.unwrap_or(DEFAULT_MEMORY_PERCENTILE);
        let (scenario, cluster) = replay.load_with(file, Some(percentile))?;
        if scenario.nodes.iter().all(|node| node.memory == Memory::ZERO) {
            return Err(invalid!(
                "no job of this trace asks for memory, so there is none to pool: use another trace"
            ));
        }
        let heading = describe_trace(&scenario, &cluster).to_string();
        let study = bede::Study {
            scenario,
            policy,
            percentile,
            pods: replay.pods().unwrap_or(Pods::BEDES),
        };
        self.conduct(study.steps(), &heading, replay, study.sample(), |progress| {
            study.run(progress)
        })
    }

    fn lyapunov(&self, mut file: ClusterFile, replay: &replay::Options) -> Result<(), Invalid> {
        let seeds = Seeds { first: file.settings.seed, count: self.seeds.unwrap_or(10) };
        let (scenario, cluster) = if replay.trace.is_some() {
            replay.load(file)?
        } else {
            if file.nodes.is_empty() {
                file.nodes = lyapunov::bursty_nodes();
            }
            let trace = Trace::bursty(lyapunov::BURSTY_JOBS, seeds.first);
            Scenario::new(trace, file, None, Estimates::Exact)?
        };
        let heading = describe_trace(&scenario, &cluster).to_string();
        let study = lyapunov::Study { scenario, seeds };
        self.conduct(study.steps(), &heading, replay, study.sample(), |progress| {
            Ok(study.run(&|| progress(1)))
        })
    }

    fn mixed_gpus(&self, mut file: ClusterFile, replay: &replay::Options) -> Result<(), Invalid> {
        let mut heading = String::new();
        let mut scenarios = Vec::new();
        if replay.trace.is_some() {
            let (scenario, cluster) = replay.load(file)?;
            if scenario.trace.jobs.iter().all(|job| job.request.speeds.is_empty()) {
                return Err(invalid!(
                    "no job of this trace gives speeds: add a speed column, or leave --trace out for a synthetic one"
                ));
            }
            heading = describe_trace(&scenario, &cluster).to_string();
            scenarios.push(scenario);
        } else {
            drop_nodes(&mut file);
            file.nodes = mixed_gpus::nodes();
            let estimates = replay.estimates.unwrap_or_default();
            let seeds = self.seeds.unwrap_or(10);
            if seeds > mixed_gpus::MAX_SEEDS {
                return Err(invalid!(
                    "this experiment keeps every job in memory: use at most {} seeds",
                    mixed_gpus::MAX_SEEDS
                ));
            }
            for offset in 0..seeds {
                let trace = mixed_gpus::generate(
                    mixed_gpus::JOBS,
                    file.settings.seed.wrapping_add(offset.into()),
                );
                let (scenario, _) = Scenario::new(trace, file.clone(), None, estimates)?;
                scenarios.push(scenario);
            }
        }
        let study = mixed_gpus::Study { scenarios };
        self.conduct(study.steps(), &heading, replay, study.sample(), |progress| {
            study.run(&|| progress(1))
        })
    }

    /// Runs a study of this many `steps` behind a progress bar, and publishes what it finds.
    fn conduct<T: Findings>(
        &self,
        steps: u64,
        heading: &str,
        replay: &replay::Options,
        sample: Sample,
        study: impl FnOnce(&(dyn Fn(u64) + Sync)) -> Result<T, Invalid>,
    ) -> Result<(), Invalid> {
        // Checked now, so that a long run is not wasted.
        if let Some(dir) = &self.out {
            let probe = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
            probe.map_err(|why| unwritable(dir, why))?;
        }
        let json = replay.json;
        match heading {
            "" => {}
            _ if json => remark(heading.trim_end()),
            _ => print(format_args!("{heading}\n"))?,
        }
        let bar = progress_bar("running", steps);
        let results = study(&|steps| bar.inc(steps));
        bar.finish_and_clear();

        let results = results?;
        if let Some(dir) = &self.out {
            let files = results.files()?;
            for (path, text) in files.iter().map(|(name, text)| (dir.join(name), text)) {
                std::fs::write(&path, text).map_err(|why| unwritable(&path, why))?;
            }
            remark(format_args!("wrote {} files to {}", files.len(), shown(dir)));
        }
        if json { print_json(&results) } else { print(&results) }?;
        let Some(path) = &replay.report else { return Ok(()) };
        let figures = results
            .files()?
            .into_iter()
            .filter(|file| file.0.ends_with(".svg"))
            .map(|file| file.1)
            .collect();
        let runs: Vec<_> = sample
            .rivals
            .par_iter()
            .map(|(scenario, policy)| PolicyRun::of(scenario, *policy, false, |_| {}))
            .collect();
        let (mut about, trace) = (Table::new(["Run", &sample.what]), &sample.rivals[0].0.trace);
        about.row([
            "Trace".into(),
            counted(
                trace.jobs.len() as u64,
                if trace.is_synthetic() { "synthetic job" } else { "job" },
            ),
        ]);
        Page {
            title: sample.study,
            study: Some((format!("{heading}{results}"), figures)),
            about,
            trace,
            runs: &runs,
        }
        .save(path)
    }
}
