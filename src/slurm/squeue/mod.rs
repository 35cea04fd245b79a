//! `squeue`.

mod job_fields;
mod json;
mod step_fields;

use std::ffi::OsString;

use super::filter::{Filter, read_states};
use super::format::{Format, Order, iterate, sort};
use super::getopt::{OptionTable, ParsedArgs, refuse, with_variables};
use super::ids::{Target, jobs_of, read_targets};
use super::job_row::{JobRow, STATES};
use super::rows::{self, MIN_JOB_AGE, RowPages, Wanted};
use super::steps::{JobDetails, running_steps};
use super::{Outcome, Quit, connect, say_json, say_sorted, time, values};
use crate::report::{SortKey, Sorter, StreamedList};
use crate::rpc::Client;
use crate::rpc::proto::JobState;
use job_fields::JOB_FIELDS;
pub use json::gres_detail;
use step_fields::STEP_FIELDS;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        "A,account= a,all r,array|array-unique M,clusters|cluster= federation o,format= O,Format= hide i,iterate= \
        j,jobs= json|yaml local l,long me n,name= noconvert w,nodelist= h,noheader only-job-state p,partition= \
        P,priority q,qos= R,reservation= sibling S,sort= start t,states= s,steps? u,user|users=",
    ],
    harmless: "v,verbose",
    refused: &[refuse("L,licenses=", "licences are devices here, which `-o %b` shows")],
    variables: "SLURM_CLUSTERS:clusters SQUEUE_ACCOUNT:account SQUEUE_ALL:all SQUEUE_ARRAY:array \
        SQUEUE_ARRAY_UNIQUE:array SQUEUE_FEDERATION:federation SQUEUE_FORMAT:format SQUEUE_FORMAT2:Format \
        SQUEUE_LICENSES:licenses SQUEUE_LOCAL:local SQUEUE_NAMES:name SQUEUE_PARTITION:partition \
        SQUEUE_PRIORITY:priority SQUEUE_QOS:qos SQUEUE_SIBLING:sibling SQUEUE_SORT:sort SQUEUE_STATES:states \
        SQUEUE_USERS:user",
};
const SHORT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEPS: &str = "%.15i %.8j %.9P %.8u %.9M %N";
const LIVE_STATES: [&str; 4] = ["PENDING", "RUNNING", "SUSPENDED", "COMPLETING"];

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, targets) = read_line(words)?;
    values::choose_units(&args)?;
    let mut client = connect().await?;
    let filter = Filter::read(&args, &mut client).await?;
    iterate(&args, async || {
        if args.has("steps") {
            print_steps(&args, &targets, &filter, &mut client).await
        } else {
            print_jobs(&args, &targets, &filter, &mut client).await
        }
    })
    .await
}

/// As in Slurm, the list of `--steps` may also be a word of its own.
fn read_line(words: Vec<OsString>) -> Outcome<(ParsedArgs, Vec<Target>)> {
    let (args, rest) = with_variables(words, OPTIONS)?;
    if let Some(word) = rest.first().filter(|_| !args.has("steps")) {
        return Err(Quit::error(format!("Unrecognized option: {}", crate::model::quoted(word))));
    }
    let targets = read_targets(
        args.all("jobs").chain(args.all("steps")).chain(rest.iter().map(String::as_str)),
    )?;
    Ok((args, targets))
}

fn job_format(args: &ParsedArgs) -> Outcome<Format<JobRow>> {
    let default = if args.has("long") {
        LONG
    } else if args.has("start") {
        START
    } else {
        SHORT
    };
    Format::of(args, default, JOB_FIELDS)
}

fn states_to_show(args: &ParsedArgs) -> Outcome<Vec<&'static str>> {
    if args.has("states") {
        read_states(args, "states")
    } else if args.has("json") {
        Ok(STATES.map(|(long, _)| long).into())
    } else if args.has("start") {
        Ok(vec!["PENDING"])
    } else {
        Ok(LIVE_STATES.into())
    }
}

async fn print_jobs(
    args: &ParsedArgs,
    targets: &[Target],
    filter: &Filter<'_>,
    client: &mut Client,
) -> Outcome {
    let format = job_format(args)?;
    let default_order = if args.has("start") { "S" } else { "P,t,-p" };
    let order = Order::read(args.last("sort").unwrap_or(default_order), JOB_FIELDS)?;
    let states = states_to_show(args)?;
    let has_ended_states = states.iter().any(|state| !LIVE_STATES.contains(state));
    let as_json = args.has("json");
    let ids = jobs_of(targets);
    let wanted = Wanted {
        ids: &ids,
        ended_since: has_ended_states.then(|| (time::now() - MIN_JOB_AGE).0),
        with_priority: ids.len() != 1
            || as_json
            || format.shows("Priority")
            || format.shows("PriorityLong"),
        with_starts: args.has("start") || format.shows("StartTime"),
        ..filter.wanted()
    };

    let mut objects = Sorter::default();
    let mut lines = Sorter::default();
    let mut add_line =
        |row: &JobRow| Ok(lines.push(rows::by_id(order.key(row), row), &format.line(Some(row)))?);
    let by_partition = args.has("priority");
    let mut add_lines = |row: &JobRow| {
        if by_partition { for_each_partition(row, &mut add_line) } else { add_line(row) }
    };
    let mut has_found_any = false;
    let mut pages = RowPages::open(client, &wanted).await?;
    while let Some(mut rows) = pages.next().await? {
        has_found_any |= !rows.is_empty();
        rows.retain(|row| states.contains(&row.state()) && filter.admits(row));
        if format.shows("DerivedEC") || as_json {
            let details = JobDetails::fetch(client, &rows).await?;
            for row in &mut rows {
                row.derived_exit = details.derived_exit(row);
            }
        }
        for row in rows {
            if as_json {
                objects.push(rows::by_id(SortKey::default(), &row), &json::job(&row))?;
            } else if row.tasks.is_some() && args.has("array") {
                row.for_each_task(&mut add_lines)?;
            } else {
                add_lines(&row)?;
            }
        }
    }
    if !has_found_any && ids.len() == 1 {
        return Err(Quit::error("Invalid job id specified"));
    }
    if as_json {
        return say_json("v0.0.38", "jobs", StreamedList::new(objects.sorted()));
    }
    say_sorted(format.heading(args), lines)
}

/// A job that waits is shown once for each partition that it may run in.
fn for_each_partition(row: &JobRow, mut visit: impl FnMut(&JobRow) -> Outcome) -> Outcome {
    if row.job.state() != JobState::Pending {
        return visit(row);
    }
    let mut in_one = row.clone();
    for name in row.job.partition.split(',') {
        in_one.job.partition = name.into();
        visit(&in_one)?;
    }
    Ok(())
}

async fn print_steps(
    args: &ParsedArgs,
    targets: &[Target],
    filter: &Filter<'_>,
    client: &mut Client,
) -> Outcome {
    let format = Format::of(args, STEPS, STEP_FIELDS)?;
    let mut rows =
        rows::running(client, &Wanted { ids: &jobs_of(targets), ..filter.wanted() }).await?;
    rows.retain(|row| filter.admits(row));
    let mut steps = running_steps(client, rows, targets).await?;
    sort(&mut steps, args.last("sort").unwrap_or("P,i"), STEP_FIELDS)?;
    format.print(args, &steps)
}

/// Whether `words` are options that it accepts.
#[cfg(test)]
pub fn accepts(words: Vec<OsString>) -> bool {
    let read = |(args, _)| {
        job_format(&args)?.line(Some(&JobRow::empty()));
        read_states(&args, "states")?;
        sort(&mut [], args.last("sort").unwrap_or_default(), JOB_FIELDS)
    };
    read_line(words).and_then(read).is_ok()
}
