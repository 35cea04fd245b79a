//! Slurm's files as lines of `Key=Value` pairs.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::config::{MAX_FILE_MIB, decode, read_at_most, shown};
use crate::model::{Invalid, Millis, invalid, printable, quoted};

const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 20;
const MAX_LINES: usize = 1_000_000;

#[derive(Clone)]
pub struct Line {
    /// As in `slurm.conf:12`.
    place: String,
    /// The key of its first pair, which says what the line is about.
    kind: String,
    /// Those that have not been taken.
    pairs: Vec<(String, String)>,
    omissions: Vec<String>,
}

impl Line {
    fn new(place: String, pairs: Vec<(String, String)>) -> Self {
        Self {
            place,
            kind: pairs.first().map(|(key, _)| key.clone()).unwrap_or_default(),
            pairs,
            omissions: Vec::new(),
        }
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.eq_ignore_ascii_case(kind)
    }

    pub fn error(&self, why: impl Display) -> Invalid {
        invalid!("{}: {why}", self.place)
    }

    /// Takes the key's last value.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.pairs
            .extract_if(.., |(own, _)| own.eq_ignore_ascii_case(key))
            .last()
            .map(|(_, value)| value)
    }

    pub fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.take(key)
            .map(|text| parse(&text).map_err(|why| self.error(format_args!("{key}: {why}"))))
            .transpose()
    }

    pub fn number(&mut self, key: &str) -> Result<Option<u32>, Invalid> {
        self.read(key, |text| {
            text.parse()
                .map_err(|_| invalid!("{} is not a count: use a whole number", quoted(text)))
        })
    }

    /// A time in Slurm's forms, as the cluster file writes it. It is absent if it is `INFINITE` or zero.
    pub fn duration(&mut self, key: &str, bare: Millis) -> Result<Option<String>, Invalid> {
        let span = self.read(key, |text| {
            if text.eq_ignore_ascii_case("none") {
                Ok(None)
            } else {
                Millis::parse_limit(text, bare)
            }
        })?;
        Ok(span.flatten().map(|span| span.to_string()))
    }

    /// Lists a setting that was taken, and cannot be carried over as it is.
    pub fn omit(&mut self, setting: impl Display, remedy: impl Display) {
        self.omissions.push(format!(
            "{}: {}",
            self.place,
            printable(&format!("{setting}: {remedy}"))
        ));
    }

    /// Takes the key if it is there, and lists it unless it has one of the `harmless` values.
    pub fn omit_key(&mut self, key: &str, harmless: &[&str], remedy: &str) {
        if let Some(value) = self
            .take(key)
            .filter(|value| !harmless.iter().any(|own| own.eq_ignore_ascii_case(value)))
        {
            self.omit(format_args!("{key}={value}"), remedy);
        }
    }

    /// Gives the line every pair of a `DEFAULT` line's that it does not have.
    pub fn inherit(&mut self, defaults: &[(String, String)]) {
        let lacks = |(key, _): &&(String, String)| {
            self.pairs.iter().all(|(own, _)| !own.eq_ignore_ascii_case(key))
        };
        let inherited: Vec<_> = defaults.iter().filter(lacks).cloned().collect();
        self.pairs.extend(inherited);
    }

    pub fn take_all(&mut self) -> Vec<(String, String)> {
        std::mem::take(&mut self.pairs)
    }

    pub fn into_omissions(mut self) -> Vec<String> {
        for (key, value) in self.take_all() {
            self.omit(format_args!("{key}={value}"), "ttcc has no such setting");
        }
        self.omissions
    }
}

/// Calls `visit` with each line of this `kind` and its name, after the `DEFAULT` lines above it have been applied.
pub fn for_each_named(
    lines: &mut [Line],
    kind: &str,
    mut visit: impl FnMut(usize, String, &mut Line) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let mut defaults = Vec::new();
    for (index, line) in lines.iter_mut().enumerate().filter(|(_, line)| line.is(kind)) {
        let name = line.take(kind).unwrap_or_default();
        line.inherit(&defaults);
        if name.eq_ignore_ascii_case("default") {
            defaults = line.take_all();
        } else {
            visit(index, name, line)?;
        }
    }
    Ok(())
}

fn read_text(path: &Path) -> Result<String, String> {
    let bytes = read_at_most(path, MAX_FILE_MIB)
        .map_err(|why| format!("cannot read {}: {why}; check its path", shown(path)))?;
    Ok(decode(&bytes).into())
}

/// Reads `slurm.conf` or `gres.conf`, with the files that it includes.
pub fn read_conf(path: &Path) -> Result<Vec<Line>, Invalid> {
    let mut reader = ConfReader::default();
    reader.read(path, &read_text(path).map_err(Invalid)?)?;
    Ok(reader.lines)
}

#[derive(Default)]
struct ConfReader {
    lines: Vec<Line>,
    /// The files that are being read, each of which includes the next.
    open: Vec<PathBuf>,
    files_read: usize,
}

impl ConfReader {
    fn read(&mut self, path: &Path, text: &str) -> Result<(), Invalid> {
        self.open.push(path.canonicalize().unwrap_or(path.into()));
        self.files_read += 1;
        for (number, text) in logical_lines(text) {
            let place = format!("{}:{number}", shown(path));
            match text.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    self.include(path, name.trim().trim_matches('"'), &place)?
                }
                _ if self.lines.len() >= MAX_LINES => {
                    return Err(invalid!(
                        "{place}: there are over {MAX_LINES} lines: write nodes as ranges"
                    ));
                }
                _ => {
                    let pairs = read_pairs(&text).map_err(|why| invalid!("{place}: {why}"))?;
                    self.lines.push(Line::new(place, pairs));
                }
            }
        }
        self.open.pop();
        Ok(())
    }

    fn include(&mut self, from: &Path, name: &str, place: &str) -> Result<(), Invalid> {
        let cluster = self
            .lines
            .iter()
            .find(|line| line.is("ClusterName"))
            .map_or("", |line| &line.pairs[0].1);
        let path = from.with_file_name(name.replace("%c", cluster));
        if path.canonicalize().is_ok_and(|path| self.open.contains(&path)) {
            return Err(invalid!("{place}: {} includes itself: remove this Include", shown(&path)));
        }
        if self.open.len() >= MAX_DEPTH || self.files_read >= MAX_FILES {
            return Err(invalid!(
                "{place}: at most {MAX_FILES} files may be included, {MAX_DEPTH} deep: join some"
            ));
        }
        self.read(&path, &read_text(&path).map_err(|why| invalid!("{place}: {why}"))?)
    }
}

/// The lines that are not blank, without their comments and joined where one ends in `\`. Each has the
/// number of its first part.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut goes_on = false;
    for (number, line) in (1..).zip(text.lines()) {
        let comment = line
            .match_indices('#')
            .map(|(place, _)| place)
            .find(|&place| !line[..place].ends_with('\\'));
        let line = line[..comment.unwrap_or(line.len())].trim_end().replace("\\#", "#");
        let part = line.strip_suffix('\\').unwrap_or(&line);
        match lines.last_mut() {
            Some((_, start)) if goes_on => *start += part,
            _ => lines.push((number, part.trim_start().into())),
        }
        goes_on = line.ends_with('\\');
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}

fn read_pairs(mut text: &str) -> Result<Vec<(String, String)>, String> {
    let mut pairs = Vec::new();
    while !text.trim().is_empty() {
        let split = text.split_once('=').map(|(key, rest)| (key.trim(), rest));
        let Some((key, rest)) = split.filter(|(key, _)| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        }) else {
            let word = text.split_whitespace().next().unwrap_or_default();
            return Err(format!("{} is not a setting: write Key=Value", quoted(word)));
        };
        // Spaces may surround the `=`, but in `Nodes= Default=YES` the first value is empty.
        let next_is_pair = rest.starts_with(char::is_whitespace)
            && rest.split_whitespace().next().is_some_and(|word| word.contains('='));
        let rest = if next_is_pair && !pairs.is_empty() { rest } else { rest.trim_start() };
        let (value, rest) = match rest.strip_prefix('"') {
            Some(inside) => inside
                .split_once('"')
                .ok_or(format!("the value of {key} has no closing quote: add one"))?,
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        pairs.push((key.into(), value.into()));
        text = rest;
    }
    Ok(pairs)
}

/// Reads what `sacctmgr dump` writes. `User - 'ada':Fairshare=2` has the pairs `User=ada` and `Fairshare=2`.
pub fn read_dump(path: &Path) -> Result<Vec<Line>, Invalid> {
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(read_text(path).map_err(Invalid)?.lines()) {
        let place = format!("{}:{number}", shown(path));
        if !text.trim().is_empty() && !text.trim_start().starts_with('#') {
            let pairs = read_dump_pairs(text).ok_or_else(|| invalid!("{place}: this is not a line of `sacctmgr dump`: write it as in Account - 'name':Fairshare=1"))?;
            lines.push(Line::new(place, pairs));
        }
    }
    Ok(lines)
}

fn read_dump_pairs(text: &str) -> Option<Vec<(String, String)>> {
    let (kind, mut rest) = text.split_once('-')?;
    let mut key = kind.trim();
    let mut pairs = Vec::new();
    loop {
        rest = rest.trim_start();
        // A colon ends a value, unless it is within a time or in the name of a type of GPU.
        let ends_value = |&(place, _): &(usize, &str)| {
            let starts_key = rest[place + 1..].starts_with(|c: char| c.is_ascii_alphabetic());
            starts_key
                && !rest[..place]
                    .rsplit([',', '='])
                    .next()
                    .is_some_and(|name| name.starts_with("gres/"))
        };
        let (value, after) = match rest.chars().next() {
            Some(quote @ ('\'' | '"')) => rest[1..].split_once(quote)?,
            _ => rest.split_at(
                rest.match_indices(':').find(ends_value).map_or(rest.len(), |(place, _)| place),
            ),
        };
        pairs.push((key.into(), value.trim().into()));
        if after.trim().is_empty() {
            return Some(pairs);
        }
        (key, rest) = after.strip_prefix(':')?.split_once('=')?;
    }
}
