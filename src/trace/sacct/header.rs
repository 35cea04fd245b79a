//! Finding sacct's header, and from it the delimiter, which may be any string.

use super::{COLUMNS, COMMAND};
use crate::model::{Invalid, invalid};
use crate::trace::MAX_TITLE_LINES;
use crate::trace::input::{TraceInput, lines};
use crate::trace::layout::ColumnLayout;
use crate::trace::row::unquote;

const MAX_DELIMITER_BYTES: usize = 32;
const USUAL_DELIMITERS: [&str; 4] = ["|", ",", ";", "\t"];
/// One of each group.
const NEEDED: [&[&str]; 4] = [
    &["Submit"],
    &["Start"],
    &["Elapsed", "ElapsedRaw", "End"],
    &["AllocTRES", "ReqTRES", "NCPUS", "AllocCPUS", "ReqCPUS"],
];
/// Nearly every dump has these, so no warning says that they are ignored.
const NOT_MISSED: [&str; 3] = ["jobname", "state", "exitcode"];

pub struct Header {
    /// Its line, from 1.
    pub(super) line: u64,
    pub(super) delimiter: String,
    /// In lower case, with no spaces or underscores.
    pub(super) names: Vec<String>,
    /// As with `sacct -p`.
    pub(super) ends_in_delimiter: bool,
    /// It calls the id just what sacct does, and not `Job ID` or `job_id`.
    is_spelled_as_printed: bool,
}

impl Header {
    /// Absent if the file is not sacct's.
    pub fn find(input: &TraceInput) -> Result<Option<Self>, Invalid> {
        let lines: Vec<_> = lines(&input.preview).take(MAX_TITLE_LINES + 1).collect();
        for (at, line) in lines.iter().enumerate().take(MAX_TITLE_LINES) {
            let next = lines.get(at + 1).copied().unwrap_or_default();
            // Without -P, sacct underlines its header, and cuts its values short.
            if next.starts_with("---") {
                continue;
            }
            let delimiters = possible_delimiters(line).filter(|delimiter| {
                USUAL_DELIMITERS.contains(delimiter) || next.is_empty() || next.contains(delimiter)
            });
            let headers = delimiters.map(|delimiter| Self::split(at as u64 + 1, line, delimiter));
            let best = headers.filter(Self::is_sacct).max_by_key(|header| {
                let known = header.names.iter().filter(|name| COLUMNS.contains(&name.as_str()));
                (known.count(), header.delimiter.len())
            });
            let Some(header) = best else { continue };
            return match header.first_missing() {
                None => Ok(Some(header)),
                Some(names) => Err(invalid!(
                    "{}:{}: this sacct output has no column {}: save it again with `{COMMAND}`",
                    input.name,
                    header.line,
                    names.join(" or ")
                )),
            };
        }
        Ok(None)
    }

    fn split(line: u64, text: &str, delimiter: &str) -> Self {
        let cells: Vec<_> = text.trim_start_matches('#').split(delimiter).map(unquote).collect();
        let is_id = |cell: &&str| ["jobid", "jobidraw"].contains(&&*cell.to_lowercase());
        let mut names: Vec<_> = cells.iter().map(|cell| name_of(cell)).collect();
        Self {
            line,
            delimiter: delimiter.into(),
            ends_in_delimiter: names.pop_if(|last| last.is_empty()).is_some(),
            is_spelled_as_printed: cells.iter().any(is_id),
            names,
        }
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn first_missing(&self) -> Option<&'static [&'static str]> {
        NEEDED.into_iter().find(|names| !names.iter().any(|name| self.has(name)))
    }

    /// A header that lacks a column is taken for sacct's only if it could hardly be anything else.
    fn is_sacct(&self) -> bool {
        let has_any = |names: &[&str]| names.iter().any(|name| self.has(name));
        let is_typical = self.is_spelled_as_printed
            && USUAL_DELIMITERS.contains(&self.delimiter.as_str())
            && has_any(&["start", "elapsed", "state", "jobname", "alloctres", "submit"]);
        has_any(&["jobid", "jobidraw"])
            && !has_any(&["runtime", "core"])
            && (is_typical || self.first_missing().is_none())
    }

    pub(super) fn is_repeated_by(&self, line: &str) -> bool {
        let mut cells = line.split(&self.delimiter);
        self.names.iter().all(|name| cells.next().is_some_and(|cell| name_of(cell) == *name))
    }

    pub(super) fn layout(&self) -> Result<ColumnLayout, Invalid> {
        let mut layout = ColumnLayout::from_header(&self.names, COLUMNS, &[])?;
        layout.ignored.retain(|name| !NOT_MISSED.contains(&name.as_str()));
        Ok(layout)
    }
}

fn name_of(cell: &str) -> String {
    unquote(cell).to_lowercase().replace([' ', '_'], "")
}

/// The usual ones, and whatever follows `Submit` or `Start`. Every dump has both, and only one can be last.
fn possible_delimiters(line: &str) -> impl Iterator<Item = &str> {
    let lower = line.to_ascii_lowercase();
    let ends = ["submit", "start"].map(|name| Some(lower.find(name)? + name.len()));
    let following = ends.into_iter().flatten().flat_map(move |end| {
        (1..=MAX_DELIMITER_BYTES).filter_map(move |length| line.get(end..end + length))
    });
    // Quotes, and spaces after a comma or a semicolon, are a spreadsheet's way of writing cells.
    let is_own =
        |delimiter: &&str| !delimiter.contains('"') && ![",", ";"].contains(&delimiter.trim());
    following.filter(is_own).chain(USUAL_DELIMITERS)
}
