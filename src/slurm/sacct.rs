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

/// One of the fields that `--format` can name.
#[derive(Clone, Copy)]
struct SacctField {
    name: &'static str,
    /// A negative width aligns the value to the left.
    width: i32,
    value: fn(&JobRow) -> String,
}

const fn field(name: &'static str, width: i32, value: fn(&JobRow) -> String) -> SacctField {
    SacctField { name, width, value }
}

fn cpu_time(row: &JobRow) -> Millis {
    Millis(row.job.used.map_or(0, |used| used.cpu_ms))
}

const FIELDS: &[SacctField] = &[
    field("JobID", -12, JobRow::id_text),
    field("JobIDRaw", -12, |row| row.number.to_string()),
    field("JobName", 10, |row| row.job.name.clone()),
    field("User", 9, |row| row.job.user.clone()),
    field("Account", 10, |row| row.job.account.clone().unwrap_or_default()),
    field("Partition", 10, |row| row.job.partition.clone()),
    field("QOS", 10, |row| row.job.qos.clone()),
    field("Cluster", 10, |_| CLUSTER.into()),
    field("Comment", 14, |row| row.job.slurm.clone().unwrap_or_default().comment),
    field("WorkDir", 20, |row| row.job.files.clone().unwrap_or_default().directory),
    field("State", 10, |row| row.job.state_name().into()),
    field("Reason", 22, |row| row.reason().into()),
    field("ExitCode", 8, JobRow::exit_code),
    field("Submit", 19, |row| moment(Some(row.job.submitted_ms), "Unknown")),
    field("Eligible", 19, |row| moment(row.job.eligible_ms, "Unknown")),
    field("Start", 19, |row| {
        moment(row.job.started_ms, if row.job.has_ended() { "None" } else { "Unknown" })
    }),
    field("End", 19, |row| moment(row.job.finished_ms, "Unknown")),
    field("Elapsed", 10, |row| duration(row.elapsed(), true)),
    field("ElapsedRaw", 10, |row| (row.elapsed().0 / 1000).to_string()),
    field("Timelimit", 10, |row| limit_text(row.job.time_limit_ms, true)),
    field("TimelimitRaw", 12, |row| {
        row.job
            .time_limit_ms
            .map_or("UNLIMITED".into(), |limit| (limit as u64).div_ceil(60_000).to_string())
    }),
    field("AllocCPUS", 10, |row| row.cpus().to_string()),
    field("NCPUS", 10, |row| row.cpus().to_string()),
    field("ReqCPUS", 8, |row| row.asked_cpus().to_string()),
    field("NNodes", 8, |row| row.nodes().to_string()),
    field("NTasks", 8, |_| String::new()),
    field("AllocNodes", 10, |row| row.job.leases.len().to_string()),
    field("NodeList", 15, |row| {
        Some(row.node_list()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into())
    }),
    field("ReqMem", 10, |row| memory(row.memory() * row.nodes())),
    field("ReqTRES", 10, |row| row.tres(false)),
    field("AllocTRES", 10, |row| row.tres(true)),
    field("CPUTime", 10, |row| {
        duration(Millis(row.elapsed().0.saturating_mul(row.held_cpus() as i64)), true)
    }),
    field("CPUTimeRAW", 10, |row| (row.elapsed().0 / 1000 * row.held_cpus() as i64).to_string()),
    field("TotalCPU", 10, |row| match cpu_time(row).0 {
        millis @ ..3_600_000 => {
            format!("{:02}:{:06.3}", millis / 60_000, (millis % 60_000) as f64 / 1000.0)
        }
        millis => duration(Millis(millis), true),
    }),
    field("MaxRSS", 10, |_| String::new()),
];

/// Returns a field's value on the `.batch` row of a job's script, which is the only step that is
/// recorded.
fn of_script(field: &SacctField, row: &JobRow) -> String {
    match field.name {
        "JobID" | "JobIDRaw" => (field.value)(row) + ".batch",
        "JobName" => "batch".into(),
        "NNodes" | "AllocNodes" | "NTasks" => "1".into(),
        "AllocCPUS" | "NCPUS" => (row.cpus() / row.nodes().max(1)).to_string(),
        "NodeList" => row.job.leases.first().map(|lease| lease.node.clone()).unwrap_or_default(),
        // The step's state tells how the script itself ended, whatever caused that.
        "State" if row.job.signal.is_some() => "CANCELLED".into(),
        "State" if row.job.exit_code == Some(0) => "COMPLETED".into(),
        "State" if row.job.exit_code.is_some() && row.state() != "OUT_OF_MEMORY" => "FAILED".into(),
        "MaxRSS" => {
            row.job.used.map(|used| format!("{}K", used.peak_memory_mib << 10)).unwrap_or_default()
        }
        "AllocTRES" => (field.value)(row).split_once(',').unwrap_or_default().1.into(),
        "User" | "Partition" | "QOS" | "Timelimit" | "TimelimitRaw" | "ReqMem" | "ReqTRES"
        | "Comment" | "Reason" => String::new(),
        _ => (field.value)(row),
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
        let starts =
            |field: &&SacctField| field.name.to_lowercase().starts_with(&name.to_lowercase());
        let field = FIELDS
            .iter()
            .filter(starts)
            .filter(|_| !name.eq_ignore_ascii_case("all"))
            .min_by_key(|field| field.name.len() != name.len())
            .ok_or_else(|| {
                let remedy = suggestion(name, FIELDS.iter().map(|field| field.name));
                Quit::error(format!("Invalid field requested: {}; {remedy}", quoted(name)))
            })?;
        let width = match width.parse::<i32>() {
            Ok(width) if width != 0 => width.clamp(-4096, 4096),
            _ => field.width,
        };
        Ok(SacctField { width, ..*field })
    };
    let list = if args.has("format") { args.list("format") } else { default.split(',').collect() };
    list.into_iter().map(column).collect()
}

/// Fits a value to its column. One that is too wide is cut, and ends in `+`.
fn padded(value: &str, width: i32) -> String {
    let room = width.unsigned_abs() as usize;
    let value = printable(value);
    if value.chars().count() > room {
        format!("{value:.0$}+ ", room - 1)
    } else if width < 0 {
        format!("{value:room$} ")
    } else {
        format!("{value:>room$} ")
    }
}

/// Prints the titles and the rows, in columns or between bars as the options say. Each of `columns`
/// is a title and a width.
pub fn listing(
    args: &ParsedArgs,
    columns: &[(&str, i32)],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Outcome {
    let bar = args.last("delimiter").unwrap_or("|");
    let parsable = args.has("parsable") || args.has("parsable2");
    let line = |cells: Vec<String>| {
        if parsable {
            let end = if args.has("parsable2") { "" } else { bar };
            cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join(bar) + end
        } else {
            cells.iter().zip(columns).map(|(cell, &(_, width))| padded(cell, width)).collect()
        }
    };
    let mut heading: Vec<Vec<String>> = Vec::new();
    if !args.has("noheader") {
        heading.push(columns.iter().map(|&(title, _)| title.into()).collect());
        if !parsable {
            let rule = columns.iter().map(|(_, width)| "-".repeat(width.unsigned_abs() as usize));
            heading.push(rule.collect());
        }
    }
    say(heading.into_iter().chain(rows).map(line))
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    if args.has("helpformat") {
        return say(FIELDS.iter().map(|field| field.name.into()));
    }
    let columns = columns(&args)?;
    let ids = rows::ids_of(&args)?;
    let states = rows::read_states(&args, "state")?;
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
    // An end of "now" sets no bound, since the controller's clock may be ahead of ours.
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
        [columns.iter().map(|field| (field.value)(row)).collect()].into_iter().chain(script)
    });
    let titles: Vec<_> = columns.iter().map(|field| (field.name, field.width)).collect();
    listing(&args, &titles, lines)
}
