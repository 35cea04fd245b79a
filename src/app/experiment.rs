//! `ttccd --virtual-clock --experiment`.

use std::path::{Path, PathBuf};

use crate::config::{ClusterFile, shown};
use crate::experiment::{Seeds, ttcc};
use crate::model::{Invalid, invalid};
use crate::report::{print, print_json, progress_bar, remark};
use crate::sched::PolicyKind;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Experiment {
    /// The TTCC paper's Table II, our default policy beside it, and what trading buys
    Ttcc,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Experiments")]
pub struct Options {
    /// Reproduce a paper's study; --policy keeps only those rows, and --config gives the settings
    #[arg(long, value_name = "NAME", group = "input", requires = "virtual_clock")]
    #[arg(conflicts_with_all = ["estimates", "memory_percentile", "jobs_out", "serve"])]
    pub experiment: Option<Experiment>,
    /// Runs of each scenario, up to 100000; the ablation makes a twentieth as many [default: 1000]
    #[arg(long, value_name = "N", requires = "experiment", conflicts_with = "trace")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    seeds: Option<u32>,
    /// The first run's seed [default: 1]
    #[arg(long, value_name = "N", requires = "experiment", conflicts_with = "trace")]
    seed: Option<u64>,
    /// Write the tables as CSV and the figures as SVG into this directory
    #[arg(long, value_name = "DIR", requires = "experiment", conflicts_with = "trace")]
    out: Option<PathBuf>,
}

fn unwritable(path: &Path, why: std::io::Error) -> Invalid {
    invalid!("cannot write {}: {why}; choose another directory with --out", shown(path))
}

impl Options {
    pub fn run(self, file: ClusterFile, only: Vec<PolicyKind>, json: bool) -> Result<(), Invalid> {
        if !file.nodes.is_empty() {
            remark(
                "ttccd: warning: the experiment has its own clusters; ignoring the file's nodes",
            );
        }
        // Checked now, so that a long run is not wasted.
        if let Some(dir) = &self.out {
            let probe = std::fs::create_dir_all(dir).and_then(|()| tempfile::tempfile_in(dir));
            probe.map_err(|why| unwritable(dir, why))?;
        }
        let seeds = Seeds { first: self.seed.unwrap_or(1), count: self.seeds.unwrap_or(1000) };
        let study = ttcc::Study { seeds, settings: file.settings, only };
        let bar = progress_bar("running", study.steps());
        let results = study.run(&|| bar.inc(1));
        bar.finish_and_clear();

        let results = results?;
        if json { print_json(&results) } else { print(&results) }?;
        if let Some(dir) = &self.out {
            let files = results.files()?;
            for (path, text) in files.iter().map(|(name, text)| (dir.join(name), text)) {
                std::fs::write(&path, text).map_err(|why| unwritable(&path, why))?;
            }
            remark(format_args!("wrote {} files to {}", files.len(), shown(dir)));
        }
        Ok(())
    }
}
