//! Columns of text, aligned.

use std::fmt::{self, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::printable;

const GAP: usize = 2;
/// A column that can be cut keeps this much.
const NARROWEST: usize = 8;

/// One row of a [`Table`], stored as its cells with a tab after each. Cells are made printable
/// first, so users' text is safe in them and cannot hold a tab.
pub struct Row(String);

/// A table of text that is displayed in aligned columns. Its first row is the heading.
pub struct Table {
    rows: Vec<Row>,
    /// Columns from this one on are aligned to the right.
    numbers_from: usize,
    /// The width of each column, once the table has been fitted. A dropped column has none.
    widths: Option<Vec<Option<usize>>>,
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
        Self { rows: vec![Row::new(header)], numbers_from: usize::MAX, widths: None, paint: None }
    }

    pub fn numbers_from(self, column: usize) -> Self {
        Self { numbers_from: column, ..self }
    }

    pub fn painted(self, paint: Option<CellStyler>) -> Self {
        Self { paint, ..self }
    }

    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.rows.push(Row::new(cells));
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = Row>) {
        self.rows.extend(rows);
    }

    /// Returns the cells of each row, starting with the heading.
    pub fn cells(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        self.rows.iter().map(Row::cells)
    }

    /// Keeps the heading and that many rows. Returns how many more there were.
    pub fn truncate(&mut self, rows: usize) -> usize {
        self.rows.drain(self.rows.len().min(rows.saturating_add(1))..).count()
    }

    fn natural_widths(&self) -> Vec<Option<usize>> {
        let mut widths = Vec::new();
        for (at, cell) in self.rows.iter().flat_map(|row| row.cells().enumerate()) {
            widths.resize(widths.len().max(at + 1), None);
            widths[at] = widths[at].max(Some(width(cell)));
        }
        widths
    }

    /// Fits the table into `room` characters. It leaves out the empty columns, and then applies as
    /// many of the steps in `order` as are needed.
    pub fn fitted(self, room: usize, order: &[Shrink]) -> Self {
        let mut natural = self.natural_widths();
        let is_blank = |at| {
            self.rows.len() > 1
                && self.rows[1..].iter().all(|row| matches!(row.cells().nth(at), Some("" | "-")))
        };
        for (at, width) in natural.iter_mut().enumerate() {
            if is_blank(at) {
                *width = None;
            }
        }
        let total = |widths: &[Option<usize>]| {
            widths.iter().flatten().map(|width| width + GAP).sum::<usize>()
        };
        let mut widths = natural.clone();
        let mut cut = Vec::new();
        for &shrink in order {
            let (Shrink::Cut(heading, _) | Shrink::Drop(heading)) = shrink;
            let over = total(&widths).saturating_sub(room + GAP);
            let at = self.rows[0].cells().position(|cell| cell == heading);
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
        Self { widths: Some(widths), ..self }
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
        let widths = self.widths.clone().unwrap_or_else(|| self.natural_widths());
        let headings: Vec<_> = self.rows[0].cells().collect();
        let mut line = String::new();
        for (number, row) in self.rows.iter().enumerate() {
            line.clear();
            for (at, cell) in row.cells().enumerate() {
                let Some(room) = widths[at] else { continue };
                let short = (width(cell) > room).then(|| cut(cell, room));
                let text = short.as_deref().unwrap_or(cell);
                let padding = room.saturating_sub(width(text));
                let before = if at < self.numbers_from { 0 } else { padding };
                line.extend(std::iter::repeat_n(' ', before));
                // The heading is bold.
                let style = self.paint.and_then(|paint| {
                    if number == 0 { Some("1") } else { paint(headings.get(at)?, cell) }
                });
                match style {
                    Some(style) => write!(line, "\x1b[{style}m{text}\x1b[0m")?,
                    None => line += text,
                }
                line.extend(std::iter::repeat_n(' ', padding - before + GAP));
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[test]
fn a_table_gives_way_in_order_and_no_more_than_it_must() {
    let fitted = |room| {
        let mut table = Table::new(["ID", "EMPTY", "NAME", "USER"]);
        table.row(["1", "-", "実験の長い長い名前", "somebody"]);
        table
            .fitted(room, &[Shrink::Cut("NAME", 12), Shrink::Drop("USER"), Shrink::Cut("NAME", 0)])
            .to_string()
    };
    assert_eq!(fitted(32), "ID  NAME                USER\n1   実験の長い長い名前  somebody\n");
    assert_eq!(fitted(27), "ID  NAME           USER\n1   実験の長い長…  somebody\n");
    assert_eq!(fitted(22), "ID  NAME\n1   実験の長い長い名前\n");
    assert_eq!(fitted(13), "ID  NAME\n1   実験の長…\n");
}
