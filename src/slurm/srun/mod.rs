//! `srun`: a step of tasks in a job, or outside one a job of its own.

mod binding;
mod layout;
mod programs;
mod remote;
mod running;
mod slots;
mod step;
mod streams;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::allocation::{self, Allocation, Holder};
use super::getopt::{self, ParsedArgs, warn_once};
use super::job_options::{GROUPS, SRUN, SRUN_OUTSIDE_JOB};
use super::values::bad;
use super::{Outcome, Quit, connect_patiently, say, variable, warn};
use crate::agent::step::MpiChoice;
use crate::model::quoted;
use crate::rpc::proto::JobState;
pub use binding::GpuBinding;
pub use layout::is_cyclic;
use step::Step;

/// The options that mean nothing to a step.
const JOB_ONLY_OPTIONS: &str = "account begin constraint deadline dependency hold mail-type mail-user partition prefer \
    propagate qos reservation signal";

pub fn name_of(command: &OsStr) -> String {
    crate::model::name_of_command(&command.to_string_lossy()).into()
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (line, words) = getopt::parse(words, SRUN, true)?;
    let args = SRUN.read_variables(SRUN.variables)?.overridden_by(line, GROUPS);
    if args.last("mpi") == Some("list") {
        return say(["MPI plugin types are...", "\tnone", "\tpmi2", "\tpmix"].map(String::from));
    }
    check(&args, &words)?;
    match args.last("jobid").map(String::from).or(variable("SLURM_JOB_ID")) {
        Some(id) => run_in_job(&args, &words, &id).await,
        None => {
            run_as_job(&SRUN.read_variables(SRUN_OUTSIDE_JOB)?.overridden_by(args, GROUPS), &words)
                .await
        }
    }
}

fn check(args: &ParsedArgs, words: &[OsString]) -> Outcome {
    if words.is_empty() && !args.has("test-only") {
        return Err(Quit::error("No command given to execute"));
    }
    if words.iter().any(|word| word == ":") {
        return Err(Quit::error(
            "ttcc has no heterogeneous jobs: use --multi-prog, or run each side of ':' by itself",
        ));
    }
    if args.list("cpu-bind").iter().any(|how| !["q", "quiet", "no", "none"].contains(how)) {
        warn_once("cpu-bind");
    }
    mpi_choice(args).map(drop)
}

/// Slurm's `pmi2` also serves PMI-1, which is what MPICH asks it for. Scripts often name one protocol
/// whatever their library speaks, so both are served in either case.
fn mpi_choice(args: &ParsedArgs) -> Outcome<MpiChoice> {
    match args.last("mpi") {
        None | Some("pmi1" | "pmi2") => Ok(MpiChoice::Any),
        Some("none") => Ok(MpiChoice::None),
        Some(pmix) if pmix.starts_with("pmix") => Ok(MpiChoice::NeedsPmix),
        Some(other) => Err(bad("mpi", other, "pmix, pmi2 or none, or leave it out")),
    }
}

async fn run_as_job(args: &ParsedArgs, words: &[OsString]) -> Outcome {
    let name = words.first().map_or("srun".into(), |word| name_of(word));
    if args.has("test-only") {
        return allocation::test_only(args, &name).await;
    }
    let mut allocation = Allocation::obtain(args, &name, Holder::UntilReleased).await?;
    let step = Step {
        args,
        words,
        job: &allocation.job,
        inherited: Some(&allocation.variables),
        dir: None,
    };
    let status = step.run(&mut allocation.client).await.unwrap_or_else(|quit| quit.report().into());
    allocation.release(status).await
}

async fn run_in_job(args: &ParsedArgs, words: &[OsString], id: &str) -> Outcome {
    if args.has("test-only") {
        return Err(Quit::error(
            "--test-only is for a new job: unset SLURM_JOB_ID, or use sbatch --test-only",
        ));
    }
    for option in JOB_ONLY_OPTIONS.split_whitespace().filter(|option| args.has(option)) {
        warn(format_args!("--{option} is for a job, and this is a step of job {}", quoted(id)));
    }
    let mut client = connect_patiently().await?;
    let id = id.parse()?;
    let job = client
        .job(id)
        .await?
        .job
        .filter(|job| job.state() == JobState::Running && !job.leases.is_empty());
    let job = job.ok_or_else(|| {
        Quit::error(format!("job {id} is not running: unset SLURM_JOB_ID to start a new one"))
    })?;
    let is_ours = variable("SLURM_JOB_ID") == job.number.map(|number| number.to_string());
    let dir = variable("TTCC_STEPS").filter(|_| is_ours).map(PathBuf::from);
    Quit::status(Step { args, words, job: &job, inherited: None, dir }.run(&mut client).await?)
}
