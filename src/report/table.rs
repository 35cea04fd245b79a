//! Columns of text, aligned.

use std::fmt;

use serde::{Deserialize, Serialize};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::printable;

const GAP: usize = 2;
/// A column that can be cut keeps this much.
const NARROWEST: usize = 8;

/// One row of a [`Table`], stored as its cells with a tab after each. Cells are made printable
/// first, so users' text is safe in them and cannot hold a tab.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row(String);

/// A table of text that is displayed in aligned columns.
pub struct Table {
    columns: Columns,
    rows: Vec<Row>,
}

/// How the rows of a table are laid out. It has measured them, and does not hold them.
pub struct Columns {
    heading: Row,
    /// A column that has been dropped has none.
    widths: Vec<Option<usize>>,
    /// Whether any row has something in the column. It is empty until a row has been measured.
    has_values: Vec<bool>,
    /// Columns from this one on are aligned to the right.
    numbers_from: usize,
    paint: Option<CellStyler>,
}

/// Takes a column's heading and a cell, and returns the terminal's code for that cell's style.
pub type CellStyler = fn(&str, &str) -> Option<&'static str>;

/// One way in which a table may be narrowed when the terminal is too small for it.
#[derive(Clone, Copy)]
pub enum Shrink {
    /// The column with this heading is cut, but not below this width.
    Cut(&'static str, usize),
    Drop(&'static str),
}

fn width(cell: &str) -> usize {
    if cell.is_ascii() { cell.len() } else { cell.width() }
}

impl Row {
    pub fn new<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> Self {
        let mut text = String::with_capacity(96);
        for cell in cells {
            text.push_str(&printable(cell.as_ref()));
            text.push('\t');
        }
        Self(text)
    }

    fn cells(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\t')
    }
}

impl Table {
    pub fn new<T: AsRef<str>>(header: impl IntoIterator<Item = T>) -> Self {
        Self { columns: Columns::new(header), rows: Vec::new() }
    }

    pub fn numbers_from(mut self, column: usize) -> Self {
        self.columns.numbers_from = column;
        self
    }

    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) {
        let row = Row::new(cells);
        self.columns.measure(&row);
        self.rows.push(row);
    }

    /// Returns the cells of each row, starting with the heading.
    pub fn cells(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        [&self.columns.heading].into_iter().chain(&self.rows).map(Row::cells)
    }

    pub fn into_parts(self) -> (Columns, Vec<Row>) {
        (self.columns, self.rows)
    }
}

impl Columns {
    pub fn new<T: AsRef<str>>(header: impl IntoIterator<Item = T>) -> Self {
        let heading = Row::new(header);
        let widths = heading.cells().map(|cell| Some(width(cell))).collect();
        Self { heading, widths, has_values: Vec::new(), numbers_from: usize::MAX, paint: None }
    }

    /// The same columns, as wide as only these rows need.
    pub fn for_only(self, rows: &[Row]) -> Self {
        let mut columns = Self {
            numbers_from: self.numbers_from,
            paint: self.paint,
            ..Self::new(self.heading.cells())
        };
        rows.iter().for_each(|row| columns.measure(row));
        columns
    }

    pub fn painted(self, paint: Option<CellStyler>) -> Self {
        Self { paint, ..self }
    }

    /// Makes room for the row.
    pub fn measure(&mut self, row: &Row) {
        for (at, cell) in row.cells().enumerate() {
            self.widths.resize(self.widths.len().max(at + 1), None);
            self.has_values.resize(self.widths.len(), false);
            self.widths[at] = self.widths[at].max(Some(width(cell)));
            self.has_values[at] |= !matches!(cell, "" | "-");
        }
    }

    /// Fits the table into `room` characters. It leaves out the empty columns, and then applies as
    /// many of the steps in `order` as are needed.
    pub fn fitted(self, room: usize, order: &[Shrink]) -> Self {
        let mut natural = self.widths.clone();
        for (width, &has_values) in natural.iter_mut().zip(&self.has_values) {
            *width = width.filter(|_| has_values);
        }
        let total = |widths: &[Option<usize>]| {
            widths.iter().flatten().map(|width| width + GAP).sum::<usize>()
        };
        let mut widths = natural.clone();
        let mut cut = Vec::new();
        for &shrink in order {
            let (Shrink::Cut(heading, _) | Shrink::Drop(heading)) = shrink;
            let over = total(&widths).saturating_sub(room + GAP);
            let at = self.heading.cells().position(|cell| cell == heading);
            let Some(at) = at.filter(|_| over > 0) else { continue };
            widths[at] = match shrink {
                Shrink::Cut(_, least) => widths[at]
                    .map(|width| width.saturating_sub(over).max(least.max(NARROWEST)).min(width)),
                Shrink::Drop(_) => None,
            };
            cut.push(at);
        }
        // A column that was dropped may have freed more than was needed.
        for at in cut.into_iter().rev() {
            let spare = (room + GAP).saturating_sub(total(&widths));
            widths[at] = widths[at].map(|width| width + spare).min(natural[at]);
        }
        Self { widths, ..self }
    }

    pub fn heading_line(&self) -> String {
        const BOLD: &str = "1";
        self.styled_line(&self.heading, |_, _| self.paint.and(Some(BOLD)))
    }

    /// For a row that has been measured.
    pub fn line(&self, row: &Row) -> String {
        self.styled_line(row, |at, cell| self.paint?(self.heading.cells().nth(at)?, cell))
    }

    fn styled_line(
        &self,
        row: &Row,
        style: impl Fn(usize, &str) -> Option<&'static str>,
    ) -> String {
        let mut line = String::with_capacity(128);
        for (at, (cell, room)) in row.cells().zip(&self.widths).enumerate() {
            let Some(room) = *room else { continue };
            let short = (width(cell) > room).then(|| cut(cell, room));
            let text = short.as_deref().unwrap_or(cell);
            let padding = room.saturating_sub(width(text));
            let before = if at < self.numbers_from { 0 } else { padding };
            line.extend(std::iter::repeat_n(' ', before));
            match style(at, cell) {
                Some(style) => line += &format!("\x1b[{style}m{text}\x1b[0m"),
                None => line += text,
            }
            line.extend(std::iter::repeat_n(' ', padding - before + GAP));
        }
        line.truncate(line.trim_end().len());
        line
    }
}

/// Cuts a cell to as much as fits in `room` with an ellipsis after it.
fn cut(cell: &str, room: usize) -> String {
    let mut left = room.checked_sub(1);
    let fits = |c: &char| {
        left = left.and_then(|left| left.checked_sub(c.width().unwrap_or(0)));
        left.is_some()
    };
    cell.chars().take_while(fits).chain(['…']).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.columns.heading_line())?;
        self.rows.iter().try_for_each(|row| writeln!(f, "{}", self.columns.line(row)))
    }
}

#[test]
fn a_table_gives_way_in_order_and_no_more_than_it_must() {
    let fitted = |room| {
        let mut table = Table::new(["ID", "EMPTY", "NAME", "USER"]);
        table.row(["1", "-", "実験の長い長い名前", "somebody"]);
        table.columns = table
            .columns
            .fitted(room, &[Shrink::Cut("NAME", 12), Shrink::Drop("USER"), Shrink::Cut("NAME", 0)]);
        table.to_string()
    };
    assert_eq!(fitted(32), "ID  NAME                USER\n1   実験の長い長い名前  somebody\n");
    assert_eq!(fitted(27), "ID  NAME           USER\n1   実験の長い長…  somebody\n");
    assert_eq!(fitted(22), "ID  NAME\n1   実験の長い長い名前\n");
    assert_eq!(fitted(13), "ID  NAME\n1   実験の長…\n");
}
