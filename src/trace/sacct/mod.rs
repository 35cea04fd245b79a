//! Slurm's accounting records, as `sacct -P` prints them.
//!
//! sacct escapes nothing, so a field may hold the delimiter or a newline. `header` finds the delimiter,
//! `fields` divides a row's text among the columns, and `records` finds where each row ends.

mod fields;
mod header;
mod records;

use super::cell::{self, is_one_of};
use super::row::CsvRow;
use super::{ParsedRow, TraceJob, blank_request};
use crate::model::{
    Cores, Gpus, Invalid, Label, Memory, Millis, Request, invalid, quoted, scale_decimal,
};
pub(super) use header::Header;
pub(super) use records::read;

pub(super) const COMMAND: &str = "TZ=UTC sacct -a -X -P -S now-30days -o \
    JobID,User,Account,Partition,QOS,Submit,Eligible,Start,Elapsed,Timelimit,ReqTRES,AllocTRES";

/// The columns that a replay reads.
const COLUMNS: &[&str] = &[
    "jobid",
    "jobidraw",
    "user",
    "account",
    "qos",
    "partition",
    "submit",
    "eligible",
    "start",
    "end",
    "elapsed",
    "elapsedraw",
    "timelimit",
    "timelimitraw",
    "ncpus",
    "alloccpus",
    "reqcpus",
    "nnodes",
    "allocnodes",
    "reqmem",
    "reqtres",
    "alloctres",
    "allocgres",
    "reqgres",
];

/// A list of Slurm's trackable resources (TRES). The amounts are for the whole job.
#[derive(Default, Clone)]
struct Tres {
    cores: Option<u32>,
    memory: Option<Memory>,
    nodes: Option<u32>,
    gpus: Option<u32>,
    typed_gpus: Vec<(Label, u32)>,
    has_others: bool,
}

fn tres(text: &str) -> Result<Tres, Invalid> {
    let mut tres = Tres::default();
    for item in text.split(',').map(str::trim) {
        let (name, amount) = item
            .split_once('=')
            .ok_or_else(|| invalid!("{} is not a resource: use NAME=AMOUNT", quoted(item)))?;
        match &*name.to_lowercase() {
            "cpu" => tres.cores = Some(count(amount)?),
            "mem" => tres.memory = Some(amount.parse()?),
            "node" => tres.nodes = Some(count(amount)?),
            "gres/gpu" => tres.gpus = Some(count(amount)?),
            "billing" | "energy" | "gres/gpumem" | "gres/gpuutil" => {}
            other => match other.strip_prefix("gres/gpu:") {
                // The agent, too, spells a MIG profile such as `1g.10gb+me` with an underscore.
                Some(kind) => {
                    tres.typed_gpus.push((kind.replace('+', "_").parse()?, count(amount)?));
                }
                None => tres.has_others = true,
            },
        }
    }
    Ok(tres)
}

/// sacct writes 2048 as `2K`.
fn count(text: &str) -> Result<u32, Invalid> {
    let scaled =
        text.strip_suffix('K').and_then(|number| scale_decimal(number, 1024.0, u32::MAX.into()));
    scaled.map_or_else(|| cell::count(text), |count| Ok(count.round() as u32))
}

/// The outer `None` stands for a limit that the dump does not give, and the inner for no limit.
fn limit(text: &str) -> Result<Option<Option<Millis>>, Invalid> {
    if is_one_of(&["partition_limit", "invalid"], text) {
        Ok(None)
    } else {
        Millis::parse_limit(text, Millis::minutes(1)).map(Some)
    }
}

/// Reads `ReqMem` as the job's total. The size is for each core if it ends in `c`, for each node if
/// it ends in `n`, and otherwise for the job.
fn memory(text: &str, cores: u32, nodes: u32) -> Result<Memory, Invalid> {
    let (size, times) = match (text.strip_suffix('c'), text.strip_suffix('n')) {
        (Some(size), _) => (size, cores),
        (_, Some(size)) => (size, nodes),
        _ => (text, 1),
    };
    Ok(size.trim_end_matches('?').parse::<Memory>()? * times)
}

/// The first of `columns` that has a value.
fn any<T>(
    row: &CsvRow,
    columns: &[&str],
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<Option<T>, Invalid> {
    columns.iter().find_map(|column| row.number(column, &parse).transpose()).transpose()
}

fn parse(row: &CsvRow) -> Result<ParsedRow, Invalid> {
    let id =
        row.text("jobid", str::parse)?.or(row.text("jobidraw", str::parse)?).unwrap_or_default();
    let mut job = TraceJob { id, ..TraceJob::default() };
    let mut assumed = Vec::new();
    if job.id.contains('.') {
        return Ok(ParsedRow::Skipped("a step of a job"));
    }
    // Slurm gives a job that it refused, or that was cancelled while it waited, a start and nothing else.
    let held = row.text("alloctres", tres)?;
    let ran = !job.id.contains('[')
        && (held.is_some() || !row.has("alloctres") || lasted(row)? > Some(Millis::ZERO));
    let Some(start) = row.number("start", cell::time_if_any)?.flatten().filter(|_| ran) else {
        return Ok(ParsedRow::Skipped("never started"));
    };
    let end = row.number("end", cell::time_if_any)?;
    if end == Some(None) {
        assumed.push("an end at the time of the dump, since it was still running");
    }
    job.runtime = match (lasted(row)?, end.flatten()) {
        (Some(elapsed), _) => elapsed,
        (None, Some(end)) => cell::lifetime(start, end).map_err(|why| row.error(why))?,
        (None, None) => {
            return Ok(ParsedRow::Skipped("still running, and the dump has no Elapsed"));
        }
    };
    job.submit = row.required("submit", cell::time)?;
    job.started = Some(start);
    job.eligible = row
        .number("eligible", cell::time_if_any)?
        .flatten()
        .filter(|&eligible| eligible > job.submit);
    match any(row, &["timelimit", "timelimitraw"], limit)? {
        Some(None) => assumed.push("no time limit, in place of its partition's"),
        given => job.limit = given.flatten().flatten(),
    }
    job.user = row.text("user", str::parse)?;
    job.account = row.text("account", str::parse)?;
    job.qos = row.text("qos", str::parse)?;
    let request = request(row, held.unwrap_or_default(), &mut assumed)?;
    Ok(ParsedRow::Job { job, request, assumed })
}

fn lasted(row: &CsvRow) -> Result<Option<Millis>, Invalid> {
    any(row, &["elapsed", "elapsedraw"], cell::duration)
}

/// Builds a request from the amounts that the job held, spread evenly over its nodes, and the type
/// of GPU that it asked for.
fn request(row: &CsvRow, held: Tres, assumed: &mut Vec<&'static str>) -> Result<Request, Invalid> {
    // Before 20.11 GPUs had columns of their own, for each node.
    let gres = |text: &str| {
        let gpus = text.split(',').filter_map(|item| item.strip_prefix("gpu:")?.rsplit(':').next());
        gpus.map(count).try_fold(0u32, |sum, each| Ok(sum.saturating_add(each?)))
    };
    let gres = row.text("allocgres", gres)?.or(row.text("reqgres", gres)?).unwrap_or(0);
    let asked = row.text("reqtres", tres)?;
    let typed = asked.as_ref().unwrap_or(&held).typed_gpus.clone();
    if asked.is_none() && typed.len() == 1 {
        assumed.push("a need for the GPU type that it got, since the dump has no ReqTRES");
    }
    let asked = asked.unwrap_or_default();
    let nodes = held
        .nodes
        .or(any(row, &["nnodes", "allocnodes"], count)?)
        .or(asked.nodes)
        .unwrap_or(1)
        .max(1);
    let cores = held.cores.or(any(row, &["ncpus", "alloccpus", "reqcpus"], count)?).or(asked.cores);
    let cores = cores.ok_or_else(|| row.error("it has no number of CPUs: give it one"))?;
    let memory = match held.memory.or(asked.memory) {
        Some(total) => total,
        None => row.number("reqmem", |text| memory(text, cores, nodes))?.unwrap_or_default(),
    };
    let gpus_in = |tres: &Tres| {
        tres.gpus
            .unwrap_or(tres.typed_gpus.iter().fold(0, |sum, (_, count)| count.saturating_add(sum)))
    };
    let gpus = Some(gpus_in(&held)).filter(|&gpus| gpus > 0).unwrap_or(gpus_in(&asked));
    let gpus = if gpus > 0 { gpus } else { gres.saturating_mul(nodes) };
    if gpus % nodes != 0 {
        assumed.push("as many GPUs on every node as on its fullest");
    }
    if memory == Memory::ZERO {
        assumed.push("no memory, since none is recorded");
    }
    if held.has_others || asked.has_others {
        assumed.push("no need of its licences or other resources");
    }
    let request = Request {
        nodes,
        cores: Some(Cores(Cores::whole(cores.into()).0.div_ceil(nodes.into()))),
        memory: Some(Memory(memory.0.div_ceil(nodes.into()))),
        gpus: Gpus::whole(gpus.div_ceil(nodes).into()),
        gpu_type: <[_; 1]>::try_from(typed).ok().map(|[(kind, _)]| kind),
        partitions: row.text("partition", cell::names)?.unwrap_or_default(),
        ..blank_request()
    };
    Ok(request)
}
