//! The `--format`, `--Format` and `--sort` strings of `squeue`, `sinfo` and `sprio`.

use std::time::Duration;

use super::getopt::ParsedArgs;
use super::{Outcome, Quit, say, time, values};
use crate::model::{printable, quoted, suggestion};
use crate::report::SortKey;

const MAX_WIDTH: usize = 4096;

/// What a field shows for a row.
pub enum Value<Row> {
    Of(fn(&Row) -> String),
    /// The field has no meaning here, and this is what Slurm prints when it is not set.
    Unset(&'static str),
}

impl<Row> Value<Row> {
    pub fn of(&self, row: &Row) -> String {
        match *self {
            Self::Of(value) => value(row),
            Self::Unset(text) => text.into(),
        }
    }
}

/// One of the values that a listing can show for each row.
pub struct Field<Row> {
    /// `--Format` names the field by this word.
    pub name: &'static str,
    /// `--format` and `--sort` name it by this.
    letter: Option<char>,
    title: &'static str,
    pub value: Value<Row>,
    /// What it is sorted by, if not by its text.
    rank: Option<fn(&Row) -> i64>,
}

pub const fn field<Row>(
    name: &'static str,
    title: &'static str,
    value: fn(&Row) -> String,
) -> Field<Row> {
    Field { name, letter: None, title, value: Value::Of(value), rank: None }
}

pub const fn unset<Row>(name: &'static str, title: &'static str, text: &'static str) -> Field<Row> {
    Field { name, letter: None, title, value: Value::Unset(text), rank: None }
}

impl<Row> Field<Row> {
    pub const fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub const fn sorted_by(self, rank: fn(&Row) -> i64) -> Self {
        Self { rank: Some(rank), ..self }
    }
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
    let width = digits[..digits.len() - rest.len()].parse().ok().filter(|&width| width > 0);
    (digits.len() < text.len(), width.map(|width: usize| width.min(MAX_WIDTH)), rest)
}

/// The fields that have letters, in the order in which `%all` prints them.
fn lettered<Row>(fields: &[Field<Row>]) -> Vec<&Field<Row>> {
    let mut lettered: Vec<_> = fields.iter().filter(|field| field.letter.is_some()).collect();
    lettered.sort_by_key(|field| field.letter.map(|letter| (letter.is_uppercase(), letter)));
    lettered
}

fn with_letter<Row>(letter: Option<char>, fields: &[Field<Row>]) -> Outcome<&Field<Row>> {
    fields.iter().find(|field| letter.is_some() && field.letter == letter).ok_or_else(|| {
        let known: String = lettered(fields).iter().filter_map(|field| field.letter).collect();
        Quit::error(format!(
            "Invalid format specification {}: use one of the letters {known}",
            quoted(&String::from_iter(letter))
        ))
    })
}

fn with_name<'a, Row>(name: &str, fields: &'a [Field<Row>]) -> Outcome<&'a Field<Row>> {
    fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let remedy = suggestion(name, fields.iter().map(|field| field.name));
        Quit::error(format!("Invalid format specification {}; {remedy}", quoted(name)))
    })
}

impl<Row> Format<Row> {
    pub fn of(args: &ParsedArgs, default: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        match (args.last("Format"), args.last("format").unwrap_or(default)) {
            (Some(all), _) if all.eq_ignore_ascii_case("all") => Ok(Self::all(fields)),
            (Some(list), _) => Self::by_name(list, fields),
            (None, "%all") => Ok(Self::all(fields)),
            (None, text) => Self::by_letter(text, fields),
        }
    }

    fn all(fields: &'static [Field<Row>]) -> Self {
        let column = |field| Column { field, width: None, right: false, suffix: "|".into() };
        let mut columns: Vec<_> = lettered(fields).into_iter().map(column).collect();
        if let Some(last) = columns.last_mut() {
            last.suffix.clear();
        }
        Self { prefix: String::new(), columns }
    }

    fn by_letter(text: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        let mut parts = text.split('%');
        let prefix = parts.next().unwrap_or_default().into();
        let column = |part: &str| {
            let (right, width, rest) = size(part);
            let mut letters = rest.chars();
            let field = with_letter(letters.next(), fields)?;
            Ok(Column { field, width, right, suffix: letters.collect() })
        };
        Ok(Self { prefix, columns: parts.map(column).collect::<Outcome<_>>()? })
    }

    fn by_name(list: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        let column = |item: &str| {
            let (name, rest) = item.split_once(':').unwrap_or((item, "20"));
            let (right, width, suffix) = size(rest);
            Ok(Column {
                field: with_name(name.trim(), fields)?,
                width,
                right,
                suffix: suffix.into(),
            })
        };
        let columns = list.split(',').filter(|item| !item.is_empty()).map(column);
        Ok(Self { prefix: String::new(), columns: columns.collect::<Outcome<_>>()? })
    }

    pub fn shows(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.field.name == name)
    }

    /// Formats one row, or the titles if `row` is `None`.
    pub fn line(&self, row: Option<&Row>) -> String {
        let cell = |column: &Column<Row>| {
            let value = row.map_or(column.field.title.into(), |row| column.field.value.of(row));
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

    /// The lines that come before the rows, unless the options say that there are none.
    pub fn heading(&self, args: &ParsedArgs) -> Vec<String> {
        let has_date = super::command() != "sprio" && (args.has("long") || args.has("iterate"));
        let lines = has_date.then(time::date_line).into_iter().chain([self.line(None)]);
        lines.filter(|_| !args.has("noheader")).collect()
    }

    pub fn print(&self, args: &ParsedArgs, rows: &[Row]) -> Outcome {
        say(self.heading(args).into_iter().chain(rows.iter().map(|row| self.line(Some(row)))))
    }
}

/// The fields by which rows are sorted, in turn.
pub struct Order<Row: 'static>(Vec<OrderedField<Row>>);

struct OrderedField<Row: 'static> {
    field: &'static Field<Row>,
    is_reversed: bool,
}

impl<Row> Order<Row> {
    /// Reads a list such as `P,-i`, where `-` reverses the order.
    pub fn read(keys: &str, fields: &'static [Field<Row>]) -> Outcome<Self> {
        let read = |key: &str| {
            let name = key.trim_start_matches(['+', '-']);
            let field = if name.chars().count() > 1 {
                with_name(name, fields)?
            } else {
                with_letter(name.chars().next(), fields)?
            };
            Ok(OrderedField { field, is_reversed: key.starts_with('-') })
        };
        // Rows come in the order of the cluster file's partitions, which is what `#P` asks for.
        let keys = keys.split(',').filter(|key| !key.is_empty() && *key != "#P");
        keys.map(read).collect::<Outcome<_>>().map(Self)
    }

    pub fn key(&self, row: &Row) -> SortKey {
        self.0.iter().fold(SortKey::default(), |key, &OrderedField { field, is_reversed }| {
            let add = |key: SortKey| match field.rank {
                Some(rank) => key.number(rank(row)),
                None => key.text(&field.value.of(row)),
            };
            if is_reversed { key.reversed(add) } else { add(key) }
        })
    }
}

pub fn sort<Row>(rows: &mut [Row], keys: &str, fields: &'static [Field<Row>]) -> Outcome {
    let order = Order::read(keys, fields)?;
    rows.sort_by_cached_key(|row| order.key(row));
    Ok(())
}

/// Prints a listing once, or with `--iterate` again and again.
pub async fn iterate(args: &ParsedArgs, mut print: impl AsyncFnMut() -> Outcome) -> Outcome {
    let Some(seconds) = args.read("iterate", values::count)? else { return print().await };
    loop {
        print().await?;
        // Unlike a listing, this notices that nobody reads any more.
        if std::io::Write::write_all(&mut std::io::stdout(), b"\n").is_err() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(seconds.into())).await;
    }
}
