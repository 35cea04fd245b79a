//! Where a format's columns are in one file.

use csv::ByteRecord;

use crate::config::decode;
use crate::model::{Invalid, invalid, printable, quoted};

/// Says where a format's columns are in one file.
pub struct ColumnLayout {
    /// The name and index of each column. Only those that the file has are listed, to keep the
    /// search short, since every row asks for every column.
    cells: Vec<(&'static str, usize)>,
    /// The number of cells in a row.
    pub width: usize,
    /// The header's cells, if there is one.
    header: Option<Vec<String>>,
    pub ignored: Vec<String>,
    /// What to multiply a bare number by, for each column that is not in our own unit.
    pub factors: Vec<(&'static str, f64)>,
}

/// A header cell in the spelling that formats use: `Time Limit` is `time_limit`.
pub fn normalise(cell: &str) -> String {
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
            header: None,
            ignored: Vec::new(),
            factors: Vec::new(),
        }
    }

    /// Reads `name` from the cell at this index, whatever the header calls that.
    pub fn assign(&mut self, name: &'static str, at: usize) {
        self.cells.retain(|&(column, _)| column != name);
        self.cells.push((name, at));
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.cell_of(name).is_some()
    }

    #[inline]
    pub fn cell_of(&self, name: &str) -> Option<usize> {
        self.cells.iter().find(|(column, _)| *column == name).map(|&(_, at)| at)
    }

    pub fn is_header(&self, record: &ByteRecord) -> bool {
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
