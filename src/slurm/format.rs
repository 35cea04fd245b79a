//! The `--format` and `--Format` strings of `squeue` and `sinfo`.

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{printable, quoted};

const MAX_WIDTH: usize = 4096;
/// For a field that only `--Format` names. No argument can hold it.
pub const NO_LETTER: char = '\0';

/// Its letter for `--format`, its name for `--Format`, its title, and its value.
pub type Field<Row> = (char, &'static str, &'static str, fn(&Row) -> String);

/// One column of a listing, which shows a field at the width that the format string asks for.
pub struct Column<Row: 'static> {
    pub field: &'static Field<Row>,
    /// Absent for as wide as its value.
    pub width: Option<usize>,
    right: bool,
    suffix: String,
}

/// A parsed `--format` or `--Format` string, which turns each row into a line.
pub struct Format<Row: 'static> {
    prefix: String,
    pub columns: Vec<Column<Row>>,
}

/// Reads `[.][WIDTH]`, and returns the rest.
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
            let field =
                letters.next().and_then(|letter| fields.iter().find(|field| field.0 == letter));
            let field = field.filter(|_| part != "all");
            let field = field.ok_or_else(|| {
                unknown(&format!("%{part}"), fields, |field| format!("%{}", field.0))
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
            let field = fields.iter().find(|field| field.1.eq_ignore_ascii_case(name));
            let field = field.ok_or_else(|| unknown(name, fields, |field| field.1.into()))?;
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

    /// The titles, if there is no row.
    pub fn line(&self, row: Option<&Row>) -> String {
        let cell = |column: &Column<Row>| {
            let value = row.map_or(column.field.2.into(), column.field.3);
            let (value, suffix) = (printable(&value), &column.suffix);
            match column.width {
                None => format!("{value}{suffix}"),
                Some(width) if column.right => format!("{value:>width$.width$}{suffix}"),
                Some(width) => format!("{value:width$.width$}{suffix}"),
            }
        };
        self.columns.iter().map(cell).fold(self.prefix.clone(), |line, cell| line + &cell)
    }

    /// What is printed above the rows.
    pub fn heading(&self, args: &ParsedArgs) -> Vec<String> {
        let lines =
            args.has("long").then(super::values::date_line).into_iter().chain([self.line(None)]);
        lines.filter(|_| !args.has("noheader")).collect()
    }
}

/// By a list such as `P,-i`. Numbers sort as numbers.
pub fn sort<Row>(rows: &mut [Row], keys: &str, fields: &'static [Field<Row>]) -> Outcome {
    for key in keys.split(',').rev().filter(|key| !key.is_empty()) {
        let field =
            fields.iter().find(|field| key.trim_start_matches(['+', '-']).chars().eq([field.0]));
        let field = field.ok_or_else(|| unknown(key, fields, |field| field.0.into()))?;
        let value = |row: &Row| {
            let text = field.3(row);
            let numbers: Vec<u64> =
                text.split(['_', ':', '-']).map_while(|part| part.parse().ok()).collect();
            // A duration with more parts is longer.
            (if field.0 == 'i' { 0 } else { numbers.len() }, numbers, text)
        };
        match key.starts_with('-') {
            true => rows.sort_by_cached_key(|row| std::cmp::Reverse(value(row))),
            false => rows.sort_by_cached_key(value),
        }
    }
    Ok(())
}
