//! The jobs that ended before we began, from `sacct`. Fair share starts from what they used.

use super::commands::run;
use super::queue::{SlurmId, job_name, outcome, time};
use super::tres::Totals;
use crate::executor::mirror::{Run, Sighting};
use crate::model::{ExitStatus, Invalid, JobSpec, Name, list_of_hosts};

/// Under the default half-life, older use counts for less than a hundredth.
const PERIOD: &str = "--starttime=now-7days";
/// Only this many of the latest jobs are counted.
const MAX_JOBS: usize = 200_000;
const FORMAT: &str =
    "--format=JobIDRaw,JobID,User,Account,Start,End,NodeList,AllocTRES,State,ExitCode";

pub async fn read_history() -> Result<Vec<Sighting<SlurmId>>, Invalid> {
    let options = ["--allusers", "--allocations", "--noheader", "--parsable2", PERIOD, FORMAT];
    let output = run("sacct", &options).await?;
    Ok(output.lines().rev().filter_map(past_run).take(MAX_JOBS).flatten().collect())
}

/// Absent for a job that has not ended, or never ran.
fn past_run(line: &str) -> Option<[Sighting<SlurmId>; 2]> {
    let cells: Vec<_> = line.split('|').collect();
    let [id, shown_id, user, account, start, end, nodes, held, state, exit] = cells[..] else {
        return None;
    };
    let id = SlurmId(id.parse().ok()?);
    let (array, task) = shown_id.split_once('_').unwrap_or_default();
    let status = match exit.split_once(':')? {
        (code, "0") => ExitStatus::Code(code.parse().ok()?),
        (_, signal) => ExitStatus::Signal(signal.parse().ok()?),
    };
    let nodes = list_of_hosts(nodes).ok().filter(|nodes| !nodes.is_empty() && !held.is_empty())?;
    let totals = Totals::read(held);
    let spec = JobSpec {
        name: job_name(id, array.parse().map_or(id, SlurmId), task),
        user: user.into(),
        account: (!account.is_empty()).then(|| Name::from(account)),
        request: totals.on_node(0, nodes.len() as u64).on_each_of(nodes.len() as u32).into(),
        ..JobSpec::default()
    };
    let run = Run { spec: spec.into(), holdings: totals.held_on(&nodes) };
    Some(Sighting::of_past_run(id, run, time(start)?, time(end)?, outcome(state, status)?))
}
