//! The Standard Workload Format of the Parallel Workloads Archive.

use super::builder::TraceBuilder;
use super::input::{Line, TraceInput, lines};
use super::{ParsedRow, TraceJob, blank_request, cell};
use crate::model::{Cores, Invalid, Request, invalid};

const FIELDS: usize = 18;

pub(super) fn recognise(preview: &str) -> bool {
    let mut rows =
        lines(preview).map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(';'));
    let all_numbers =
        |line: &str| line.split_whitespace().all(|field| field.parse::<f64>().is_ok());
    rows.next().is_some_and(|line| line.split_whitespace().count() == FIELDS && all_numbers(line))
}

pub(super) fn read(input: TraceInput, builder: &mut TraceBuilder) -> Result<(), Invalid> {
    builder.trace.format = "SWF";
    let name = input.name.clone();
    let mut processors = None;
    let mut nodes = None;
    for line in input.into_lines() {
        let Line { number, text: line } = line?;
        match line.trim().strip_prefix(';') {
            Some(comment) => {
                processors = processors.or(header_count(comment, "MaxProcs"));
                nodes = nodes.or(header_count(comment, "MaxNodes"));
            }
            None if line.trim().is_empty() => {}
            None => {
                let placed = |why| invalid!("{name}:{number}: {why}");
                builder.add(parse(&line).map_err(placed), placed)?;
            }
        }
    }
    builder.trace.processors = processors.or(nodes);
    Ok(())
}

fn header_count(comment: &str, label: &str) -> Option<Cores> {
    let (_, value) =
        comment.split_once(':').filter(|(name, _)| name.trim().eq_ignore_ascii_case(label))?;
    value.split_whitespace().next()?.parse().ok().filter(|&count| count > Cores::ZERO)
}

/// Reads the field that SWF numbers `number`, counting from 1. A negative value means unknown, and
/// gives `None`.
fn field<T>(
    fields: &[&str],
    number: usize,
    parse: impl FnOnce(&str) -> Result<T, Invalid>,
) -> Result<Option<T>, Invalid> {
    let text =
        Some(fields[number - 1]).filter(|text| !text.parse::<f64>().is_ok_and(|value| value < 0.0));
    text.map(parse).transpose().map_err(|why| invalid!("field {number}: {why}"))
}

fn parse(line: &str) -> Result<ParsedRow, Invalid> {
    let fields: Vec<_> = line.split_whitespace().collect();
    if fields.len() != FIELDS {
        return Err(invalid!(
            "it has {} fields and SWF has {FIELDS}: correct or remove the line",
            fields.len()
        ));
    }
    let size = |number| {
        field(&fields, number, str::parse).map(|size| size.filter(|&size| size > Cores::ZERO))
    };
    let Some(submit) = field(&fields, 2, cell::time)? else {
        return Ok(ParsedRow::Skipped("no submit time"));
    };
    let Some(runtime) = field(&fields, 4, cell::duration)? else {
        return Ok(ParsedRow::Skipped("no runtime"));
    };
    let Some(cores) = size(8)?.or(size(5)?) else { return Ok(ParsedRow::Skipped("no processors")) };
    let job = TraceJob {
        id: field(&fields, 1, str::parse)?.unwrap_or_default(),
        submit,
        runtime,
        limit: field(&fields, 9, cell::limit)?.flatten(),
        started: field(&fields, 3, cell::duration)?.map(|wait| submit + wait),
        user: field(&fields, 12, str::parse)?,
        ..TraceJob::default()
    };
    let request = Request { cores: Some(cores), ..blank_request() };
    Ok(ParsedRow::Job { job, request, assumed: Vec::new() })
}
