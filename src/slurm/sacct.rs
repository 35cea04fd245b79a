//! `sacct`.

use std::ffi::OsString;

use super::getopt::{OptionTable, ParsedArgs, only_options};
use super::rows::{self, JobRow};
use super::values::{duration, limit_text, memory, moment, past};
use super::{CLUSTER, Outcome, Quit, connect, say, variable};
use crate::model::{Millis, Time, printable, quoted, suggestion};
use crate::rpc::proto::JobState;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        "A,account|accounts= X,allocations L,allclusters a,allusers b,brief M,clusters|cluster= \
        delimiter= E,endtime= o,format|fields= e,helpformat j,jobs= name= N,nodelist= n,noheader \
        p,parsable P,parsable2 r,partition= q,qos= S,starttime= s,state= u,user|uid=",
    ],
    harmless: "v,verbose local noconvert D,duplicates units=",
    refused: "l,long T,truncate json yaml g,gid|group= W,wckeys= i,nnodes= I,ncpus= B,batch-script env-vars",
};

/// Its name, its width, which is to the left if negative, and its value for a job.
type SacctField = (&'static str, i32, fn(&JobRow) -> String);

fn cpu_time(row: &JobRow) -> Millis {
    Millis(row.job.used.map_or(0, |used| used.cpu_ms))
}

const FIELDS: &[SacctField] = &[
    ("JobID", -12, JobRow::id_text),
    ("JobIDRaw", -12, |row| row.number.to_string()),
    ("JobName", 10, |row| row.job.name.clone()),
    ("User", 9, |row| row.job.user.clone()),
    ("Account", 10, |row| row.job.account.clone().unwrap_or_default()),
    ("Partition", 10, |row| row.job.partition.clone()),
    ("QOS", 10, |row| row.job.qos.clone()),
    ("Cluster", 10, |_| CLUSTER.into()),
    ("Comment", 14, |row| row.job.slurm.clone().unwrap_or_default().comment),
    ("WorkDir", 20, |row| row.job.files.clone().unwrap_or_default().directory),
    ("State", 10, |row| row.job.state_name().into()),
    ("Reason", 22, |row| row.reason().into()),
    ("ExitCode", 8, JobRow::exit_code),
    ("Submit", 19, |row| moment(Some(row.job.submitted_ms), "Unknown")),
    ("Eligible", 19, |row| moment(row.job.eligible_ms, "Unknown")),
    ("Start", 19, |row| {
        moment(row.job.started_ms, if row.job.has_ended() { "None" } else { "Unknown" })
    }),
    ("End", 19, |row| moment(row.job.finished_ms, "Unknown")),
    ("Elapsed", 10, |row| duration(row.elapsed(), true)),
    ("ElapsedRaw", 10, |row| (row.elapsed().0 / 1000).to_string()),
    ("Timelimit", 10, |row| limit_text(row.job.time_limit_ms, true)),
    ("TimelimitRaw", 12, |row| {
        row.job
            .time_limit_ms
            .map_or("UNLIMITED".into(), |limit| (limit as u64).div_ceil(60_000).to_string())
    }),
    ("AllocCPUS", 10, |row| row.cpus().to_string()),
    ("NCPUS", 10, |row| row.cpus().to_string()),
    ("ReqCPUS", 8, |row| row.asked_cpus().to_string()),
    ("NNodes", 8, |row| row.nodes().to_string()),
    ("NTasks", 8, |_| String::new()),
    ("AllocNodes", 10, |row| row.job.leases.len().to_string()),
    ("NodeList", 15, |row| {
        Some(row.node_list()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into())
    }),
    ("ReqMem", 10, |row| memory(row.memory() * row.nodes())),
    ("ReqTRES", 10, |row| row.tres(false)),
    ("AllocTRES", 10, |row| row.tres(true)),
    ("CPUTime", 10, |row| {
        duration(Millis(row.elapsed().0.saturating_mul(row.held_cpus() as i64)), true)
    }),
    ("CPUTimeRAW", 10, |row| (row.elapsed().0 / 1000 * row.held_cpus() as i64).to_string()),
    ("TotalCPU", 10, |row| match cpu_time(row).0 {
        millis @ ..3_600_000 => {
            format!("{:02}:{:06.3}", millis / 60_000, (millis % 60_000) as f64 / 1000.0)
        }
        millis => duration(Millis(millis), true),
    }),
    ("MaxRSS", 10, |_| String::new()),
];

/// The value on the row of a job's script, which is the only step that is recorded.
fn of_script(field: &SacctField, row: &JobRow) -> String {
    match field.0 {
        "JobID" | "JobIDRaw" => field.2(row) + ".batch",
        "JobName" => "batch".into(),
        "NNodes" | "AllocNodes" | "NTasks" => "1".into(),
        "AllocCPUS" | "NCPUS" => (row.cpus() / row.nodes().max(1)).to_string(),
        "NodeList" => row.job.leases.first().map(|lease| lease.node.clone()).unwrap_or_default(),
        // The script's own end, whatever caused it.
        "State" if row.job.signal.is_some() => "CANCELLED".into(),
        "State" if row.job.exit_code == Some(0) => "COMPLETED".into(),
        "State" if row.job.exit_code.is_some() && row.state() != "OUT_OF_MEMORY" => "FAILED".into(),
        "MaxRSS" => {
            row.job.used.map(|used| format!("{}K", used.peak_memory_mib << 10)).unwrap_or_default()
        }
        "AllocTRES" => field.2(row).split_once(',').unwrap_or_default().1.into(),
        "User" | "Partition" | "QOS" | "Timelimit" | "TimelimitRaw" | "ReqMem" | "ReqTRES"
        | "Comment" | "Reason" => String::new(),
        _ => field.2(row),
    }
}

fn columns(args: &ParsedArgs) -> Outcome<Vec<SacctField>> {
    let default = if args.has("brief") {
        "JobID,State,ExitCode"
    } else {
        "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
    };
    let default = variable("SACCT_FORMAT").unwrap_or(default.into());
    let column = |item: &str| {
        let (name, width) = item.split_once('%').unwrap_or((item, ""));
        let starts = |field: &&SacctField| field.0.to_lowercase().starts_with(&name.to_lowercase());
        let field = FIELDS
            .iter()
            .filter(starts)
            .filter(|_| !name.eq_ignore_ascii_case("all"))
            .min_by_key(|field| field.0.len() != name.len())
            .ok_or_else(|| {
                let remedy = suggestion(name, FIELDS.iter().map(|field| field.0));
                Quit::error(format!("Invalid field requested: {}; {remedy}", quoted(name)))
            })?;
        Ok((
            field.0,
            width
                .parse()
                .ok()
                .filter(|&width| width != 0)
                .map_or(field.1, |width: i32| width.clamp(-4096, 4096)),
            field.2,
        ))
    };
    let list = if args.has("format") { args.list("format") } else { default.split(',').collect() };
    list.into_iter().map(column).collect()
}

/// A value that is too wide ends in `+`.
fn padded(value: &str, width: i32) -> String {
    let (room, value) = (width.unsigned_abs() as usize, printable(value));
    match value.chars().count() > room {
        true => format!("{value:.0$}+ ", room - 1),
        false if width < 0 => format!("{value:room$} "),
        false => format!("{value:>room$} "),
    }
}

/// The titles and the rows, in columns or between bars as the options say.
pub fn listing(
    args: &ParsedArgs,
    columns: &[(&str, i32)],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Outcome {
    let (bar, parsable) =
        (args.last("delimiter").unwrap_or("|"), args.has("parsable") || args.has("parsable2"));
    let line = |cells: Vec<String>| match parsable {
        true => {
            cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join(bar)
                + if args.has("parsable2") { "" } else { bar }
        }
        false => cells.iter().zip(columns).map(|(cell, column)| padded(cell, column.1)).collect(),
    };
    let titles = columns.iter().map(|column| column.0.into()).collect();
    let rule = (!parsable).then(|| {
        columns.iter().map(|column| "-".repeat(column.1.unsigned_abs() as usize)).collect()
    });
    let heading = [titles].into_iter().chain(rule).filter(|_| !args.has("noheader"));
    say(heading.chain(rows).map(line))
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    if args.has("helpformat") {
        return say(FIELDS.iter().map(|field| field.0.into()));
    }
    let (columns, ids, states) =
        (columns(&args)?, rows::ids_of(&args)?, rows::read_states(&args, "state")?);
    let now = Time::from(jiff::Timestamp::now());
    let default = if !ids.is_empty() {
        None
    } else if states.is_empty() {
        Some("midnight")
    } else {
        Some("now")
    };
    let since =
        args.last("starttime").or(default).map(|text| past("starttime", text, now)).transpose()?;
    // The controller's clock may be ahead of ours.
    let until = args
        .last("endtime")
        .filter(|&text| text != "now")
        .map(|text| past("endtime", text, now))
        .transpose()?;

    let mut client = connect().await?;
    let config = client.config().await?;
    let anyone = config.admin || !ids.is_empty() || args.has("allusers") || args.has("user");
    let mut rows = rows::fetch(&mut client, &ids, since.map(|time| time.0)).await?;
    rows.retain(|row| {
        (anyone || row.job.user == config.user)
            && row.is_chosen(&args, &config.user)
            && (states.is_empty() || states.contains(&row.job.state_name()))
            && row.job.finished_ms.is_none_or(|end| Some(Time(end)) >= since)
            && until.is_none_or(|until| row.job.submitted_ms <= until.0)
    });
    let lines = rows.iter().flat_map(|row| {
        let has_script = !args.has("allocations")
            && row.job.state() != JobState::Pending
            && row.job.started_ms.is_some()
            && row.job.files.is_some();
        let script =
            has_script.then(|| columns.iter().map(|field| of_script(field, row)).collect());
        [columns.iter().map(|field| field.2(row)).collect()].into_iter().chain(script)
    });
    listing(&args, &columns.iter().map(|field| (field.0, field.1)).collect::<Vec<_>>(), lines)
}
