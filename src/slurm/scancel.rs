//! `scancel`.

use std::ffi::OsString;

use nix::libc::SIGKILL;

use super::getopt::{OptionTable, ParsedArgs, refuse, with_variables};
use super::ids::{StepName, Target, jobs_of, read_targets};
use super::job_row::JobRow;
use super::rows::{self, Filter, Wanted};
use super::{Outcome, Quit, connect};
use crate::model::{JobRef, SignalSpec, quoted};
use crate::report::remark;
use crate::rpc::proto::{Action, JobState, Reach};
use crate::rpc::{Client, ClientError};

const FILTERS: [&str; 8] =
    ["account", "name", "nodelist", "partition", "qos", "reservation", "state", "user"];
const OPTIONS: OptionTable = OptionTable {
    used: &[
        "A,account= b,batch M,clusters|cluster= f,full me n,name|jobname= w,nodelist= p,partition= \
        q,qos= Q,quiet R,reservation= s,signal= t,state= u,user= v,verbose",
    ],
    harmless: "ctld H,hurry",
    refused: &[
        refuse(
            "i,interactive",
            "list the jobs with squeue and the same filters, and then cancel them by id",
        ),
        refuse("wckey= sibling=", "select by --account or --name"),
    ],
    variables: "SLURM_CLUSTERS:clusters SCANCEL_ACCOUNT:account SCANCEL_BATCH:batch SCANCEL_CTLD:ctld SCANCEL_FULL:full \
        SCANCEL_HURRY:hurry SCANCEL_INTERACTIVE:interactive SCANCEL_NAME:name SCANCEL_PARTITION:partition \
        SCANCEL_QOS:qos SCANCEL_STATE:state SCANCEL_USER:user SCANCEL_VERBOSE:verbose SCANCEL_WCKEY:wckey",
};

/// One run of the command.
struct Cancellation<'a> {
    args: &'a ParsedArgs,
    client: Client,
    signal: Option<i32>,
    has_failed: bool,
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = with_variables(words, OPTIONS)?;
    let targets = read_targets(words.iter().map(String::as_str))?;
    // An empty filter, as from a variable that is not set, must not stand for every job.
    let is_filtered = FILTERS.iter().any(|&filter| !args.list(filter).is_empty()) || args.has("me");
    if targets.is_empty() && !is_filtered {
        return Err(Quit::error("No job identification provided"));
    }
    let signal = args.read("signal", |_, text| {
        text.parse::<SignalSpec>()
            .map_err(|_| Quit::error(format!("Unknown job signal: {}", quoted(text))))
    })?;
    let client = connect().await?;
    let mut cancellation = Cancellation {
        args: &args,
        client,
        signal: signal.map(|signal| signal.number),
        has_failed: false,
    };
    let (steps, jobs): (Vec<_>, Vec<_>) =
        targets.iter().copied().partition(|target| target.step.is_some());
    for &step in &steps {
        cancellation.act_on_step(step).await;
    }
    if steps.is_empty() || !jobs.is_empty() {
        cancellation.act_on_jobs(jobs_of(&jobs), is_filtered).await?;
    }
    Quit::status(cancellation.has_failed.into())
}

impl Cancellation<'_> {
    /// As in Slurm, what is not a failure is reported only with `--verbose`.
    fn complain(
        &mut self,
        target: impl std::fmt::Display,
        why: impl std::fmt::Display,
        is_failure: bool,
    ) {
        if is_failure || self.args.has("verbose") {
            remark(format_args!("scancel: error: Kill job error on job id {target}: {why}"));
        }
        self.has_failed |= is_failure;
    }

    async fn act_on_step(&mut self, target: Target) {
        let signal = self.signal.unwrap_or(SIGKILL);
        let done = match target.step {
            Some(StepName::Number(number)) => {
                self.client.signal_step(target.job, number, signal).await
            }
            Some(StepName::Batch) => self.client.signal(target.job, signal, Reach::Script).await,
            _ => Err(ClientError::Refused("no job here has that step".into())),
        };
        if let Err(why) = done {
            self.complain(target, why, !self.args.has("quiet"));
        }
    }

    async fn act_on_jobs(&mut self, mut ids: Vec<JobRef>, is_filtered: bool) -> Outcome {
        let reach = if self.args.has("full") {
            Reach::All
        } else if self.args.has("batch") {
            Reach::Script
        } else {
            Reach::Steps
        };
        let signal = self.signal.filter(|&number| number != SIGKILL || reach != Reach::Steps);
        if is_filtered || signal.is_some() {
            let rows = self.select(&ids, signal.is_some()).await?;
            for id in ids.iter().filter(|id| {
                !is_filtered && rows.iter().all(|row| row.id.id != id.id && row.number != id.id.0)
            }) {
                self.complain(id, "it is not running", true);
            }
            // An array's id would take its running tasks too, which these filters may have left out.
            let is_selective = self.args.has("state") || self.args.has("nodelist");
            ids = rows
                .into_iter()
                .flat_map(|row| if is_selective { row.unfolded() } else { vec![row] })
                .map(|row| row.id)
                .collect();
        }
        for id in ids {
            let done = match signal {
                Some(number) => self.client.signal(id, number, reach).await,
                None => self.client.control(id, Action::Cancel).await,
            };
            if let Err(why) = done {
                let job = self.client.find(id).await?.and_then(|reply| reply.job);
                self.complain(id, why, job.is_some_and(|job| !job.has_ended()));
            }
        }
        Ok(())
    }

    /// Waiting tasks come first, or each running one that ended would let another start.
    async fn select(&mut self, ids: &[JobRef], only_running: bool) -> Outcome<Vec<JobRow>> {
        let states = rows::read_states(self.args, "state")?;
        let mut filter = Filter::read(self.args, &mut self.client).await?;
        let config = self.client.config().await?;
        if !config.admin && ids.is_empty() && filter.users.is_empty() {
            filter.users.push(config.user);
        }
        let mut rows = rows::fetch(
            &mut self.client,
            &Wanted { ids, users: filter.users.clone(), ..Wanted::default() },
        )
        .await?;
        rows.retain(|row| {
            let is_live = if only_running {
                row.job.state() == JobState::Running
            } else {
                !row.job.has_ended()
            };
            is_live
                && (states.is_empty() || states.contains(&row.recorded_state()))
                && filter.admits(row)
        });
        rows.sort_by_key(|row| row.job.state() == JobState::Running);
        Ok(rows)
    }
}
