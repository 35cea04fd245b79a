//! `scancel`.

use std::ffi::OsString;

use nix::libc::SIGKILL;

use super::filter::{Filter, read_states};
use super::getopt::{OptionTable, ParsedArgs, refuse, with_variables};
use super::ids::{StepName, Target, jobs_of, read_targets};
use super::rows::{self, Wanted};
use super::{Outcome, Quit, connect};
use crate::model::{JobRef, SignalSpec, printable, quoted};
use crate::report::remark;
use crate::rpc::proto::{Action, CancelJobsRequest, Reach};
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

    async fn act_on_jobs(&mut self, ids: Vec<JobRef>, is_filtered: bool) -> Outcome {
        let reach = if self.args.has("full") {
            Reach::All
        } else if self.args.has("batch") {
            Reach::Script
        } else {
            Reach::Steps
        };
        match self.signal.filter(|&number| number != SIGKILL || reach != Reach::Steps) {
            Some(signal) => self.signal_jobs(&ids, is_filtered, signal, reach).await,
            None if is_filtered => self.cancel_by_filter(&ids).await,
            None => {
                for id in ids {
                    let done = self.client.control(id, Action::Cancel).await;
                    self.note(id, done).await?;
                }
                Ok(())
            }
        }
    }

    /// A job that has ended anyway is no failure.
    async fn note(&mut self, id: JobRef, done: Result<(), ClientError>) -> Outcome {
        if let Err(why) = done {
            let job = self.client.find(id).await?.and_then(|reply| reply.job);
            self.complain(id, why, job.is_some_and(|job| !job.has_ended()));
        }
        Ok(())
    }

    async fn cancel_by_filter(&mut self, ids: &[JobRef]) -> Outcome {
        let states = read_states(self.args, "state")?;
        let has = |state| states.is_empty() || states.contains(&state);
        let filter = Filter::read(self.args, &mut self.client).await?;
        let request = CancelJobsRequest {
            waiting: has("PENDING"),
            running: has("RUNNING"),
            suspended: has("SUSPENDED"),
            ..filter.cancellation(&self.client.config().await?)
        };
        let targets = if ids.is_empty() {
            vec![None]
        } else {
            ids.iter().map(|id| Some(id.to_string())).collect()
        };
        for id in targets {
            let reply =
                self.client.cancel_jobs(CancelJobsRequest { id, ..request.clone() }).await?;
            for refusal in reply.refusals {
                self.complain(refusal.id, printable(&refusal.why), true);
            }
            if reply.more_refusals > 0 {
                remark(format_args!(
                    "scancel: error: {} more jobs were refused",
                    reply.more_refusals
                ));
            }
        }
        Ok(())
    }

    /// Only running jobs can be signalled, so there are no more of these calls than the cluster has room for jobs.
    async fn signal_jobs(
        &mut self,
        ids: &[JobRef],
        is_filtered: bool,
        signal: i32,
        reach: Reach,
    ) -> Outcome {
        let states = read_states(self.args, "state")?;
        let mut filter = Filter::read(self.args, &mut self.client).await?;
        let config = self.client.config().await?;
        if !config.admin && ids.is_empty() && filter.users.is_empty() {
            filter.users.push(config.user);
        }
        let mut rows = rows::running(&mut self.client, &Wanted { ids, ..filter.wanted() }).await?;
        rows.retain(|row| {
            (states.is_empty() || states.contains(&row.recorded_state())) && filter.admits(row)
        });
        for id in ids.iter().filter(|_| !is_filtered) {
            if rows.iter().all(|row| row.id.id != id.id && row.number != id.id.0) {
                self.complain(id, "it is not running", true);
            }
        }
        for row in rows {
            let done = self.client.signal(row.id, signal, reach).await;
            self.note(row.id, done).await?;
        }
        Ok(())
    }
}
