//! Virtual machines: Azure's `vmtable.csv` of 2017 and 2019, and Bede's five-column digest of it.

use super::layout::ColumnLayout;
use super::row::CsvRow;
use super::{ParsedRow, Recognised, TraceFormat, TraceJob, blank_request, cell};
use crate::model::{Cores, Invalid, Memory, Request};

pub(super) const BEDE: TraceFormat =
    TraceFormat { name: "Bede's five columns", recognise: recognise_bede, parse };
pub(super) const VMTABLE: TraceFormat =
    TraceFormat { name: "Azure vmtable", recognise: recognise_vmtable, parse };

const BEDE_COLUMNS: &[&str] = &["job_id", "start", "end", "core", "memory"];
const VMTABLE_COLUMNS: &[&str] = &[
    "job_id",
    "subscription",
    "deployment",
    "start",
    "end",
    "max_cpu",
    "avg_cpu",
    "p95_cpu",
    "category",
    "core",
    "memory",
];

fn recognise_bede(cells: &[String], first: bool) -> Recognised {
    // Under a header that we do not know, five numbers could be anything.
    if first && cells.len() == BEDE_COLUMNS.len() && cells.iter().all(|cell| cell::is_number(cell))
    {
        return Some(Ok(ColumnLayout::positional(BEDE_COLUMNS)));
    }
    let layout =
        ColumnLayout::from_header(cells, BEDE_COLUMNS, &[("cores", "core"), ("id", "job_id")])
            .ok()?;
    let native = cells.iter().any(|cell| cell == "runtime");
    (!native && BEDE_COLUMNS[1..].iter().all(|name| layout.has(name))).then_some(Ok(layout))
}

fn recognise_vmtable(cells: &[String], _first: bool) -> Recognised {
    let [vm, _, _, created, deleted, _, _, _, category, cores, memory] = cells else { return None };
    let numbers =
        [created, deleted, cores, memory].map(|cell| cell::is_number(cell.trim_start_matches('>')));
    let named = !vm.is_empty() && !category.is_empty() && !cell::is_number(category);
    (named && numbers == [true; 4]).then(|| Ok(ColumnLayout::positional(VMTABLE_COLUMNS)))
}

/// 2019's open-ended buckets are read as Microsoft's own notebooks read them.
fn parse(row: &CsvRow) -> Result<ParsedRow, Invalid> {
    let cores: Cores =
        row.required("core", |text| if text == ">24" { "30" } else { text }.parse())?;
    let gib = |text: &str| Memory::parse_in(if text == ">64" { "70" } else { text }, Memory::GIB);
    let request = Request {
        cores: Some(cores),
        memory: Some(row.required("memory", gib)?),
        ..blank_request()
    };
    let submit = row.required("start", cell::time)?;
    let runtime =
        cell::lifetime(submit, row.required("end", cell::time)?).map_err(|why| row.error(why))?;
    let open_ended = |column| {
        Ok::<_, Invalid>(row.text(column, |text| Ok(text.starts_with('>')))? == Some(true))
    };
    let mut assumed = Vec::new();
    if open_ended("core")? || open_ended("memory")? {
        assumed.push("30 cores for >24, and 70 GB for >64");
    }
    let id = row.text("job_id", str::parse)?.unwrap_or_default();
    let job = TraceJob { id, submit, runtime, ..TraceJob::default() };
    Ok(ParsedRow::Job { job, request, assumed })
}
