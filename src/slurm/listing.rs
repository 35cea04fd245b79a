//! The tables of Slurm's accounting commands, such as `sacct` and `sshare`: fixed columns under a rule, or
//! with `--parsable` values between bars.

use super::format::Value;
use super::getopt::{ParsedArgs, abbreviates};
use super::{Outcome, Quit, say};
use crate::model::{printable, quoted, suggestion};

/// The options that every such command takes.
pub const LAYOUT_OPTIONS: &str = "n,noheader p,parsable P,parsable2";
const MAX_WIDTH: i32 = 4096;

pub struct Heading {
    /// `--format` may name the field by the start of either.
    pub name: &'static str,
    pub title: &'static str,
    /// A negative width aligns the values to the left.
    pub width: i32,
}

/// One of the values that a table can show for each row.
pub trait ListedField: 'static {
    type Row;

    fn heading(&self) -> &Heading;

    fn value(&self, row: &Self::Row) -> String;
}

pub struct Column<Row> {
    heading: Heading,
    value: Value<Row>,
}

pub const fn column<Row>(name: &'static str, width: i32, value: fn(&Row) -> String) -> Column<Row> {
    Column { heading: Heading { name, title: name, width }, value: Value::Of(value) }
}

/// A column that has no meaning here.
pub const fn blank<Row>(name: &'static str, width: i32) -> Column<Row> {
    Column { heading: Heading { name, title: name, width }, value: Value::Unset("") }
}

impl<Row> Column<Row> {
    pub const fn titled(self, title: &'static str) -> Self {
        Self { heading: Heading { title, ..self.heading }, ..self }
    }
}

impl<Row: 'static> ListedField for Column<Row> {
    type Row = Row;

    fn heading(&self) -> &Heading {
        &self.heading
    }

    fn value(&self, row: &Row) -> String {
        self.value.of(row)
    }
}

/// The fields that were chosen, each with its width.
pub struct Listing<F: 'static>(Vec<(&'static F, i32)>);

impl<F: ListedField> Listing<F> {
    /// `list` is as in `JobID,Name%-30`, or `ALL`.
    pub fn choose(list: &str, known: impl IntoIterator<Item = &'static F>) -> Outcome<Self> {
        let known: Vec<_> = known.into_iter().collect();
        let mut chosen = Vec::new();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (name, width) = item.split_once('%').unwrap_or((item, ""));
            let width = width
                .parse()
                .ok()
                .filter(|&width| width != 0)
                .map(|width: i32| width.clamp(-MAX_WIDTH, MAX_WIDTH));
            let fields = if name.eq_ignore_ascii_case("all") {
                known.clone()
            } else {
                vec![find(name, &known)?]
            };
            chosen.extend(
                fields.into_iter().map(|field| (field, width.unwrap_or(field.heading().width))),
            );
        }
        Ok(Self(chosen))
    }

    pub fn shows(&self, name: &str) -> bool {
        self.0.iter().any(|(field, _)| field.heading().name == name)
    }

    pub fn cells(&self, row: &F::Row) -> Vec<String> {
        self.0.iter().map(|(field, _)| field.value(row)).collect()
    }

    pub fn print(&self, args: &ParsedArgs, rows: impl IntoIterator<Item = F::Row>) -> Outcome {
        say(self
            .heading(args)
            .into_iter()
            .chain(rows.into_iter().map(|row| self.line(args, &self.cells(&row)))))
    }

    pub fn line(&self, args: &ParsedArgs, cells: &[String]) -> String {
        if is_parsable(args) {
            let bar = args.last("delimiter").unwrap_or("|");
            let end = if args.has("parsable2") { "" } else { bar };
            cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join(bar) + end
        } else {
            cells.iter().zip(&self.0).map(|(cell, &(_, width))| padded(cell, width)).collect()
        }
    }

    pub fn heading(&self, args: &ParsedArgs) -> Vec<String> {
        let parsable = is_parsable(args);
        let mut heading: Vec<Vec<String>> = Vec::new();
        if !args.has("noheader") {
            // Unlike a value, a title that is too wide is cut with no sign of it.
            let title = |&(field, width): &(&F, i32)| {
                let room = if parsable { usize::MAX } else { width.unsigned_abs() as usize };
                field.heading().title.chars().take(room).collect()
            };
            heading.push(self.0.iter().map(title).collect());
            if !parsable {
                heading.push(
                    self.0
                        .iter()
                        .map(|(_, width)| "-".repeat(width.unsigned_abs() as usize))
                        .collect(),
                );
            }
        }
        heading.iter().map(|cells| self.line(args, cells)).collect()
    }
}

fn is_parsable(args: &ParsedArgs) -> bool {
    args.has("parsable") || args.has("parsable2")
}

/// The field with that whole name or title, or else the first whose name starts so.
fn find<F: ListedField>(name: &str, known: &[&'static F]) -> Outcome<&'static F> {
    let is_whole = |heading: &Heading| {
        [heading.name, &heading.title.replace(' ', "")]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    };
    let whole = known.iter().find(|field| is_whole(field.heading()));
    let found =
        whole.or_else(|| known.iter().find(|field| abbreviates(name, field.heading().name, 1)));
    found.copied().ok_or_else(|| {
        let remedy = suggestion(name, known.iter().map(|field| field.heading().name));
        Quit::error(format!("Invalid field requested: {}; {remedy}", quoted(name)))
    })
}

/// Fits a value to its column. One that is too wide is cut, and ends in `+`.
fn padded(value: &str, width: i32) -> String {
    let room = width.unsigned_abs() as usize;
    let value = printable(value);
    if value.chars().count() > room {
        format!("{value:.0$}+ ", room - 1)
    } else if width < 0 {
        format!("{value:room$} ")
    } else {
        format!("{value:>room$} ")
    }
}

/// Answers `--helpformat`.
pub fn print_names<F: ListedField>(known: impl IntoIterator<Item = &'static F>) -> Outcome {
    let names: Vec<_> =
        known.into_iter().map(|field| format!("{:19}", field.heading().name)).collect();
    say(names.chunks(4).map(|line| line.join(" ")))
}

/// The value of every `--format`, or else `default`.
pub fn chosen_format(args: &ParsedArgs, default: &str) -> String {
    if args.has("format") { args.list("format").join(",") } else { default.into() }
}
