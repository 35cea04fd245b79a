//! Delimited text as people save it: any delimiter, a title above the header, blank rows, padding.

use csv::{ByteRecord, ReaderBuilder};

use super::MAX_TITLE_LINES;
use super::input::{TraceInput, read_error};
use crate::config::decode;
use crate::model::{Invalid, invalid, printable, quoted};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// Says where a format's columns are in one file.
pub struct ColumnLayout {
    /// The name and index of each column. Only those that the file has are listed, to keep the
    /// search short, since every row asks for every column.
    cells: Vec<(&'static str, usize)>,
    /// The number of cells in a row.
    width: usize,
    /// The number of cells as written, including any empty one that a trailing delimiter makes.
    written: usize,
    /// The header's cells, if there is one.
    header: Option<Vec<String>>,
    pub ignored: Vec<String>,
    /// A cell that is written with no quotes, so that it may hold bars where bars delimit.
    pub unescaped: Option<usize>,
}

/// Says how a file's cells are delimited, and how many records come before its first row of data.
#[derive(Clone, Copy)]
pub struct CsvDialect {
    delimiter: u8,
    skip: usize,
}

/// A header cell in the spelling that formats use: `Time Limit` is `time_limit`.
fn normalise(cell: &str) -> String {
    cell.trim().trim_start_matches(['#', '\u{feff}']).trim().to_lowercase().replace([' ', '-'], "_")
}

impl ColumnLayout {
    /// Finds `names` in a header. `aliases` gives other spellings, each with the name it stands for.
    pub fn from_header(
        header: &[String],
        names: &'static [&'static str],
        aliases: &[(&str, &str)],
    ) -> Result<Self, Invalid> {
        let mut layout = Self::positional(names);
        layout.cells = Vec::new();
        layout.width = header.len();
        for (at, cell) in header.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let name = aliases
                .iter()
                .find(|(alias, _)| alias == cell)
                .map_or(cell.as_str(), |&(_, name)| name);
            match names.iter().find(|known| **known == name) {
                Some(_) if layout.has(name) => {
                    return Err(invalid!("the column {} is given twice: remove one", quoted(name)));
                }
                Some(known) => layout.cells.push((known, at)),
                None => layout.ignored.push(printable(cell).into()),
            }
        }
        Ok(Self { header: Some(header.to_vec()), ..layout })
    }

    /// For a file with no header.
    pub fn positional(names: &'static [&'static str]) -> Self {
        Self {
            cells: names.iter().copied().zip(0..).collect(),
            width: names.len(),
            written: names.len(),
            header: None,
            ignored: Vec::new(),
            unescaped: None,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.cell_of(name).is_some()
    }

    #[inline]
    pub fn cell_of(&self, name: &str) -> Option<usize> {
        self.cells.iter().find(|(column, _)| *column == name).map(|&(_, at)| at)
    }

    fn is_header(&self, record: &ByteRecord) -> bool {
        let same = |(cell, name): (&[u8], &String)| normalise(&decode(cell)) == *name;
        // Nearly every row of data has a number in it, which rules it out with no decoding.
        let is_number = |(cell, name): (&[u8], &String)| {
            cell.first()
                .is_some_and(|byte| byte.is_ascii_digit() && name.as_bytes().first() != Some(byte))
        };
        let cells = |header| record.iter().zip(header);
        self.header
            .as_ref()
            .is_some_and(|header| !cells(header).any(is_number) && cells(header).all(same))
    }
}

fn reader<R: std::io::Read>(delimiter: u8, quoting: bool, bytes: R) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .quoting(quoting)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

/// Finds the first line that `known` accepts, as a header or as a row. `known` takes a line's cells
/// and whether it is the file's first line.
pub fn recognise<T>(
    input: &TraceInput,
    known: impl Fn(&[String], bool) -> Option<Result<(T, ColumnLayout), Invalid>>,
) -> Result<Option<(T, CsvDialect, ColumnLayout)>, Invalid> {
    let mut readers =
        DELIMITERS.map(|delimiter| (delimiter, reader(delimiter, true, input.preview.as_bytes())));
    let mut record = ByteRecord::new();
    for skip in 0..MAX_TITLE_LINES {
        for (delimiter, reader) in &mut readers {
            if !reader.read_byte_record(&mut record).unwrap_or(false) {
                continue;
            }
            let mut cells: Vec<_> =
                record.iter().map(|cell| normalise(unquote(&decode(cell)))).collect();
            cells.pop_if(|last| last.is_empty());
            let Some(found) = known(&cells, skip == 0) else { continue };
            let (format, layout) =
                found.map_err(|why| invalid!("{}:{}: {why}", input.name, line_of(&record)))?;
            let skip = skip + usize::from(layout.header.is_some());
            return Ok(Some((
                format,
                CsvDialect { delimiter: *delimiter, skip },
                ColumnLayout { written: record.len(), ..layout },
            )));
        }
    }
    Ok(None)
}

/// Trims a cell, and drops quotes that padding hid from the CSV reader.
fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).map_or(cell, str::trim)
}

fn line_of(record: &ByteRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

/// For a number with `mark` in it, whether the mark could be a thousands separator.
fn could_group(text: &str, mark: char) -> Option<bool> {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, rest) = text.split_once(mark).filter(|(a, b)| digits(a) && digits(b))?;
    Some(whole.len() <= 3 && !whole.starts_with('0') && rest.len() == 3)
}

/// Returns the marks that could be either a decimal mark or a thousands separator in this file:
/// those that files with its delimiter use both ways, unless a number in the preview settles it.
fn doubtful_marks(delimiter: u8, preview: &str) -> Vec<char> {
    let marks: &[char] = match delimiter {
        b',' => &[],
        b';' => &[',', '.'],
        _ => &[','],
    };
    let cells = || preview.split([delimiter.into(), '\n', '\r']).map(unquote);
    let is_decimal = |mark| cells().any(|cell| could_group(cell, mark) == Some(false));
    // A file that has both as decimal marks vouches for neither.
    let both = marks.len() > 1 && marks.iter().all(|&mark| is_decimal(mark));
    marks.iter().copied().filter(|&mark| both || !is_decimal(mark)).collect()
}

/// Visits each row that is not blank, a comment or a repeat of the header.
pub fn read(
    input: TraceInput,
    start: CsvDialect,
    layout: &ColumnLayout,
    mut visit: impl FnMut(&CsvRow) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let crlf = input.preview.contains("\r\n");
    let doubtful = doubtful_marks(start.delimiter, &input.preview);
    let unescaped = layout.unescaped.filter(|_| start.delimiter == b'|');
    let mut reader = reader(start.delimiter, unescaped.is_none(), input.bytes);
    let mut record = ByteRecord::new();
    let mut skip = start.skip;
    loop {
        reader.get_mut().next_row();
        let line = reader.position().line();
        match reader.read_byte_record(&mut record).map_err(csv::Error::into_kind) {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(csv::ErrorKind::Io(why)) => {
                return Err(read_error(&format!("{}:{line}", input.name), &why));
            }
            Err(other) => {
                return Err(invalid!("{}:{line}: cannot read the row: {other:?}", input.name));
            }
        }
        let lines = reader.position().line() - line;
        if lines > 2
            && skip == 0
            && record.len() < layout.width
            && record.iter().any(|cell| cell.contains(&b'\n'))
        {
            return Err(invalid!(
                "{}:{line}: a quote that opens here is never closed: close it",
                input.name
            ));
        }
        // The reader has passed the row's LF, unless a CR came first or the file ends there.
        let line = reader.position().line().saturating_sub(u64::from(!crlf)).max(line);
        let used = (0..record.len())
            .rfind(|&at| !record[at].trim_ascii().is_empty())
            .map_or(0, |at| at + 1);
        let comment = used == 1 && record[0].starts_with(b"#");
        if skip > 0 || used == 0 || comment || layout.is_header(&record) {
            skip = skip.saturating_sub(1);
            continue;
        }
        let extra = record.len().saturating_sub(layout.written);
        let joined = unescaped.filter(|_| extra > 0).map(|at| rejoin(&record, at, extra));
        visit(&CsvRow {
            file: &input.name,
            line,
            record: joined.as_ref().unwrap_or(&record),
            layout,
            decimal_comma: start.delimiter != b',',
            doubtful: &doubtful,
        })?;
    }
}

/// Puts back together the cell `at`, which `extra` bars have split.
fn rejoin(record: &ByteRecord, at: usize, extra: usize) -> ByteRecord {
    let whole = record.iter().skip(at).take(extra + 1).collect::<Vec<_>>().join(&b'|');
    record.iter().take(at).chain([&whole[..]]).chain(record.iter().skip(at + extra + 1)).collect()
}

/// One row of data, whose cells are read by column name and whose errors name its line.
pub struct CsvRow<'a> {
    file: &'a str,
    line: u64,
    record: &'a ByteRecord,
    layout: &'a ColumnLayout,
    decimal_comma: bool,
    doubtful: &'a [char],
}

impl CsvRow<'_> {
    pub fn error(&self, why: impl std::fmt::Display) -> Invalid {
        invalid!("{}:{}: {why}", self.file, self.line)
    }

    pub fn has(&self, column: &str) -> bool {
        self.layout.has(column)
    }

    /// A row may leave empty cells off its end, and may not have more than its header.
    pub fn check_width(&self) -> Result<(), Invalid> {
        let cells = self.record.len();
        let width = self.layout.width;
        if self.record.iter().skip(width).all(|cell| cell.trim_ascii().is_empty()) {
            return Ok(());
        }
        Err(self.error(format!(
            "it has {cells} cells, not {width}: quote any cell that holds the delimiter"
        )))
    }

    /// Refuses a row that has too few cells, for a format that writes every cell of every row.
    pub fn check_whole(&self) -> Result<(), Invalid> {
        let cells = self.record.len();
        let width = self.layout.width;
        if cells >= width {
            return Ok(());
        }
        let why = format!("it has {cells} cells, not {width}: look for a line that is cut short");
        Err(self.error(why))
    }

    /// Reads a cell. An empty or missing one is absent.
    #[inline]
    pub fn text<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        let Some(cell) = self.layout.cell_of(column).and_then(|at| self.record.get(at)) else {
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
            if self.doubtful.iter().any(|&mark| could_group(text, mark) == Some(true)) {
                return Err(invalid!(
                    "{} could be a decimal or have a thousands separator: save the file with \
                     commas between cells, and numbers as in 1596.5",
                    quoted(text)
                ));
            }
            if self.decimal_comma && text.contains(',') && !text.contains('.') {
                parse(&text.replace(',', "."))
            } else {
                parse(text)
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
