//! Our own CSV. `docs/replay.md` lists its columns.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::rows::{ColumnLayout, CsvRow};
use super::{DefaultedAmounts, ParsedRow, Recognised, TraceFormat, TraceJob, blank_request, cell};
use crate::model::{
    Invalid, JobOptions, Label, Request, Speeds, invalid, parse_device, parse_flag,
    parse_gpu_request, quoted,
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
];

static COLUMNS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let options = JobOptions::COLUMNS.iter().map(|column| column.heading);
    OWN_COLUMNS.iter().copied().chain(options).collect()
});

fn recognise(cells: &[String], _first: bool) -> Recognised {
    let known = cells.iter().filter(|cell| COLUMNS.contains(&cell.as_str())).count();
    let complete = |layout: ColumnLayout| match ["submit", "runtime"]
        .into_iter()
        .find(|name| !layout.has(name))
    {
        Some(name) => Err(invalid!(
            "the header has no column '{name}': a trace needs submit and runtime, in seconds"
        )),
        None => Ok(layout),
    };
    let aliases = [
        ("cpus", "cores"),
        ("min_cpus", "min_cores"),
        ("mem", "memory"),
        ("id", "job_id"),
        ("timelimit", "time_limit"),
    ];
    (known >= 2).then(|| ColumnLayout::from_header(cells, &COLUMNS, &aliases).and_then(complete))
}

fn parse(row: &CsvRow) -> Result<ParsedRow, Invalid> {
    let (gpu_type, gpus) = row.number("gpus", parse_gpu_request)?.unwrap_or_default();
    let blank = blank_request();
    let speeds: Speeds = row.text("speed", str::parse)?.unwrap_or_default();
    let request = Request {
        nodes: row.number("nodes", cell::count)?.unwrap_or(blank.nodes),
        cores: row.number("cores", str::parse)?.or(blank.cores),
        min_cores: row.number("min_cores", str::parse)?,
        memory: row.number("memory", str::parse)?.or(blank.memory),
        gpus,
        gpu_type,
        mix_gpus: row.text("mix_gpus", parse_flag)?.unwrap_or(speeds.is_empty()),
        speeds,
        devices: row.text("devices", devices)?.unwrap_or_default(),
        constraint: row.text("constraint", str::parse)?.unwrap_or_default(),
        prefer: row.text("prefer", str::parse)?.unwrap_or_default(),
        pool_memory: row.text("pool_mem", parse_flag)?.unwrap_or(blank.pool_memory),
        partitions: row.text("partition", cell::names)?.unwrap_or_default(),
        ..blank
    };
    let job = TraceJob {
        id: row.text("job_id", str::parse)?.unwrap_or_default(),
        submit: row.required("submit", cell::time)?,
        runtime: row.required("runtime", cell::duration)?,
        true_speeds: row.text("true_speed", str::parse)?.map(Arc::new),
        limit: row.number("time_limit", cell::limit)?.flatten(),
        eligible: row.number("eligible", cell::time)?,
        deadline: row.number("deadline", cell::time)?,
        user: row.text("user", str::parse)?,
        account: row.text("account", str::parse)?,
        qos: row.text("qos", str::parse)?,
        options: options(row)?,
        slowdown: row.number("slowdown", str::parse)?.map(Arc::new),
        started: row.number("start", cell::time)?,
        finished: row.number("finish", cell::time)?,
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
