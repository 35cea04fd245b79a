//! Our own CSV. `docs/traces.md` lists its columns.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::layout::ColumnLayout;
use super::row::CsvRow;
use super::{DefaultedAmounts, ParsedRow, Recognised, TraceFormat, TraceJob, blank_request, cell};
use crate::model::{
    Cores, Gpus, Invalid, JobOptions, Label, Memory, Request, Speeds, invalid, parse_device,
    parse_flag, parse_gpu_request, quoted,
};

pub(super) const FORMAT: TraceFormat = TraceFormat { name: "native CSV", recognise, parse };

/// Those of the job's options come on top of these.
const OWN_COLUMNS: &[&str] = &[
    "submit",
    "runtime",
    "job_id",
    "time_limit",
    "cores",
    "memory",
    "gpus",
    "nodes",
    "qos",
    "deadline",
    "prefer",
    "constraint",
    "user",
    "account",
    "devices",
    "pool_mem",
    "mix_gpus",
    "eligible",
    "slowdown",
    "min_cores",
    "start",
    "finish",
    "defaults",
    "partition",
    "speed",
    "true_speed",
    "total_cores",
    "total_memory",
    "total_gpus",
];

/// Other spellings, each with the column that it stands for.
const ALIASES: [(&str, &str); 5] = [
    ("cpus", "cores"),
    ("min_cpus", "min_cores"),
    ("mem", "memory"),
    ("id", "job_id"),
    ("timelimit", "time_limit"),
];

pub(super) static COLUMNS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let options = JobOptions::COLUMNS.iter().map(|column| column.heading);
    OWN_COLUMNS.iter().copied().chain(options).collect()
});

pub(super) fn column_called(name: &str) -> Option<&'static str> {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name).map(|&(_, column)| column);
    alias.or_else(|| COLUMNS.iter().copied().find(|column| *column == name))
}

/// A start and a finish serve as well as a runtime.
pub(super) fn first_missing(layout: &ColumnLayout) -> Option<&'static str> {
    let has_both_ends = layout.has("start") && layout.has("finish");
    let is_missing = |name: &&str| !layout.has(name) && (*name != "runtime" || !has_both_ends);
    ["submit", "runtime"].into_iter().find(is_missing)
}

fn recognise(cells: &[String], _first: bool) -> Recognised {
    let known = cells.iter().filter(|cell| COLUMNS.contains(&cell.as_str())).count();
    let complete = |layout: ColumnLayout| match first_missing(&layout) {
        Some(name) => {
            Err(invalid!("the header has no column '{name}': {}", super::columns::suggest(cells)))
        }
        None => Ok(layout),
    };
    (known >= 2).then(|| ColumnLayout::from_header(cells, &COLUMNS, &ALIASES).and_then(complete))
}

/// What the job takes on each node. A total is spread evenly, and rounded up.
fn amounts(row: &CsvRow) -> Result<Request, Invalid> {
    let nodes = row.number("nodes", cell::count)?.unwrap_or(1);
    let on_each = |total: u64| total.div_ceil(nodes.max(1).into());
    let total_cores = row.number("total_cores", str::parse::<Cores>)?;
    let cores =
        row.number("cores", str::parse)?.or(total_cores.map(|total| Cores(on_each(total.0))));
    let cores = cores.unwrap_or_default();

    // Slurm marks a size as being for each node or for each core.
    let size = |text: &str, parts: u64| match (text.strip_suffix('n'), text.strip_suffix('c')) {
        (Some(size), _) => size.parse(),
        (_, Some(size)) => Ok(size.parse::<Memory>()? * (cores.as_f64().ceil() as u32)),
        _ => Ok(Memory(text.parse::<Memory>()?.0.div_ceil(parts))),
    };
    let total_memory = row.number("total_memory", |text| size(text, nodes.max(1).into()))?;
    let memory = row.number("memory", |text| size(text, 1))?.or(total_memory);

    let spread = |(gpu_type, total): (_, Gpus)| match nodes {
        0 | 1 => (gpu_type, total),
        _ => (gpu_type, Gpus::whole(on_each(total.cards()))),
    };
    let total_gpus = row.number("total_gpus", parse_gpu_request)?.map(spread);
    let (gpu_type, gpus) =
        row.number("gpus", parse_gpu_request)?.or(total_gpus).unwrap_or_default();
    Ok(Request {
        nodes,
        cores: Some(cores),
        min_cores: row.number("min_cores", str::parse)?,
        memory: Some(memory.unwrap_or_default()),
        gpus,
        gpu_type,
        ..blank_request()
    })
}

fn parse(row: &CsvRow) -> Result<ParsedRow, Invalid> {
    let start = row.number("start", cell::time_if_any)?;
    let finished = row.number("finish", cell::time_if_any)?.flatten();
    let runtime = match (start, finished) {
        (Some(None), _) => return Ok(ParsedRow::Skipped("never started")),
        _ if row.has("runtime") => row.required("runtime", cell::duration)?,
        (Some(Some(start)), Some(end)) => {
            cell::lifetime(start, end).map_err(|why| row.error(why))?
        }
        _ => return Ok(ParsedRow::Skipped("no start, or no finish")),
    };
    let amounts = amounts(row)?;
    let speeds: Speeds = row.text("speed", str::parse)?.unwrap_or_default();
    let request = Request {
        mix_gpus: row.text("mix_gpus", parse_flag)?.unwrap_or(speeds.is_empty()),
        speeds,
        devices: row.text("devices", devices)?.unwrap_or_default(),
        constraint: row.text("constraint", str::parse)?.unwrap_or_default(),
        prefer: row.text("prefer", str::parse)?.unwrap_or_default(),
        pool_memory: row.text("pool_mem", parse_flag)?.unwrap_or(amounts.pool_memory),
        partitions: row.text("partition", cell::names)?.unwrap_or_default(),
        ..amounts
    };
    let job = TraceJob {
        id: row.text("job_id", str::parse)?.unwrap_or_default(),
        submit: row.required("submit", cell::time)?,
        runtime,
        true_speeds: row.text("true_speed", str::parse)?.map(Arc::new),
        limit: row.number("time_limit", cell::limit)?.flatten(),
        eligible: row.number("eligible", cell::time_if_any)?.flatten(),
        deadline: row.number("deadline", cell::time)?,
        user: row.text("user", str::parse)?,
        account: row.text("account", str::parse)?,
        qos: row.text("qos", str::parse)?,
        options: options(row)?,
        slowdown: row.number("slowdown", str::parse)?.map(Arc::new),
        started: start.flatten(),
        finished,
        defaults: row.text("defaults", defaults)?.unwrap_or_default(),
        ..TraceJob::default()
    };
    Ok(ParsedRow::Job { job, request, assumed: Vec::new() })
}

fn options(row: &CsvRow) -> Result<JobOptions, Invalid> {
    let mut options = JobOptions::default();
    for column in JobOptions::COLUMNS {
        row.text(column.heading, |cell| (column.read)(&mut options, cell))?;
    }
    Ok(options)
}

/// Reads the `defaults` column, as in `cores+memory`.
fn defaults(text: &str) -> Result<DefaultedAmounts, Invalid> {
    text.split('+').try_fold(DefaultedAmounts::default(), |left, word| {
        match &*word.trim().to_lowercase() {
            "cores" => Ok(DefaultedAmounts { cores: true, ..left }),
            "memory" => Ok(DefaultedAmounts { memory: true, ..left }),
            _ => {
                Err(invalid!("{} has no default: use cores, memory or cores+memory", quoted(word)))
            }
        }
    })
}

/// Reads the `devices` column, as in `sdr:1+fpga:2`.
fn devices(text: &str) -> Result<BTreeMap<Label, u32>, Invalid> {
    text.split(['+', ',']).map(parse_device).collect()
}
