//! The pod lists of Alibaba's cluster-trace-gpu-v2023.

use super::layout::ColumnLayout;
use super::row::CsvRow;
use super::{ParsedRow, Recognised, TraceFormat, TraceJob, blank_request, cell};
use crate::model::{Cores, Gpus, Invalid, Label, Request, invalid, quoted};

pub(super) const FORMAT: TraceFormat = TraceFormat { name: "Alibaba pod list", recognise, parse };

const COLUMNS: &[&str] = &[
    "name",
    "cpu_milli",
    "memory_mib",
    "num_gpu",
    "gpu_milli",
    "gpu_spec",
    "qos",
    "pod_phase",
    "creation_time",
    "deletion_time",
    "scheduled_time",
];

fn recognise(cells: &[String], _first: bool) -> Recognised {
    let timed = |layout: ColumnLayout| match COLUMNS[8..].iter().find(|name| !layout.has(name)) {
        Some(name) => Err(invalid!(
            "this Alibaba list has no times (no column '{name}'), so it cannot be replayed: use a \
             pod list that has them, such as openb_pod_list_default.csv"
        )),
        None => Ok(layout),
    };
    if cells.iter().any(|cell| cell == "sn") && cells.iter().any(|cell| cell == "cpu_milli") {
        return Some(Err(invalid!(
            "this is a list of nodes: give it to --config, and a pod list to --trace"
        )));
    }
    let known = cells.iter().any(|cell| cell == "cpu_milli");
    known.then(|| ColumnLayout::from_header(cells, COLUMNS, &[]).and_then(timed))
}

fn parse(row: &CsvRow) -> Result<ParsedRow, Invalid> {
    let Some(scheduled) = row.number("scheduled_time", cell::time)? else {
        return Ok(ParsedRow::Skipped("never scheduled"));
    };
    let gpus = match row.number("num_gpu", cell::count)?.unwrap_or(0) {
        1 => row.number("gpu_milli", cell::count)?.map_or(Gpus::ONE, |share| Gpus(share.into())),
        count => Gpus::whole(count.into()),
    };
    let request = Request {
        cores: Some(Cores(row.required("cpu_milli", cell::count)?.into())),
        memory: Some(row.required("memory_mib", str::parse)?),
        gpus,
        constraint: row.text("gpu_spec", str::parse)?.unwrap_or_default(),
        ..blank_request()
    };
    let deleted = row.required("deletion_time", cell::time)?;
    let job = TraceJob {
        id: row.text("name", str::parse)?.unwrap_or_default(),
        submit: row.required("creation_time", cell::time)?,
        runtime: cell::lifetime(scheduled, deleted).map_err(|why| row.error(why))?,
        started: Some(scheduled),
        qos: row.text("qos", class)?,
        ..TraceJob::default()
    };
    Ok(ParsedRow::Job { job, request, assumed: Vec::new() })
}

fn class(text: &str) -> Result<Label, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "ls" | "guaranteed" => Ok(Label::literal("gold")),
        "burstable" => Ok(Label::literal("silver")),
        "be" => Ok(Label::literal("bronze")),
        _ => Err(invalid!("{} is not a class: use LS, Guaranteed, Burstable or BE", quoted(text))),
    }
}
