//! Delimited text as people save it: any delimiter, a title above the header, blank rows, padding.

use std::cmp::Reverse;

use csv::{ByteRecord, ReaderBuilder};

use super::MAX_TITLE_LINES;
use super::input::{TraceInput, read_error};
use super::layout::{ColumnLayout, normalise};
use super::row::{CsvRow, RowFormat, unquote};
use crate::config::decode;
use crate::model::{Invalid, invalid};

pub const DELIMITERS: [u8; 4] = *b",;\t|";

/// Says how a file's cells are delimited, and how many records come before its first row of data.
#[derive(Clone, Copy)]
pub struct CsvDialect {
    delimiter: u8,
    skip: usize,
}

/// One of a file's first records, as one delimiter divides it.
struct Opening {
    dialect: CsvDialect,
    line: u64,
    cells: Vec<String>,
}

impl Opening {
    fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub fn reader<R: std::io::Read>(delimiter: u8, bytes: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

/// In the file's order. Of one record's readings, that with the most cells is first.
fn openings(input: &TraceInput) -> Vec<Opening> {
    let mut openings = Vec::new();
    for delimiter in DELIMITERS {
        let records = reader(delimiter, input.preview.as_bytes()).into_byte_records();
        for (skip, record) in records.take(MAX_TITLE_LINES).map_while(Result::ok).enumerate() {
            openings.push(Opening {
                dialect: CsvDialect { delimiter, skip },
                line: record.position().map_or(0, csv::Position::line),
                cells: record.iter().map(|cell| unquote(&decode(cell)).into()).collect(),
            });
        }
    }
    openings.sort_by_key(|opening| (opening.dialect.skip, Reverse(opening.cells.len())));
    openings
}

/// Finds the first line that `known` accepts, as a header or as a row. `known` takes a line's cells
/// and whether it is the file's first line.
pub fn recognise<T>(
    input: &TraceInput,
    known: impl Fn(&[String], bool) -> Option<Result<(T, ColumnLayout), Invalid>>,
) -> Result<Option<(T, CsvDialect, ColumnLayout)>, Invalid> {
    for Opening { mut dialect, line, cells: written } in openings(input) {
        let mut cells: Vec<_> = written.iter().map(|cell| normalise(cell)).collect();
        cells.pop_if(|last| last.is_empty());
        let Some(found) = known(&cells, dialect.skip == 0) else { continue };
        let (format, mut layout) = found.map_err(|why| invalid!("{}:{line}: {why}", input.name))?;
        if layout.has_header() {
            dialect.skip += 1;
        } else {
            layout.width = written.len();
        }
        return Ok(Some((format, dialect, layout)));
    }
    Ok(None)
}

/// The cells of the header, or of the first row if there is none. A title has fewer than the row below it.
pub fn top_of_table(input: &TraceInput) -> Option<Vec<String>> {
    let openings = openings(input);
    let is_top = |top: &&Opening| {
        let is_below = |other: &&Opening| {
            other.dialect.delimiter == top.dialect.delimiter
                && other.dialect.skip > top.dialect.skip
        };
        let below = openings.iter().filter(is_below).map(Opening::filled_cells);
        let next = below.filter(|&cells| cells > 0).min_by_key(|&cells| cells == 1).unwrap_or(0);
        top.filled_cells() >= 2 && top.cells.len() >= next
    };
    openings.iter().find(is_top).map(|top| top.cells.clone())
}

/// Visits each row that is not blank, a comment or a repeat of the header.
pub fn read(
    input: TraceInput,
    start: CsvDialect,
    layout: ColumnLayout,
    mut visit: impl FnMut(&CsvRow) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let crlf = input.preview.contains("\r\n");
    let delimiter = char::from(start.delimiter).to_string();
    let format = RowFormat::new(&input.name, layout, &delimiter, &input.preview);
    let layout = &format.layout;
    let mut reader = reader(start.delimiter, input.bytes);
    let mut record = ByteRecord::new();
    let mut skip = start.skip;
    loop {
        reader.get_mut().next_row();
        let line = reader.position().line();
        match reader.read_byte_record(&mut record).map_err(csv::Error::into_kind) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(csv::ErrorKind::Io(why)) => {
                return Err(read_error(&format!("{}:{line}", input.name), &why));
            }
            Err(other) => {
                return Err(invalid!("{}:{line}: cannot read the row: {other:?}", input.name));
            }
        }
        let lines = reader.position().line() - line;
        if lines > 2
            && skip == 0
            && record.len() < layout.width
            && record.iter().any(|cell| cell.contains(&b'\n'))
        {
            return Err(invalid!(
                "{}:{line}: a quote that opens here is never closed: close it",
                input.name
            ));
        }
        // The reader has passed the row's LF, unless a CR came first or the file ends there.
        let line = reader.position().line().saturating_sub(u64::from(!crlf)).max(line);
        let used = (0..record.len())
            .rfind(|&at| !record[at].trim_ascii().is_empty())
            .map_or(0, |at| at + 1);
        let comment = used == 1 && record[0].starts_with(b"#");
        if skip > 0 || used == 0 || comment || layout.is_header(&record) {
            skip = skip.saturating_sub(1);
            continue;
        }
        visit(&format.row(line, &record))?;
    }
}
