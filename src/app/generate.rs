//! `ttccd --generate`.

use std::path::Path;

use crate::config::shown;
use crate::experiment::{lyapunov, mixed_gpus, ttcc};
use crate::model::Invalid;
use crate::report::{remark, save, thousands, write_trace};
use crate::trace::Trace;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// A month of virtual machines like Azure's of 2017 [100000 jobs; the real one has 2013767]
    Azure,
    /// The TTCC paper's workload, for 32 GPUs at a load of 0.9 [320 jobs]
    Ttcc,
    /// Pods that come in bursts, for 32 GPUs and 512 cores [2000 jobs]
    Bursty,
    /// Training jobs with speeds, for the 48 GPUs of examples/mixed-gpus.toml [1000 jobs]
    MixedGpus,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Synthetic traces")]
pub struct Options {
    /// Write a seeded trace to --out
    #[arg(long, value_name = "KIND", group = "makes_files", requires = "out")]
    #[arg(conflicts_with_all = ["live", "virtual_clock", "config", "policy", "slowdown"])]
    pub generate: Option<Kind>,
    /// How many jobs, up to 5000000
    #[arg(long, value_name = "N", requires = "generate", conflicts_with = "virtual_clock")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=5_000_000))]
    jobs: Option<u32>,
}

impl Options {
    pub fn run(&self, kind: Kind, seed: u64, out: &Path) -> Result<(), Invalid> {
        let jobs = |default| self.jobs.map_or(default, |jobs| jobs as usize);
        let trace = match kind {
            Kind::Azure => Trace::like_azure(jobs(100_000), seed),
            Kind::Ttcc => ttcc::generate(jobs(320), seed),
            Kind::Bursty => Trace::bursty(jobs(lyapunov::BURSTY_JOBS), seed),
            Kind::MixedGpus => mixed_gpus::generate(jobs(mixed_gpus::JOBS), seed),
        };
        save(out, |out| Ok(write_trace(&trace.jobs, out)?))?;
        remark(format_args!(
            "wrote {} synthetic jobs to {}",
            thousands(trace.jobs.len() as u64),
            shown(out)
        ));
        Ok(())
    }
}
