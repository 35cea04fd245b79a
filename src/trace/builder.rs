//! Gathering the rows that a format reads into a trace.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::row::CsvRow;
use super::{BadRows, ParsedRow, Trace, count};
use crate::model::{Invalid, Name, Request, Time, invalid};

const MAX_FAULTS: usize = 5;
const MAX_JOBS: usize = 20_000_000;
/// A spreadsheet keeps a date as a count of days. These are the years 2000 to 2049.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 36_526.0..54_789.0;
/// The same years, written as `20250301`.
const COMPACT_DATES: std::ops::Range<f64> = 20_000_101.0..20_500_101.0;

/// Gathers jobs, sharing one copy of each distinct request.
pub struct TraceBuilder {
    pub trace: Trace,
    bad: BadRows,
    /// The id and start of each run, in a format whose dumps may overlap.
    runs: Option<FxHashSet<(Name, Option<Time>)>>,
    requests: FxHashSet<Arc<Request>>,
    /// The last row, if it reads as a total. It is a job after all if another row follows.
    total: Option<HeldRow>,
}

struct HeldRow {
    parsed: Result<ParsedRow, Invalid>,
    /// How its errors begin.
    place: String,
}

impl TraceBuilder {
    pub fn new(bad: BadRows) -> Self {
        Self {
            trace: Trace::default(),
            bad,
            runs: None,
            requests: FxHashSet::default(),
            total: None,
        }
    }

    /// From now on, a row that repeats an earlier one is skipped.
    pub fn expect_repeats(&mut self) {
        self.runs = Some(FxHashSet::default());
    }

    pub fn add_row(
        &mut self,
        row: &CsvRow,
        parsed: Result<ParsedRow, Invalid>,
    ) -> Result<(), Invalid> {
        if let Some(HeldRow { parsed, place }) = self.total.take() {
            self.add(parsed, |why| invalid!("{place}{why}"))?;
        }
        if row.is_total() {
            self.total = Some(HeldRow { parsed, place: row.error("").0 });
            return Ok(());
        }
        self.add(parsed, |why| row.error(why))
    }

    /// `name` is the file's.
    pub fn finish(mut self, name: &str) -> Result<Trace, Invalid> {
        if self.total.is_some() {
            self.skip("a total");
        }
        let mut trace = self.trace;
        if trace.jobs.is_empty() {
            let skipped =
                trace.skipped.iter().map(|(why, count)| format!("; {count} skipped: {why}"));
            let faults = trace.faults.iter().take(1).map(|fault| format!(" (first, {fault})"));
            let skipped: String = skipped.chain(faults).collect();
            let remedy = if skipped.is_empty() {
                "add a row for each job"
            } else {
                "mend those rows, or use another file"
            };
            return Err(invalid!("{name} has no jobs to replay{skipped}: {remedy}"));
        }
        if trace.jobs.iter().all(|job| SPREADSHEET_DAYS.contains(&job.submit.seconds())) {
            trace.warnings.push(
                "the submit times look like a spreadsheet's dates, which count days, but are read \
                 as seconds: if they are dates, format the cells as yyyy-mm-dd hh:mm:ss and save the file again"
                    .into(),
            );
        }
        if trace.jobs.iter().all(|job| COMPACT_DATES.contains(&job.submit.seconds())) {
            trace.warnings.push(
                "the submit times look like dates with no dashes, but are read as seconds: if they \
                 are dates, write them as 2025-03-01"
                    .into(),
            );
        }
        Ok(trace)
    }

    fn skip(&mut self, reason: &str) {
        count(&mut self.trace.skipped, reason);
    }

    /// Adds a row's job, or deals with a bad row as `self.bad` says. An error in `parsed` already
    /// names its line, and `place` adds the line to any other.
    pub fn add(
        &mut self,
        parsed: Result<ParsedRow, Invalid>,
        place: impl Fn(Invalid) -> Invalid,
    ) -> Result<(), Invalid> {
        if self.trace.jobs.len() == MAX_JOBS {
            return Err(place(invalid!("a trace has at most {MAX_JOBS} jobs: split it")));
        }
        match parsed.and_then(|parsed| self.keep(parsed).map_err(place)) {
            Ok(()) => {}
            Err(why) if self.bad == BadRows::Refuse => {
                return Err(invalid!("{why}; or leave such rows out with --skip-bad-rows"));
            }
            Err(Invalid(why)) => {
                self.skip("malformed or ambiguous");
                if self.trace.faults.len() < MAX_FAULTS {
                    self.trace.faults.push(why);
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, parsed: ParsedRow) -> Result<(), Invalid> {
        let (mut job, request, assumed) = match parsed {
            ParsedRow::Job { job, request, assumed } => (job, request, assumed),
            ParsedRow::Skipped(reason) => {
                self.skip(reason);
                return Ok(());
            }
        };
        if let Some(runs) = &mut self.runs
            && !job.id.is_empty()
            && !runs.insert((job.id.clone(), job.started))
        {
            self.skip("a repeat of an earlier row");
            return Ok(());
        }
        job.request = match self.requests.get(&request) {
            Some(shared) => shared.clone(),
            None => {
                request.validate()?;
                let shared = Arc::new(request);
                self.requests.insert(shared.clone());
                shared
            }
        };
        if job.id.is_empty() {
            job.id = (self.trace.jobs.len() + 1).to_string().as_str().into();
        }
        // Local times run backwards when the clocks change.
        if job.started.is_some_and(|started| started < job.submit) {
            job.started = Some(job.submit);
            count(
                &mut self.trace.assumed,
                "no recorded wait, since it started before it was submitted",
            );
        }
        for what in assumed {
            count(&mut self.trace.assumed, what);
        }
        self.trace.jobs.push(job);
        Ok(())
    }
}
