//! Gathering sacct's lines into rows. A row takes as few lines as give it a reading.

use std::collections::VecDeque;

use csv::ByteRecord;
use itertools::Itertools;

use super::fields::{Fields, MAX_SURPLUS, Reading, Strictness};
use super::{COMMAND, Header, parse};
use crate::model::{Invalid, invalid, quoted};
use crate::trace::builder::TraceBuilder;
use crate::trace::input::{Line, MAX_ROW_KIB, TraceInput};
use crate::trace::row::RowFormat;
use crate::trace::rows;

/// How many lines one row may have.
const MAX_LINES: usize = 500;

struct Records<'a, I> {
    header: &'a Header,
    fields: Fields<'a>,
    lines: I,
    /// Those that have been read, and are not yet part of a row.
    ahead: VecDeque<Line>,
}

pub fn read(input: TraceInput, header: &Header, builder: &mut TraceBuilder) -> Result<(), Invalid> {
    let layout =
        header.layout().map_err(|why| invalid!("{}:{}: {why}", input.name, header.line))?;
    builder.trace.format = "sacct";
    builder.trace.ignored_columns = layout.ignored.clone();
    builder.trace.foreign_classes = true;
    builder.expect_repeats();
    let format = RowFormat::new(&input.name, layout, &header.delimiter, &input.preview);
    let is_title = |line: &Result<Line, _>| line.as_ref().is_ok_and(|it| it.number <= header.line);
    let lines = input.into_lines().skip_while(is_title);
    let mut records =
        Records { header, fields: Fields::new(header), lines, ahead: VecDeque::new() };
    let width = records.fields.width();
    let texts = records.fields.texts().join(" or ");

    while let Some((line, reading)) = records.next_row()? {
        let (cells, fault) = match reading {
            Reading::Only(cells) => {
                let fault = miscount(&cells, width);
                (cells, fault)
            }
            Reading::Ambiguous { column, one, other } => {
                let fault = format!(
                    "a field{} holds the delimiter, so the column {column} could be {} or {}",
                    if texts.is_empty() { String::new() } else { format!(", such as {texts},") },
                    quoted(&one),
                    quoted(&other)
                );
                (Vec::new(), Some(fault))
            }
        };
        let record = ByteRecord::from(cells);
        let row = format.row(line, &record);
        let parsed = match fault {
            Some(fault) => Err(row.error(format!("{fault}: save it again with `{COMMAND}`"))),
            None => parse(&row),
        };
        builder.add_row(&row, parsed)?;
    }
    Ok(())
}

/// Absent if there are as many cells as columns, beside any empty ones at the end.
fn miscount(cells: &[String], width: usize) -> Option<String> {
    let cause = match cells.get(width..) {
        None => "as if it were cut short".into(),
        Some(surplus) if surplus.iter().all(|cell| cell.trim().is_empty()) => return None,
        Some(surplus) if surplus.len() > MAX_SURPLUS => {
            format!("and its texts may hold the delimiter at most {MAX_SURPLUS} times")
        }
        Some(_) => "and no way of joining them gives a job".into(),
    };
    Some(format!("it has {} fields, not {width}, {cause}", cells.len()))
}

impl<I: Iterator<Item = Result<Line, Invalid>>> Records<'_, I> {
    /// A row, with the number of its first line. A line that has no reading comes as it is, so that its
    /// error can name the column.
    fn next_row(&mut self) -> Result<Option<(u64, Reading)>, Invalid> {
        while let Some(Line { number, text }) = self.peek(0)? {
            let (number, text) = (*number, text.clone());
            let pieces = self.pieces(&text);
            let is_blank = pieces.iter().all(|piece| piece.trim().is_empty());
            let is_comment = pieces.len() == 1 && text.starts_with('#');
            if is_blank || is_comment || self.header.is_repeated_by(&text) {
                self.ahead.pop_front();
                continue;
            }
            if let Some(reading) = self.take_lines(Strictness::Usual)? {
                return Ok(Some((number, reading)));
            }
            // It is more of the text that the last row ended with, or that the next starts with.
            if self.fields.has_text_at_an_end()
                && !self.fields.starts_a_row(&pieces)
                && !self.fields.is_whole_but_for_its_id(&pieces)
            {
                self.ahead.pop_front();
                continue;
            }
            if let Some(reading) = self.take_lines(Strictness::Lenient)? {
                return Ok(Some((number, reading)));
            }
            self.ahead.pop_front();
            return Ok(Some((number, Reading::Only(pieces))));
        }
        Ok(None)
    }

    /// Takes the fewest lines that have a reading and leave no scrap of the row behind, or none. It never
    /// runs into the next row, or a damaged row would be completed with another job's values.
    fn take_lines(&mut self, strictness: Strictness) -> Result<Option<Reading>, Invalid> {
        let mut text = String::new();
        let mut is_wide_enough = false;
        let mut found = None;
        for taken in 0..MAX_LINES {
            let Some(line) = self.peek(taken)?.map(|line| line.text.clone()) else { break };
            if taken > 0 {
                let pieces = self.pieces(&line);
                let is_next_row = (found.is_some() && pieces.len() >= self.fields.width())
                    || self.fields.starts_a_row(&pieces)
                    || (is_wide_enough && self.fields.is_whole_but_for_its_id(&pieces));
                if is_next_row || text.len() > MAX_ROW_KIB << 10 {
                    break;
                }
                text.push('\n');
            }
            text += &line;
            let pieces = self.pieces(&text);
            is_wide_enough = pieces.len() >= self.fields.width();
            if let Some(reading) = self.fields.read(&pieces, strictness)
                && found
                    .as_ref()
                    .is_none_or(|(_, shorter)| self.fields.is_one_job(shorter, &reading))
            {
                found = Some((taken, reading));
                // Further lines can only be more of a text, and may be the next row's.
                if self.fields.has_text_at_an_end() {
                    break;
                }
            }
        }
        let Some((last, reading)) = found else { return Ok(None) };
        self.ahead.drain(..=last);
        Ok(Some(reading))
    }

    fn peek(&mut self, at: usize) -> Result<Option<&Line>, Invalid> {
        while self.ahead.len() <= at
            && let Some(line) = self.lines.next()
        {
            self.ahead.push_back(line?);
        }
        Ok(self.ahead.get(at))
    }

    /// The text, cut at each delimiter. A dump that has been through a spreadsheet has quotes, which are
    /// believed if they leave a piece for each column.
    fn pieces(&self, text: &str) -> Vec<String> {
        let Header { delimiter, ends_in_delimiter, .. } = self.header;
        let text = text.strip_suffix(delimiter).filter(|_| *ends_in_delimiter).unwrap_or(text);
        let pieces: Vec<_> = text.split(delimiter).map(String::from).collect();
        if pieces.len() > self.fields.width()
            && text.contains('"')
            && let &[delimiter] = delimiter.as_bytes()
            && let Some(Ok(record)) = rows::reader(delimiter, text.as_bytes()).records().next()
            && record.len() == self.fields.width()
        {
            return record.iter().map(String::from).collect();
        }
        pieces
    }
}
