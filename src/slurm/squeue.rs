//! `squeue`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::format::{Field, Format, NO_LETTER, field, sort};
use super::getopt::{OptionTable, only_options};
use super::rows::{self, JobRow};
use super::values::{duration, limit_text, memory, moment};
use super::{Outcome, Quit, connect, say, variable};
use crate::model::{Gpus, Millis};
use crate::rpc::proto::{JobState, ListJobsRequest};

const OPTIONS: OptionTable = OptionTable {
    used: &["A,account= a,all r,array M,clusters|cluster= o,format= O,Format= j,jobs= l,long me \
        n,name= w,nodelist= h,noheader only-job-state p,partition= q,qos= S,sort= start t,states= u,user|users="],
    harmless: "v,verbose hide local noconvert array-unique",
    refused: "i,iterate= json? yaml? L,licenses= P,priority R,reservation= s,steps?",
};
const SHORT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R";
/// How long a job that has ended is still listed, if its state is asked for.
pub const MIN_JOB_AGE: Millis = Millis::minutes(5);

pub fn or_null(text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).unwrap_or("(null)").into()
}

const FIELDS: &[Field<JobRow>] = &[
    field('i', "JobArrayID", "JOBID", JobRow::id_text),
    field('A', "JobID", "JOBID", |row| row.number.to_string()),
    field('F', "ArrayJobID", "ARRAY_JOB_ID", |row| row.id.id.to_string()),
    field('K', "ArrayTaskID", "ARRAY_TASK_ID", |row| row.task_text().unwrap_or("N/A".into())),
    field('P', "Partition", "PARTITION", |row| row.job.partition.clone()),
    field('j', "Name", "NAME", |row| row.job.name.clone()),
    field('u', "UserName", "USER", |row| row.job.user.clone()),
    field('U', "UserID", "UID", |row| {
        rows::user(&row.job.user).map_or("N/A".into(), |user| user.uid.to_string())
    }),
    field('a', "Account", "ACCOUNT", |row| or_null(row.job.account.as_deref())),
    field('q', "QOS", "QOS", |row| row.job.qos.clone()),
    field('k', "Comment", "COMMENT", |row| {
        or_null(row.job.slurm.as_ref().map(|slurm| &*slurm.comment))
    }),
    field('o', "Command", "COMMAND", |row| {
        or_null(row.job.slurm.as_ref().map(|slurm| &*slurm.command))
    }),
    field('Z', "WorkDir", "WORK_DIR", |row| {
        or_null(row.job.files.as_ref().map(|files| &*files.directory))
    }),
    field('t', "StateCompact", "ST", |row| row.short_state().into()),
    field('T', "State", "STATE", |row| row.state().into()),
    field('r', "Reason", "REASON", |row| row.reason().into()),
    field('R', "ReasonList", "NODELIST(REASON)", |row| match row.job.state() {
        JobState::Running | JobState::Completed | JobState::Cancelled => row.node_list(),
        _ => format!("({})", row.reason()),
    }),
    field('N', "NodeList", "NODELIST", JobRow::node_list),
    field('B', "BatchHost", "EXEC_HOST", |row| {
        row.job.leases.first().map_or("n/a".into(), |lease| lease.node.clone())
    }),
    field('E', "Dependency", "DEPENDENCY", |row| {
        or_null(row.job.dependency.as_deref().filter(|_| row.job.started_ms.is_none()))
    }),
    field('f', "Feature", "FEATURES", |row| or_null(Some(&row.asked().constraint))),
    field('M', "TimeUsed", "TIME", |row| duration(row.elapsed(), false)),
    field('l', "TimeLimit", "TIME_LIMIT", |row| limit_text(row.limit(), false)),
    field('L', "TimeLeft", "TIME_LEFT", |row| {
        limit_text(row.limit().map(|limit| limit - row.elapsed().0), false)
    }),
    field('V', "SubmitTime", "SUBMIT_TIME", |row| moment(Some(row.job.submitted_ms), "N/A")),
    field('S', "StartTime", "START_TIME", |row| {
        moment(
            row.job.started_ms.or(row.job.expected_start_ms).or(row.job.reserved_start_ms),
            "N/A",
        )
    }),
    field('e', "EndTime", "END_TIME", |row| moment(row.end(), "N/A")),
    field('D', "NumNodes", "NODES", |row| row.nodes().to_string()),
    field('C', "NumCPUs", "CPUS", |row| row.cpus().to_string()),
    field('c', "MinCpus", "MIN_CPUS", |row| (row.asked_cpus() / row.nodes().max(1)).to_string()),
    field('m', "MinMemory", "MIN_MEMORY", |row| {
        memory(
            row.job
                .slurm
                .as_ref()
                .and_then(|slurm| slurm.memory_per_cpu_mib)
                .unwrap_or(row.memory()),
        )
    }),
    field(NO_LETTER, "tres-alloc", "TRES_ALLOC", |row| row.tres(!row.job.leases.is_empty())),
    field('b', "tres-per-node", "TRES_PER_NODE", |row| {
        match (row.asked().gpu_thousandths, row.asked().gpu_type) {
            (0, _) => "N/A".into(),
            (gpus, kind) => format!(
                "gres:gpu:{}{}",
                kind.map(|kind| kind + ":").unwrap_or_default(),
                Gpus(gpus)
            ),
        }
    }),
];

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    rows::warn_of_unknown_users(&args);
    let default: String = if args.has("long") {
        LONG.into()
    } else if args.has("start") {
        START.into()
    } else {
        variable("SQUEUE_FORMAT").unwrap_or(SHORT.into())
    };
    let format = Format::of(&args, &default, FIELDS)?;
    let ids = rows::ids_of(&args)?;
    let mut states = rows::read_states(&args, "states")?;
    let live =
        if args.has("start") { &["PENDING"][..] } else { &["PENDING", "RUNNING", "COMPLETING"] };
    if !args.has("states") {
        states.extend(live);
    }

    let mut client = connect().await?;
    let me = if args.has("me") { client.config().await?.user } else { String::new() };
    let past = states.iter().any(|state| !live.contains(state));
    let since = past.then(|| jiff::Timestamp::now().as_millisecond() - MIN_JOB_AGE.0);
    let mut rows = rows::fetch(&mut client, &ids, since).await?;
    if rows.is_empty() && ids.len() == 1 {
        return Err(Quit::error("Invalid job id specified"));
    }
    rows.retain(|row| states.contains(&row.state()) && row.is_chosen(&args, &me));
    if args.has("start") {
        let waiting = client
            .some_jobs(ListJobsRequest { with_starts: true, ..Default::default() })
            .await?
            .jobs;
        let starts: BTreeMap<_, _> =
            waiting.into_iter().filter_map(|job| Some((job.id, job.expected_start_ms?))).collect();
        for row in &mut rows {
            row.job.expected_start_ms = starts.get(&row.job.id).copied();
        }
    }
    if args.has("array") {
        rows = rows.into_iter().flat_map(JobRow::unfolded).collect();
    }
    sort(&mut rows, args.last("sort").unwrap_or("P,t"), FIELDS)?;
    say(format.heading(&args).into_iter().chain(rows.iter().map(|row| format.line(Some(row)))))
}

/// Whether `words` are options that it accepts.
#[cfg(test)]
pub fn accepts(words: Vec<OsString>) -> bool {
    let read = |args| {
        Format::of(&args, SHORT, FIELDS)?.heading(&args);
        rows::read_states(&args, "states")?;
        sort(&mut [], args.last("sort").unwrap_or_default(), FIELDS)?;
        rows::ids_of(&args)
    };
    only_options(words, OPTIONS).and_then(read).is_ok()
}
