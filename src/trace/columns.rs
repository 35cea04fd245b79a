//! `--columns`, by which any table of jobs is read as our own CSV is.

use std::str::FromStr;

use itertools::Itertools;

use super::input::TraceInput;
use super::layout::{ColumnLayout, normalise};
use super::{Recognised, TraceFormat, native, rows, units};
use crate::model::{Invalid, invalid, printable, quoted, suggestion};

pub(super) const FORMAT: TraceFormat = TraceFormat { name: "by --columns", ..native::FORMAT };

/// An error lists this many of a file's columns.
const MAX_LISTED: usize = 40;

/// What other tables call our columns, without any underscores. The likeliest name is first.
const SYNONYMS: [(&str, &str); 13] = [
    (
        "submit",
        "submittime submitted submittedtime submittedat submissiontime submission queued queuedat queuedtime qtime arrival arrivaltime created createdat creationtime timestamp",
    ),
    (
        "runtime",
        "runtime duration elapsed elapsedtime wallclockused walltimeused executiontime seconds secs minutes hours",
    ),
    ("start", "starttime started startedat startedtime"),
    ("finish", "end endtime ended endedat finishtime finished finishedat completiontime"),
    ("job_id", "jobid jobnumber jobnum job"),
    ("user", "username userid owner uid"),
    ("account", "project group vc"),
    (
        "time_limit",
        "timelimit wallclockreq wallclocklimit walltimereq reqtime requestedtime walltime limit",
    ),
    ("nodes", "nodesreq nnodes numnodes nodenum nodecount"),
    ("cores", "processorsreq processors procs ncpus numcpus numcpu cpunum ncores numcores cpu"),
    ("gpus", "numgpus numgpu gpunum ngpus gpusreq gpucount gpu"),
    ("memory", "memreq reqmem memory mem"),
    ("partition", "queue"),
];

/// For each of some of our columns, the file's column that has it.
#[derive(Clone)]
pub struct ColumnMap(Vec<Mapping>);

#[derive(Clone)]
struct Mapping {
    ours: &'static str,
    source: Source,
    /// Present if the user has given the column's unit.
    factor: Option<f64>,
}

#[derive(Clone)]
enum Source {
    Named(String),
    /// From 0.
    At(usize),
}

impl FromStr for ColumnMap {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut map = Vec::<Mapping>::new();
        for pair in text.split(',') {
            let not_a_pair = || {
                invalid!(
                    "{} is not OURS=THEIRS: give the file's name for a column, or its number from \
                     1, as in submit=queued,runtime=3",
                    quoted(pair)
                )
            };
            let (ours, theirs) = pair.split_once('=').ok_or_else(not_a_pair)?;
            let ours = native::column_called(&normalise(ours)).ok_or_else(|| {
                let remedy = suggestion(ours, native::COLUMNS.iter().copied());
                invalid!("a trace has no column {}: {remedy}", quoted(ours))
            })?;
            if map.iter().any(|earlier| earlier.ours == ours) {
                return Err(invalid!("{ours} is given twice: remove one"));
            }
            let (theirs, factor) = match theirs.rsplit_once(':').filter(|_| units::has_unit(ours)) {
                Some((theirs, unit)) => (theirs, Some(units::factor(ours, unit)?)),
                None => (theirs, None),
            };
            let source = match theirs.trim().parse::<usize>() {
                Ok(number) => Source::At(number.checked_sub(1).ok_or_else(not_a_pair)?),
                Err(_) if theirs.trim().is_empty() => return Err(not_a_pair()),
                Err(_) => Source::Named(normalise(theirs)),
            };
            map.push(Mapping { ours, source, factor });
        }
        Ok(Self(map))
    }
}

fn is_header(cells: &[String]) -> bool {
    !cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
}

impl ColumnMap {
    /// A column that is not in the map is still read if the header has our own name for it.
    pub(super) fn recognise(&self, cells: &[String]) -> Recognised {
        let place_of = |source: &Source| match source {
            Source::Named(name) => cells.iter().position(|cell| cell == name),
            Source::At(at) => Some(*at),
        };
        let places: Vec<_> =
            self.0.iter().map(|mapping| place_of(&mapping.source)).collect::<Option<_>>()?;
        let has_names = self.0.iter().any(|mapping| matches!(mapping.source, Source::Named(_)));
        let has_header = has_names || is_header(cells);
        let last = *places.iter().max()?;
        let is_title = cells.iter().filter(|cell| !cell.is_empty()).count() < 2
            || (has_header && !has_names && last >= cells.len());
        if is_title {
            return None;
        }
        // A row's last cell has been dropped if it is empty.
        if last > cells.len() {
            let count = cells.len();
            return Some(Err(invalid!(
                "there are {count} columns, and --columns asks for number {}: correct that",
                last + 1
            )));
        }
        Some(self.layout(cells, has_header, &places))
    }

    fn layout(
        &self,
        cells: &[String],
        has_header: bool,
        places: &[usize],
    ) -> Result<ColumnLayout, Invalid> {
        let mut layout = ColumnLayout::positional(&[]);
        if has_header {
            layout = ColumnLayout::from_header(cells, &[], &[])?;
            let unmapped = cells.iter().enumerate().filter(|(at, _)| !places.contains(at));
            layout.ignored.clear();
            for (at, cell) in unmapped.filter(|(_, cell)| !cell.is_empty()) {
                match native::column_called(cell) {
                    Some(ours) if !self.replaces(ours) => layout.assign(ours, at),
                    _ => layout.ignored.push(printable(cell).into()),
                }
            }
        }
        for (&Mapping { ours, factor, .. }, &at) in self.0.iter().zip(places) {
            let heading = cells.get(at).filter(|_| has_header && factor.is_none());
            if let Some(heading) = heading
                && let Some(unit) = units::named_by(heading, ours)
            {
                let heading = printable(heading);
                return Err(invalid!(
                    "the column {heading} seems to have a unit of its own: say which, as in {ours}={heading}:{unit}"
                ));
            }
            layout.assign(ours, at);
            layout.factors.extend(factor.map(|factor| (ours, factor)));
        }
        match native::first_missing(&layout) {
            Some(name) => {
                Err(invalid!("--columns does not say which is {name}: add {name}=COLUMN"))
            }
            None => Ok(layout),
        }
    }

    /// Whether the map says where the column is, or where its total is.
    fn replaces(&self, column: &str) -> bool {
        self.0.iter().any(|mapping| mapping.ours.trim_start_matches("total_") == column)
    }

    pub(super) fn not_found(&self, input: &TraceInput) -> Invalid {
        let top: Vec<_> =
            rows::top_of_table(input).iter().flatten().map(|it| normalise(it)).collect();
        let missing = self.0.iter().find_map(|mapping| match &mapping.source {
            Source::Named(name) if !top.contains(name) => Some(name),
            _ => None,
        });
        match missing {
            Some(name) if !top.is_empty() && is_header(&top) => {
                let listed = top.iter().take(MAX_LISTED).map(String::as_str);
                let remedy = printable(&suggestion(name, listed)).into_owned();
                invalid!("{} has no column {}: {remedy}", input.name, quoted(name))
            }
            Some(_) if !top.is_empty() => {
                invalid!("{} has no header: give --columns each one's number, from 1", input.name)
            }
            _ => invalid!(
                "{} has no table with those columns: check --columns, and that the cells are divided \
                 by commas, semicolons, tabs or bars",
                input.name
            ),
        }
    }
}

/// The remedy for a table whose columns we do not know. `top` is its header, or else its first row.
pub(super) fn suggest(top: &[String]) -> String {
    let mut numbered =
        (1..).zip(top).take(MAX_LISTED).map(|(at, cell)| format!("{at} {}", quoted(cell)));
    if !is_header(top) {
        return format!(
            "it has no header, so give their numbers with `--columns submit=NUMBER,runtime=NUMBER`, \
             and likewise any of job_id, user, cores, memory and gpus. Its first row has {}",
            numbered.join(", ")
        );
    }
    let names: Vec<_> = top.iter().map(|cell| normalise(cell)).collect();
    let has_ours = |ours: &str| names.iter().any(|name| native::column_called(name) == Some(ours));
    let like = |ours: &str, synonyms: &str| {
        let is_like = |name: &str, word: &str| {
            let words = name
                .split(|c: char| !c.is_alphanumeric())
                .filter(|it| !it.is_empty())
                .collect_vec();
            let has_unit = words.last().is_some_and(|last| units::factor(ours, last).is_ok());
            words.concat() == word || (has_unit && words[..words.len() - 1].concat() == word)
        };
        synonyms.split(' ').find_map(|word| names.iter().find(|name| is_like(name, word)))
    };
    let mut guesses = Vec::new();
    for (ours, synonyms) in SYNONYMS.into_iter().filter(|(ours, _)| !has_ours(ours)) {
        guesses.extend(like(ours, synonyms).map(|theirs| (ours, theirs.as_str())));
    }
    let has = |ours: &str| has_ours(ours) || guesses.iter().any(|(guessed, _)| *guessed == ours);
    let lacks_runtime = !(has("runtime") || (has("start") && has("finish")));
    let blanks = [("submit", !has("submit")), ("runtime", lacks_runtime)];
    let blanks = blanks.into_iter().filter(|(_, lacks)| *lacks).map(|(ours, _)| (ours, "COLUMN"));
    // Our amounts are for each node, and other tables nearly always give a job's total.
    let pair = |(ours, theirs): (&str, &str)| {
        let total = if ["cores", "gpus"].contains(&ours) && has("nodes") { "total_" } else { "" };
        let unit = units::named_by(theirs, ours).map(|unit| format!(":{unit}")).unwrap_or_default();
        format!("{total}{ours}={theirs}{unit}")
    };
    let value = blanks.chain(guesses.iter().copied()).map(pair).join(",");
    let is_plain = value.chars().all(|c| c.is_alphanumeric() || "_=,:".contains(c));
    format!(
        "say which is which, with `--columns {}`. The header has {}",
        if is_plain { value } else { format!("'{value}'") },
        numbered.join(", ")
    )
}
