//! One row of a table, whose cells are read by the names of their columns.

use csv::ByteRecord;

use super::layout::ColumnLayout;
use crate::config::decode;
use crate::model::{Invalid, invalid, quoted};

/// What a spreadsheet calls a last row that is no job.
const TOTALS: [&str; 4] = ["total", "totals", "sum", "grand total"];

/// What all the rows of one file have in common.
pub struct RowFormat {
    file: String,
    pub layout: ColumnLayout,
    decimal_comma: bool,
    doubtful: Vec<char>,
}

impl RowFormat {
    /// `preview` is the start of the file.
    pub fn new(file: &str, layout: ColumnLayout, delimiter: &str, preview: &str) -> Self {
        Self {
            file: file.into(),
            layout,
            decimal_comma: delimiter != ",",
            doubtful: doubtful_marks(delimiter, preview),
        }
    }

    pub fn row<'a>(&'a self, line: u64, record: &'a ByteRecord) -> CsvRow<'a> {
        CsvRow { format: self, line, record }
    }
}

/// Trims a cell, and drops quotes that padding hid from the CSV reader.
pub fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).map_or(cell, str::trim)
}

/// For a number with `mark` in it, whether the mark could be a thousands separator.
fn could_group(text: &str, mark: char) -> Option<bool> {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, rest) = text.split_once(mark).filter(|(a, b)| digits(a) && digits(b))?;
    Some(whole.len() <= 3 && !whole.starts_with('0') && rest.len() == 3)
}

/// Returns the marks that could be either a decimal mark or a thousands separator in this file:
/// those that files with its delimiter use both ways, unless a number in the preview settles it.
fn doubtful_marks(delimiter: &str, preview: &str) -> Vec<char> {
    let marks: &[char] = match delimiter {
        "," => &[],
        ";" => &[',', '.'],
        _ => &[','],
    };
    let cells = || preview.split(['\n', '\r']).flat_map(|line| line.split(delimiter)).map(unquote);
    let is_decimal = |mark| cells().any(|cell| could_group(cell, mark) == Some(false));
    // A file that has both as decimal marks vouches for neither.
    let both = marks.len() > 1 && marks.iter().all(|&mark| is_decimal(mark));
    marks.iter().copied().filter(|&mark| both || !is_decimal(mark)).collect()
}

/// One row of data, whose cells are read by column name and whose errors name its line.
pub struct CsvRow<'a> {
    format: &'a RowFormat,
    line: u64,
    record: &'a ByteRecord,
}

impl CsvRow<'_> {
    pub fn error(&self, why: impl std::fmt::Display) -> Invalid {
        invalid!("{}:{}: {why}", self.format.file, self.line)
    }

    pub fn has(&self, column: &str) -> bool {
        self.format.layout.has(column)
    }

    /// A row may leave empty cells off its end, and may not have more than its header.
    pub fn check_width(&self) -> Result<(), Invalid> {
        let cells = self.record.len();
        let width = self.format.layout.width;
        if self.record.iter().skip(width).all(|cell| cell.trim_ascii().is_empty()) {
            return Ok(());
        }
        Err(self.error(format!(
            "it has {cells} cells, not {width}: quote any cell that holds the delimiter"
        )))
    }

    /// Whether it reads as a spreadsheet's row of totals.
    pub fn is_total(&self) -> bool {
        let first = self.record.iter().find(|cell| !cell.trim_ascii().is_empty());
        let id = self.format.layout.cell_of("job_id").and_then(|at| self.record.get(at));
        let is_total = |cell: &[u8]| {
            let cell = decode(cell);
            super::cell::is_one_of(&TOTALS, unquote(&cell).trim_end_matches(':'))
        };
        first.into_iter().chain(id).any(is_total)
    }

    /// Reads a cell. An empty or missing one is absent.
    #[inline]
    pub fn text<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let Some(cell) = self.format.layout.cell_of(column).and_then(|at| self.record.get(at))
        else {
            return Ok(None);
        };
        match unquote(&decode(cell)) {
            "" => Ok(None),
            text => {
                parse(text).map(Some).map_err(|why| self.error(format!("column {column}: {why}")))
            }
        }
    }

    /// Reads a cell that may have a decimal comma, if commas do not delimit.
    #[inline]
    pub fn number<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.text(column, |text| {
            if self.format.doubtful.iter().any(|&mark| could_group(text, mark) == Some(true)) {
                return Err(invalid!(
                    "{} could be a decimal or have a thousands separator: save the file with \
                     commas between cells, and numbers as in 1596.5",
                    quoted(text)
                ));
            }
            let has_decimal_comma =
                self.format.decimal_comma && text.contains(',') && !text.contains('.');
            let text = if has_decimal_comma { &text.replace(',', ".") } else { text };
            let factor = self.format.layout.factors.iter().find(|(scaled, _)| *scaled == column);
            // A negative number stands for something else, such as no limit.
            match factor.and_then(|(_, factor)| Some(factor * text.parse::<f64>().ok()?)) {
                Some(scaled) if scaled >= 0.0 => parse(&scaled.to_string()),
                _ => parse(text),
            }
        })
    }

    pub fn required<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<T, Invalid> {
        self.number(column, parse)?
            .ok_or_else(|| self.error(format!("column {column} is empty: give it a value")))
    }
}
