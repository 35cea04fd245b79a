//! `sacct`.

mod fields;
mod json;
mod usage;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::rc::Rc;

use super::filter::{Filter, read_states};
use super::getopt::{OptionTable, ParsedArgs, only_options, refuse};
use super::ids::{Target, jobs_of};
use super::job_row::JobRow;
use super::listing::{LAYOUT_OPTIONS, Listing, chosen_format, print_names};
use super::rows::{self, RowPages, Wanted};
use super::steps::{JobDetails, is_named};
use super::values::{self, bad};
use super::{Outcome, Quit, connect, say, say_json, say_sorted, scontrol, time};
use crate::model::Time;
use crate::report::{SortKey, Sorter, StreamedList};
use crate::rpc::Client;
pub use fields::{AccountingField, Entry, FIELDS, of_step};

const OPTIONS: OptionTable = OptionTable {
    used: &[
        LAYOUT_OPTIONS,
        "A,account|accounts= X,allocations L,allclusters a,allusers B,batch-script b,brief M,clusters|cluster= \
        C,constraints= delimiter= D,duplicates E,endtime= federation o,format|fields= g,gid|group= e,helpformat j,jobs= \
        json|yaml local l,long name= I,ncpus= i,nnodes= noconvert N,nodelist= r,partition= q,qos= R,reason= \
        S,starttime= s,state= K,timelimit-max= k,timelimit-min= T,truncate units= use-local-uid u,user|uid= whole-hetjob?",
    ],
    harmless: "v,verbose",
    refused: &[
        refuse("W,wckeys= x,associations=", "select by --account and --user"),
        refuse("c,completion f,file=", "leave it out, since the controller has all the history"),
        refuse("F,flags=", "leave it out, since one scheduler starts every job"),
        refuse("env-vars", "have the script print its environment, with `env`"),
    ],
    variables: "SLURM_CLUSTERS:clusters SACCT_FEDERATION:federation SACCT_FORMAT:format SACCT_LOCAL:local",
};
const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,\
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,NTasks,AllocCPUS,\
    Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,ConsumedEnergy,MaxDiskRead,\
    MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,ReqTRES,\
    AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,\
    TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

/// The period and the filters that only `sacct` has.
struct Selection<'a> {
    args: &'a ParsedArgs,
    since: Option<Time>,
    until: Option<Time>,
    states: Vec<&'static str>,
    nodes: RangeInclusive<u64>,
    cpus: RangeInclusive<u64>,
    limit_ms: RangeInclusive<i64>,
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    if args.has("helpformat") {
        return print_names(FIELDS);
    }
    values::choose_units(&args)?;
    let default = if args.has("long") {
        LONG
    } else if args.has("brief") {
        BRIEF
    } else {
        DEFAULT
    };
    let listing = Listing::choose(&chosen_format(&args, default), FIELDS)?;
    let targets = args.targets("jobs")?;
    let selection = Selection::read(&args, !targets.is_empty())?;
    let mut client = connect().await?;
    if args.has("batch-script") {
        return print_scripts(&args, &targets, &mut client).await;
    }

    let mut filter = Filter::read(&args, &mut client).await?;
    if targets.is_empty() && !args.has("allusers") && filter.users.is_empty() {
        let config = client.config().await?;
        filter.users.extend((!config.admin).then_some(config.user));
    }
    let wanted = Wanted {
        ids: &jobs_of(&targets),
        ended_since: selection.since.map(|time| time.0),
        with_priority: listing.shows("Priority"),
        ..filter.wanted()
    };
    let as_json = args.has("json");
    let needs_steps = !args.has("allocations") || listing.shows("DerivedExitCode") || as_json;
    let has_details =
        |row: &&JobRow| needs_steps || row.job.attempt > 1 || row.job.leases.is_empty();

    let mut objects = Sorter::default();
    let mut lines = Sorter::default();
    let mut pages = RowPages::open(&mut client, &wanted).await?;
    while let Some(rows) = pages.next().await? {
        let details = JobDetails::fetch(&mut client, rows.iter().filter(has_details)).await?;
        for row in rows {
            let key = rows::by_id(SortKey::default(), &row);
            let mut attempts = details.attempts_of(row);
            let attempts =
                attempts.split_off(if args.has("duplicates") { 0 } else { attempts.len() - 1 });
            for row in
                attempts.into_iter().filter(|row| filter.admits(row) && selection.admits(row))
            {
                let row = Rc::new(selection.truncated(row));
                if as_json {
                    objects.push(key.clone(), &json::job(&row, &details.steps_of(&row)))?;
                    continue;
                }
                for entry in entries(row, &details, &args, &targets) {
                    lines.push(key.clone(), &listing.line(&args, &listing.cells(&entry)))?;
                }
            }
        }
    }
    if as_json {
        return say_json("dbv0.0.38", "jobs", StreamedList::new(objects.sorted()));
    }
    say_sorted(listing.heading(&args), lines)
}

/// The lines for one attempt of a job.
fn entries(
    row: Rc<JobRow>,
    details: &JobDetails,
    args: &ParsedArgs,
    targets: &[Target],
) -> Vec<Entry> {
    let mut steps = if args.has("allocations") { Vec::new() } else { details.steps_of(&row) };
    steps.retain(|step| is_named(&row, Some(step.name), targets));
    let own = (args.has("allocations") || is_named(&row, None, targets)).then_some(Entry::Job(row));
    own.into_iter().chain(steps.into_iter().map(Box::new).map(Entry::Step)).collect()
}

async fn print_scripts(args: &ParsedArgs, targets: &[Target], client: &mut Client) -> Outcome {
    if targets.is_empty() {
        return Err(Quit::error("--batch-script is for particular jobs: add --jobs"));
    }
    for id in jobs_of(targets) {
        let script = scontrol::script_of(client, id).await?.unwrap_or(b"NONE\n".into());
        if !args.has("noheader") {
            say([format!("Batch Script for {id}"), "-".repeat(80)])?;
        }
        crate::report::write_out(|out| out.write_all(&script))?;
    }
    Ok(())
}

/// Reads `N` or `MIN-MAX`. With no such option, every count is in the range.
fn count_range(args: &ParsedArgs, option: &str) -> Outcome<RangeInclusive<u64>> {
    let range = args.read(option, |name, text| {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        least
            .parse()
            .ok()
            .zip(most.parse().ok())
            .map(|(least, most)| least..=most)
            .ok_or_else(|| bad(name, text, "N or MIN-MAX"))
    })?;
    Ok(range.unwrap_or(0..=u64::MAX))
}

impl<'a> Selection<'a> {
    fn read(args: &'a ParsedArgs, names_jobs: bool) -> Outcome<Self> {
        let now = time::now();
        let states = read_states(args, "state")?;
        let default_start =
            (!names_jobs).then_some(if states.is_empty() { "midnight" } else { "now" });
        let since =
            args.last("starttime").or(default_start).map(|text| time::past("starttime", text, now));
        // An end of "now" sets no bound, since the controller's clock may be ahead of ours.
        let until = args
            .last("endtime")
            .filter(|&text| text != "now")
            .map(|text| time::past("endtime", text, now));
        let limit = |option| {
            Ok::<_, Quit>(
                args.last(option).map(values::limit).transpose()?.flatten().map(|limit| limit.0),
            )
        };
        let limit_ms = match limit("timelimit-min")? {
            Some(least) => least..=limit("timelimit-max")?.unwrap_or(least),
            None => 0..=i64::MAX,
        };
        Ok(Self {
            args,
            since: since.transpose()?,
            until: until.transpose()?,
            states,
            nodes: count_range(args, "nnodes")?,
            cpus: count_range(args, "ncpus")?,
            limit_ms,
        })
    }

    /// Whether some of the time from `start` to `end`, which may not have come yet, is in the period.
    fn overlaps(&self, start: i64, end: Option<i64>) -> bool {
        end.is_none_or(|end| Some(Time(end)) >= self.since)
            && self.until.is_none_or(|until| start <= until.0)
    }

    /// Whether the job was in the state at some time in the period. With no `--starttime`, only now counts.
    fn was_in(&self, state: &str, row: &JobRow) -> bool {
        let job = &row.job;
        match state {
            _ if !self.args.has("starttime") => state == row.recorded_state(),
            "PENDING" => self.overlaps(job.submitted_ms, job.started_ms.or(job.finished_ms)),
            "RUNNING" => job.started_ms.is_some_and(|start| self.overlaps(start, job.finished_ms)),
            _ => {
                state == row.recorded_state()
                    && job.finished_ms.is_none_or(|end| self.overlaps(end, Some(end)))
            }
        }
    }

    fn admits(&self, row: &JobRow) -> bool {
        let features: Vec<_> = row.asked().constraint.split(['&', '|']).collect();
        let group = [
            row.of_user("", |user| user.group.clone()),
            row.of_user("", |user| user.gid.to_string()),
        ];
        self.overlaps(row.job.submitted_ms, row.job.finished_ms)
            && (self.states.is_empty() || self.states.iter().any(|state| self.was_in(state, row)))
            && self.nodes.contains(&row.nodes())
            && self.cpus.contains(&row.cpus())
            && self.limit_ms.contains(&row.job.time_limit_ms.unwrap_or(i64::MAX))
            && self.args.admits("reason", [row.reason()])
            && self.args.admits("gid", group.iter().map(String::as_str))
            && self.args.list("constraints").iter().all(|feature| features.contains(feature))
    }

    /// With `--truncate`, cuts the job's run to the period.
    fn truncated(&self, mut row: JobRow) -> JobRow {
        if let Some(start) = row.job.started_ms.filter(|_| self.args.has("truncate")) {
            let until = self.until.map(|until| until.0).filter(|&until| until < row.now);
            let start =
                start.max(self.since.map_or(start, |since| since.0)).min(until.unwrap_or(i64::MAX));
            row.job.started_ms = Some(start);
            row.job.finished_ms = row.job.finished_ms.into_iter().chain(until).min();
        }
        row
    }
}
