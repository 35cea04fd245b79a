//! Columns of text, aligned.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::model::printable;

/// Cells are made printable as they are added, so users' text is safe in any of them.
pub struct Table {
    rows: Vec<Vec<String>>,
    /// Columns from this one on are aligned to the right.
    numbers_from: usize,
}

impl Table {
    pub fn new<T: AsRef<str>>(header: impl IntoIterator<Item = T>) -> Self {
        let mut table = Self { rows: Vec::new(), numbers_from: usize::MAX };
        table.row(header);
        table
    }

    pub fn numbers_from(self, column: usize) -> Self {
        Self { numbers_from: column, ..self }
    }

    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = T>) {
        self.rows
            .push(cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |at: usize| {
            self.rows.iter().filter_map(|row| row.get(at)).map(|cell| cell.width()).max()
        };
        let widths: Vec<_> = (0..columns).filter_map(widest).collect();
        for row in &self.rows {
            let mut line = String::new();
            for (at, cell) in row.iter().enumerate() {
                let padding = " ".repeat(widths[at] - cell.width());
                let (left, right) =
                    if at < self.numbers_from { (cell, &padding) } else { (&padding, cell) };
                line.extend([left, right, "  "]);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
