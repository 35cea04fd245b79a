//! Reading TOML so that every error names its line and key.

use std::ops::Range;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::model::{Invalid, Millis, invalid, printable, quoted, suggestion};

/// The file that is being read, which errors need for its path and line numbers.
#[derive(Clone, Copy)]
pub struct TomlSource<'a> {
    pub path: &'a str,
    pub text: &'a str,
}

/// A TOML value that knows its key and its place in the file, so that an error can name them.
#[derive(Clone)]
pub struct TomlItem<'a> {
    source: TomlSource<'a>,
    /// The full key, with dots between its parts, as in `node.gpus.t4`.
    key: String,
    span: Range<usize>,
    value: &'a DeValue<'a>,
}

/// A TOML table that has been checked to have no unknown key.
pub struct TomlTable<'a> {
    item: TomlItem<'a>,
    entries: Vec<(&'a str, TomlItem<'a>)>,
}

impl<'a> TomlSource<'a> {
    pub fn parse(self) -> Result<DeValue<'a>, Invalid> {
        DeTable::parse(self.text).map(|table| DeValue::Table(table.into_inner())).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let line = self.text.split('\n').nth(self.line(at) - 1).unwrap_or_default();
            let why = printable(error.message());
            invalid!("{}:{}: {why}, in {}", self.path, self.line(at), quoted(line.trim()))
        })
    }

    pub fn root(self, value: &'a DeValue<'a>) -> TomlItem<'a> {
        TomlItem { source: self, key: String::new(), span: 0..0, value }
    }

    fn line(self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}

impl<'a> TomlItem<'a> {
    pub fn error(&self, why: impl std::fmt::Display) -> Invalid {
        invalid!(
            "{}:{}: {}: {why}",
            self.source.path,
            self.source.line(self.span.start),
            printable(&self.key)
        )
    }

    fn child(&self, key: String, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { source: self.source, key, span: value.span(), value: value.get_ref() }
    }

    /// The entries of a table whose keys are the user's to choose, in the file's order.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Invalid> {
        let DeValue::Table(table) = self.value else { return Err(self.wrong_type("a table")) };
        let dot = if self.key.is_empty() { "" } else { "." };
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| {
                (&**key.get_ref(), self.child(format!("{}{dot}{}", self.key, key.get_ref()), value))
            })
            .collect();
        entries.sort_by_key(|(_, item)| item.span.start);
        Ok(entries)
    }

    /// Reads the value as a table, and refuses any key that is not `known`.
    pub fn table(&self, known: &[&str]) -> Result<TomlTable<'a>, Invalid> {
        let entries = self.entries()?;
        match entries.iter().find(|(key, _)| !known.contains(key)) {
            Some((key, item)) => {
                Err(item.error(format!("unknown key; {}", suggestion(key, known.iter().copied()))))
            }
            None => Ok(TomlTable { item: self.clone(), entries }),
        }
    }

    /// The elements of an array. A single value stands for an array of one.
    pub fn elements(&self) -> Vec<Self> {
        match self.value {
            DeValue::Array(array) => {
                array.iter().map(|value| self.child(self.key.clone(), value)).collect()
            }
            _ => vec![self.clone()],
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.value, DeValue::Array(_))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, DeValue::Table(_))
    }

    /// Reads a string or a number with `parse`.
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, Invalid> {
        let parsed = match self.value {
            DeValue::String(text) => parse(text),
            DeValue::Integer(_) | DeValue::Float(_) => {
                parse(&self.source.text[self.span.clone()].replace('_', ""))
            }
            _ => return Err(self.wrong_type("a string or a number")),
        };
        parsed.map_err(|why| self.error(why))
    }

    pub fn parse<T: FromStr<Err = Invalid>>(&self) -> Result<T, Invalid> {
        self.read(str::parse)
    }

    pub fn list<T: FromStr<Err = Invalid>>(&self) -> Result<Vec<T>, Invalid> {
        self.elements().iter().map(Self::parse).collect()
    }

    pub fn flag(&self) -> Result<bool, Invalid> {
        match self.value {
            DeValue::Boolean(flag) => Ok(*flag),
            _ => Err(self.wrong_type("true or false")),
        }
    }

    pub fn number<T>(&self, least: T, most: T) -> Result<T, Invalid>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        self.read(|text| {
            let number = text.parse().ok().filter(|number| (&least..=&most).contains(&number));
            number
                .ok_or_else(|| invalid!("{} is out of range: use {least} to {most}", quoted(text)))
        })
    }

    /// A bare number would be minutes to one reader and seconds to another, so it is refused.
    pub fn duration(&self) -> Result<Millis, Invalid> {
        self.read(|text| match text.trim().parse::<f64>() {
            Ok(number) if number != 0.0 => {
                Err(invalid!("{} needs a unit, as in \"{text}s\" or \"{text}m\"", quoted(text)))
            }
            _ => text.parse(),
        })
    }

    pub fn positive_duration(&self) -> Result<Millis, Invalid> {
        let duration = self.duration()?;
        if duration <= Millis::ZERO {
            return Err(self.error("use a duration above zero"));
        }
        Ok(duration)
    }

    pub fn at_least_a_second(&self) -> Result<Millis, Invalid> {
        let duration = self.duration()?;
        if duration < Millis::secs(1) {
            return Err(self.error("use a duration of 1s or more"));
        }
        Ok(duration)
    }

    pub fn absolute_path(&self) -> Result<String, Invalid> {
        self.read(|text| {
            if text.starts_with('/') && text.len() < 4096 && !text.contains('\0') {
                Ok(text.into())
            } else {
                Err(invalid!(
                    "{} is not a path: start it with /, and use under 4096 bytes",
                    quoted(text)
                ))
            }
        })
    }

    fn wrong_type(&self, wanted: &str) -> Invalid {
        self.error(format!("expected {wanted}, found {}", self.value.type_str()))
    }
}

impl<'a> TomlTable<'a> {
    pub fn get(&self, key: &str) -> Option<&TomlItem<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, item)| item)
    }

    pub fn require(&self, key: &str) -> Result<&TomlItem<'a>, Invalid> {
        self.get(key).ok_or_else(|| self.item.error(format!("add the missing key '{key}'")))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&TomlItem<'a>) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.get(key).map(read).transpose()
    }

    /// Overwrites `setting` if the key is present.
    pub fn set<T>(
        &self,
        key: &str,
        setting: &mut T,
        read: impl FnOnce(&TomlItem<'a>) -> Result<T, Invalid>,
    ) -> Result<(), Invalid> {
        if let Some(value) = self.optional(key, read)? {
            *setting = value;
        }
        Ok(())
    }

    /// The `[key.NAME]` tables.
    pub fn named(&self, key: &str) -> Result<Vec<(&'a str, TomlItem<'a>)>, Invalid> {
        Ok(self.optional(key, TomlItem::entries)?.unwrap_or_default())
    }

    /// The `[[key]]` tables.
    pub fn repeated(&self, key: &str) -> Vec<TomlItem<'a>> {
        self.get(key).map(TomlItem::elements).unwrap_or_default()
    }
}
