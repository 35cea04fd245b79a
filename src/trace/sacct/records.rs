//! Gathering sacct's lines into rows. A row takes as few lines as give it a reading, and is refused if
//! other lines would give it another.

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
                    "a field{} holds the delimiter or a newline, so the column {column} could be {} or {}",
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
            let may_be_text =
                self.fields.starts_with_text() && (2..self.fields.width()).contains(&pieces.len());
            let is_blank = !may_be_text && pieces.iter().all(|piece| piece.trim().is_empty());
            let is_comment = pieces.len() == 1 && text.starts_with('#');
            if is_blank || is_comment || self.header.is_repeated_by(&text) {
                self.ahead.pop_front();
                continue;
            }
            if let Some(reading) = self.take_lines(Strictness::Usual)? {
                return Ok(Some((number, reading)));
            }
            // It is more of the text that the last row ended with.
            if self.fields.ends_with_text()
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

    /// Takes the lines of the next row, if they have a reading.
    fn take_lines(&mut self, strictness: Strictness) -> Result<Option<Reading>, Invalid> {
        let Some((count, reading)) = self.find_end(strictness)? else { return Ok(None) };
        // If the later lines are a row by themselves, the earlier may be a damaged one, or part of the last.
        for skipped in 1..count {
            let later = self.ahead.range(skipped..count).map(|line| &line.text).join("\n");
            let Some(alone) = self.fields.read(&self.pieces(&later), strictness) else { continue };
            let conflict = self.fields.conflict(&reading, &alone);
            let before = self.pieces(&self.ahead[skipped - 1].text);
            let is_damaged = self.fields.is_whole_but_for_its_id(&before)
                || (conflict.is_some()
                    && self.fields.starts_a_row(&self.pieces(&self.ahead[0].text)));
            if is_damaged {
                return Ok(None);
            } else if conflict.is_some() {
                self.ahead.drain(..count);
                return Ok(conflict);
            }
        }
        self.ahead.drain(..count);
        Ok(Some(reading))
    }

    /// How many lines the next row has, and their reading. A row's first lines may pass for a whole one, as
    /// when a job's name has the delimiter and then a newline. So the lines that follow are tried too, for as
    /// long as they are too narrow to be a row themselves.
    fn find_end(&mut self, strictness: Strictness) -> Result<Option<(usize, Reading)>, Invalid> {
        let width = self.fields.width();
        let mut lines = String::new();
        let mut is_wide_enough = false;
        let mut too_wide = usize::MAX;
        let mut found: Option<(usize, Reading)> = None;
        for count in 1..=MAX_LINES {
            let Some(line) = self.peek(count - 1)?.map(|line| line.text.clone()) else { break };
            if (is_wide_enough && self.is_next_row(&line)) || lines.len() > MAX_ROW_KIB << 10 {
                break;
            }
            lines += if count > 1 { "\n" } else { "" };
            lines += &line;
            let pieces = self.pieces(&lines);
            if pieces.len() >= too_wide {
                break;
            }
            is_wide_enough = pieces.len() >= width;
            let Some(reading) = self.fields.read(&pieces, strictness) else { continue };
            too_wide = too_wide.min(pieces.len() + width - 1);
            match &found {
                // Nothing shows where the next row starts, so these lines may be part of either.
                Some((first_count, first)) if !self.fields.has_id_before_texts() => {
                    if let Some(conflict) = self.fields.conflict(first, &reading) {
                        return Ok(Some((*first_count, conflict)));
                    }
                }
                _ if matches!(reading, Reading::Ambiguous { .. }) => {
                    return Ok(Some((count, reading)));
                }
                _ => found = Some((count, reading)),
            }
        }
        Ok(found)
    }

    fn is_next_row(&self, line: &str) -> bool {
        let pieces = self.pieces(line);
        self.fields.starts_with_id(&pieces) || self.fields.is_whole_but_for_its_id(&pieces)
    }

    fn peek(&mut self, at: usize) -> Result<Option<&Line>, Invalid> {
        while self.ahead.len() <= at
            && let Some(line) = self.lines.next()
        {
            self.ahead.push_back(line?);
        }
        Ok(self.ahead.get(at))
    }

    /// The text, cut at each delimiter. A dump that has been through a spreadsheet has its delimiter, and quotes, which are
    /// believed if they leave a piece for each column, unless the row makes sense only without them.
    fn pieces(&self, text: &str) -> Vec<String> {
        let Header { delimiter, ends_in_delimiter, .. } = self.header;
        let text = text.strip_suffix(delimiter).filter(|_| *ends_in_delimiter).unwrap_or(text);
        let pieces: Vec<_> = text.split(delimiter).map(String::from).collect();
        if pieces.len() > self.fields.width()
            && text.contains('"')
            && let &[delimiter @ (b',' | b';' | b'\t')] = delimiter.as_bytes()
            && let Ok(Ok(record)) = rows::reader(delimiter, text.as_bytes()).records().exactly_one()
            && record.len() == self.fields.width()
        {
            let unquoted: Vec<_> = record.iter().map(String::from).collect();
            let has_reading = |pieces| self.fields.read(pieces, Strictness::Lenient).is_some();
            if has_reading(&unquoted) || !has_reading(&pieces) {
                return unquoted;
            }
        }
        pieces
    }
}
