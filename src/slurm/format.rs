//! The `--format` and `--Format` strings of `squeue` and `sinfo`.

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{printable, quoted};

const MAX_WIDTH: usize = 4096;
/// The letter of a field that only `--Format` can name. No command-line argument can contain it.
pub const NO_LETTER: char = '\0';

/// One of the values that a listing can show for each row.
pub struct Field<Row> {
    /// `--format` and `--sort` name the field by this letter.
    pub letter: char,
    /// `--Format` names the field by this word.
    name: &'static str,
    title: &'static str,
    pub value: fn(&Row) -> String,
}

pub const fn field<Row>(
    letter: char,
    name: &'static str,
    title: &'static str,
    value: fn(&Row) -> String,
) -> Field<Row> {
    Field { letter, name, title, value }
}

/// One column of a listing, which shows a field at the width that the format string asks for.
pub struct Column<Row: 'static> {
    pub field: &'static Field<Row>,
    /// With no width, each cell is as wide as its value.
    pub width: Option<usize>,
    right: bool,
    suffix: String,
}

/// A parsed `--format` or `--Format` string, which turns each row into a line.
pub struct Format<Row: 'static> {
    prefix: String,
    pub columns: Vec<Column<Row>>,
}

/// Reads `[.][WIDTH]`. Returns whether the column is aligned to the right, its width, and the rest
/// of the text.
fn size(text: &str) -> (bool, Option<usize>, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    let width =
        digits[..digits.len() - rest.len()].parse().ok().map(|width: usize| width.min(MAX_WIDTH));
    (digits.len() < text.len(), width, rest)
}

fn unknown<Row>(what: &str, fields: &[Field<Row>], show: fn(&Field<Row>) -> String) -> Quit {
    let known: Vec<_> = fields.iter().map(show).filter(|it| !it.contains(NO_LETTER)).collect();
    Quit::error(format!("Invalid format specification {}: use {}", quoted(what), known.join(" ")))
}

impl<Row> Format<Row> {
    pub fn of(args: &ParsedArgs, default: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        match args.last("Format") {
            Some(list) => Self::by_name(list, fields),
            None => Self::by_letter(args.last("format").unwrap_or(default), fields),
        }
    }

    fn by_letter(text: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        let mut parts = text.split('%');
        let prefix = parts.next().unwrap_or_default().into();
        let column = |part: &str| {
            let (right, width, rest) = size(part);
            let mut letters = rest.chars();
            let field = letters
                .next()
                .and_then(|letter| fields.iter().find(|field| field.letter == letter));
            let field = field.filter(|_| part != "all");
            let field = field.ok_or_else(|| {
                unknown(&format!("%{part}"), fields, |field| format!("%{}", field.letter))
            })?;
            Ok(Column {
                field,
                width: width.filter(|&width| width > 0),
                right,
                suffix: letters.collect(),
            })
        };
        Ok(Self { prefix, columns: parts.map(column).collect::<Outcome<_>>()? })
    }

    fn by_name(list: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        let column = |item: &str| {
            let (name, rest) = item.split_once(':').unwrap_or((item, "20"));
            let (right, width, suffix) = size(rest);
            let field = fields.iter().find(|field| field.name.eq_ignore_ascii_case(name));
            let field = field.ok_or_else(|| unknown(name, fields, |field| field.name.into()))?;
            Ok(Column {
                field,
                width: width.filter(|&width| width > 0),
                right,
                suffix: suffix.into(),
            })
        };
        Ok(Self {
            prefix: String::new(),
            columns: list.split(',').map(column).collect::<Outcome<_>>()?,
        })
    }

    /// Formats one row, or the titles if `row` is `None`.
    pub fn line(&self, row: Option<&Row>) -> String {
        let cell = |column: &Column<Row>| {
            let value = row.map_or(column.field.title.into(), column.field.value);
            let value = printable(&value);
            let suffix = &column.suffix;
            match column.width {
                None => format!("{value}{suffix}"),
                Some(width) if column.right => format!("{value:>width$.width$}{suffix}"),
                Some(width) => format!("{value:width$.width$}{suffix}"),
            }
        };
        self.columns.iter().map(cell).fold(self.prefix.clone(), |line, cell| line + &cell)
    }

    /// Returns the lines that are printed above the rows.
    pub fn heading(&self, args: &ParsedArgs) -> Vec<String> {
        let mut lines = Vec::new();
        if !args.has("noheader") {
            if args.has("long") {
                lines.push(super::values::date_line());
            }
            lines.push(self.line(None));
        }
        lines
    }
}

/// Sorts rows by a list of field letters such as `P,-i`, where `-` reverses the order. Numbers are
/// compared as numbers.
pub fn sort<Row>(rows: &mut [Row], keys: &str, fields: &'static [Field<Row>]) -> Outcome {
    for key in keys.split(',').rev().filter(|key| !key.is_empty()) {
        let field = fields
            .iter()
            .find(|field| key.trim_start_matches(['+', '-']).chars().eq([field.letter]));
        let field = field.ok_or_else(|| unknown(key, fields, |field| field.letter.into()))?;
        let value = |row: &Row| {
            let text = (field.value)(row);
            let numbers: Vec<u64> =
                text.split(['_', ':', '-']).map_while(|part| part.parse().ok()).collect();
            // A duration with more parts is longer, but a job id with more parts is not later.
            let parts = if field.letter == 'i' { 0 } else { numbers.len() };
            (parts, numbers, text)
        };
        if key.starts_with('-') {
            rows.sort_by_cached_key(|row| std::cmp::Reverse(value(row)));
        } else {
            rows.sort_by_cached_key(value);
        }
    }
    Ok(())
}
