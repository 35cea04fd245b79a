//! `sstat`: what running steps have used so far. Their nodes are asked there and then.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::getopt::{OptionTable, with_variables};
use super::ids::{StepName, jobs_of, read_targets};
use super::listing::{LAYOUT_OPTIONS, ListedField, Listing, chosen_format, print_names};
use super::rows::{self, Wanted};
use super::sacct::{self, AccountingField, Entry, of_step};
use super::steps::{StepRow, running_steps, spread, usage_over};
use super::tunnel::JobNode;
use super::{Outcome, Quit, connect, values};
use crate::agent::step::{NODE_PROGRAM, SAMPLE_FLAG, TaskSample};
use crate::model::printable;
use crate::rpc::Client;
use crate::rpc::proto::Job;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        LAYOUT_OPTIONS,
        "a,allsteps o,format|fields= e,helpformat j,jobs= noconvert i,pidformat",
    ],
    harmless: "v,verbose",
    refused: &[],
    variables: "",
};
const DEFAULT: &str = "JobID,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,\
    MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,\
    ReqCPUFreqGov,ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,\
    TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,\
    TRESUsageOutMaxTask,TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";

static PIDS: AccountingField =
    of_step("Pids", 20, |step| step.pids.iter().map(i32::to_string).collect::<Vec<_>>().join(","));

fn fields() -> impl Iterator<Item = &'static AccountingField> {
    let is_ours = |name: &str| {
        DEFAULT
            .split(',')
            .chain(["ConsumedEnergyRaw", "NodeList", "ReqCPUFreq"])
            .any(|own| own == name)
    };
    sacct::FIELDS.iter().filter(move |field| is_ours(field.heading().name)).chain([&PIDS])
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = with_variables(words, OPTIONS)?;
    if args.has("helpformat") {
        return print_names(fields());
    }
    values::choose_units(&args)?;
    let listing = Listing::choose(
        &chosen_format(&args, if args.has("pidformat") { "JobID,NodeList,Pids" } else { DEFAULT }),
        fields(),
    )?;
    let targets = read_targets(args.all("jobs").chain(words.iter().map(String::as_str)))?;
    if targets.is_empty() {
        return Err(Quit::error("You didn't give me any jobs to stat: add --jobs"));
    }
    let mut client = connect().await?;
    let rows = rows::running(&mut client, &Wanted { ids: &jobs_of(&targets), ..Wanted::default() })
        .await?;
    let mut steps = running_steps(&mut client, rows, &targets).await?;
    if steps.is_empty() {
        return Err(Quit::error(format!(
            "no steps running for job {}: `sacct` has those that have ended",
            targets[0]
        )));
    }
    let mut entries = Vec::new();
    for of_job in steps.chunk_by_mut(|a, b| a.job.id == b.job.id) {
        let samples = sample(&client, &of_job[0].job.job).await?;
        for step in of_job {
            add_samples(step, &samples);
        }
    }
    let shows_all = args.has("allsteps") || targets.iter().any(|target| target.step.is_some());
    for step in steps {
        // Otherwise a job is shown by its first numbered step, or by its script if it has none.
        match entries.last() {
            Some(Entry::Step(last))
                if !shows_all && last.job.id == step.job.id && last.name != StepName::Batch =>
            {
                continue;
            }
            Some(Entry::Step(last)) if !shows_all && last.job.id == step.job.id => {
                _ = entries.pop()
            }
            _ => {}
        }
        entries.push(Entry::Step(step.into()));
    }
    listing.print(&args, entries)
}

/// The tasks on all the job's nodes. What belongs to no step counts only on the first, where the script is.
async fn sample(client: &Client, job: &Job) -> Outcome<Vec<TaskSample>> {
    let mut all = Vec::new();
    for (place, lease) in job.leases.iter().enumerate() {
        let mut node = JobNode { client: client.clone(), attempt: job.attempt_id(), place };
        let mut output = Vec::new();
        let ended = node.run(&[NODE_PROGRAM, SAMPLE_FLAG], tokio::io::empty(), &mut output).await?;
        let samples: Vec<TaskSample> = serde_json::from_slice(&output).map_err(|_| {
            let why = printable(ended.errors.lines().next().unwrap_or_default());
            Quit::error(format!(
                "{} could not measure job {} ({why}): use `ttctl efficiency`",
                lease.node, job.id
            ))
        })?;
        all.extend(samples.into_iter().filter(|sample| place == 0 || sample.step.is_some()));
    }
    Ok(all)
}

fn add_samples(step: &mut StepRow, samples: &[TaskSample]) {
    let name = step.name;
    let own = samples
        .iter()
        .filter(|sample| sample.step.map_or(StepName::Batch, StepName::Number) == name);
    step.usage = usage_over(
        &own.clone().map(|sample| (sample.rank, sample.usage)).collect::<BTreeMap<_, _>>(),
    );
    step.virtual_bytes = spread(own.clone().map(|sample| (sample.rank, sample.virtual_bytes)));
    step.pids = own.flat_map(|sample| &sample.pids).copied().collect();
}
