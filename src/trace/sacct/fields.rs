//! Dividing a row's text among sacct's columns.
//!
//! The delimiter cuts the text into pieces, of which there may be more than columns. A reading gives each
//! column one or more of them, in order, such that each column gets something that it could hold.

use itertools::Itertools;

use super::{COLUMNS, Header, count, limit, memory, tres};
use crate::trace::cell;
use crate::trace::row::unquote;

/// How many delimiters the fields of one row may hold.
pub const MAX_SURPLUS: usize = 500;
/// A time that sacct prints in seconds since 1970 has this many digits at least.
const EPOCH_DIGITS: usize = 9;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Whatever a user typed.
    Text,
    JobId,
    Time,
    Elapsed,
    Limit,
    Count,
    Memory,
    Tres,
    /// Of a user, an account or a QoS.
    Name,
    /// Several items, with commas between them.
    List,
    /// Anything else that Slurm itself writes.
    Value,
}

/// Whether names, and columns that we do not know, may hold anything. That is tried last, or no row with a
/// name beside a text would have only one reading.
#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    Usual,
    Lenient,
}

#[derive(Clone)]
pub enum Reading {
    /// A cell for each column.
    Only(Vec<String>),
    /// The readings differ in this column, which a replay needs.
    Ambiguous { column: String, one: String, other: String },
}

pub struct Fields<'a> {
    header: &'a Header,
    kinds: Vec<Kind>,
}

impl Kind {
    fn of(column: &str) -> Self {
        match column {
            "jobname" | "constraints" | "submitline" | "comment" | "admincomment"
            | "systemcomment" | "extra" | "workdir" | "wckey" | "container" | "stdin"
            | "stdout" | "stderr" | "licenses" | "reservation" | "mcslabel" => Self::Text,
            "jobid" | "jobidraw" => Self::JobId,
            "submit" | "eligible" | "start" | "end" => Self::Time,
            "elapsed" | "elapsedraw" => Self::Elapsed,
            "timelimit" | "timelimitraw" => Self::Limit,
            "ncpus" | "alloccpus" | "reqcpus" | "nnodes" | "allocnodes" => Self::Count,
            "reqmem" => Self::Memory,
            "reqtres" | "alloctres" => Self::Tres,
            "user" | "account" | "qos" => Self::Name,
            "partition" | "nodelist" | "flags" | "allocgres" | "reqgres" => Self::List,
            _ if column.starts_with("tresusage") => Self::List,
            _ => Self::Value,
        }
    }

    /// `is_joined` says that the text holds the delimiter.
    fn admits(self, text: &str, is_joined: bool, strictness: Strictness) -> bool {
        let text = unquote(text);
        let is_made_of = |marks: &str| {
            let is_plain = |c: char| c.is_alphanumeric() || marks.contains(c);
            strictness == Strictness::Lenient
                || if is_joined { text.chars().all(is_plain) } else { !text.contains('\n') }
        };
        match self {
            Self::Text => true,
            Self::Name => is_made_of("._-@"),
            Self::Value => is_made_of("._-:/+% "),
            Self::List => is_made_of("._-:/+% ,=[]()"),
            Self::JobId => is_job_id(text),
            Self::Time if cell::is_number(text) => text.len() >= EPOCH_DIGITS,
            Self::Time => cell::time_if_any(text).is_ok(),
            Self::Elapsed => cell::duration(text).is_ok(),
            Self::Count => count(text).is_ok(),
            // A step has none of the rest.
            _ if text.is_empty() => !is_joined,
            Self::Limit => limit(text).is_ok(),
            Self::Memory => memory(text, 1, 1).is_ok(),
            Self::Tres => {
                let mut names = text.split(',').map(|item| item.split('=').next());
                text.starts_with(char::is_alphabetic) && tres(text).is_ok() && names.all_unique()
            }
        }
    }
}

/// As in `7`, `7_3`, `7+1`, `7_[1-9%2]` or `7.batch`.
fn is_job_id(text: &str) -> bool {
    let (job, step) = text.split_once('.').unwrap_or((text, ""));
    let job = job.split_once('[').filter(|_| job.ends_with(']')).map_or(job, |(array, _)| array);
    job.starts_with(|c: char| c.is_ascii_digit())
        && job.chars().all(|c| c.is_ascii_digit() || "_+".contains(c))
        && step.chars().all(|c| c.is_alphanumeric() || "+.".contains(c))
}

impl<'a> Fields<'a> {
    pub fn new(header: &'a Header) -> Self {
        Self { header, kinds: header.names.iter().map(|name| Kind::of(name)).collect() }
    }

    pub fn width(&self) -> usize {
        self.kinds.len()
    }

    pub fn starts_with_text(&self) -> bool {
        self.kinds.first() == Some(&Kind::Text)
    }

    pub fn ends_with_text(&self) -> bool {
        self.kinds.last() == Some(&Kind::Text)
    }

    /// If so, a row's first line always has its id.
    pub fn has_id_before_texts(&self) -> bool {
        !self.kinds[..self.place_of(Kind::JobId)].contains(&Kind::Text)
    }

    /// The columns that hold what users have typed.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let names = self.header.names.iter().zip(&self.kinds);
        names.filter(|&(_, &kind)| kind == Kind::Text).map(|(name, _)| name.as_str())
    }

    fn place_of(&self, kind: Kind) -> usize {
        self.kinds.iter().position(|&own| own == kind).unwrap_or_default()
    }

    /// Whether the line could be a whole row of a site that has hashed its ids.
    pub fn is_whole_but_for_its_id(&self, pieces: &[String]) -> bool {
        let time = pieces.get(self.place_of(Kind::Time)).filter(|_| pieces.len() == self.width());
        time.is_some_and(|time| Kind::Time.admits(time, false, Strictness::Usual))
    }

    /// Whether the line has an id where only a row's first line would.
    pub fn starts_with_id(&self, pieces: &[String]) -> bool {
        let id = self.place_of(Kind::JobId);
        let fits = |at: usize| self.kinds[at].admits(&pieces[at], false, Strictness::Usual);
        self.has_id_before_texts() && id + 1 < pieces.len() && (0..=id).all(fits)
    }

    /// The doubt that two readings leave, if they differ in a column that a replay needs.
    pub fn conflict(&self, one: &Reading, other: &Reading) -> Option<Reading> {
        let (Reading::Only(one), Reading::Only(other)) = (one, other) else {
            return [one, other].into_iter().find(|it| !matches!(it, Reading::Only(_))).cloned();
        };
        let differs = |&at: &usize| {
            COLUMNS.contains(&self.header.names[at].as_str())
                && unquote(&one[at]) != unquote(&other[at])
        };
        (0..self.width()).find(differs).map(|at| Reading::Ambiguous {
            column: self.header.names[at].clone(),
            one: one[at].clone(),
            other: other[at].clone(),
        })
    }

    /// Whether the line starts a row, though that may be malformed or cut short.
    pub fn starts_a_row(&self, pieces: &[String]) -> bool {
        let fits = |at: usize| self.kinds[at].admits(&pieces[at], false, Strictness::Usual);
        let id = self.place_of(Kind::JobId);
        if pieces.len() < self.width() {
            return id + 1 < pieces.len() && (0..pieces.len() - 1).all(fits);
        }
        fits(id) || self.read(pieces, Strictness::Lenient).is_some()
    }

    /// Absent if there is no reading.
    pub fn read(&self, pieces: &[String], strictness: Strictness) -> Option<Reading> {
        let surplus = pieces.len().checked_sub(self.width()).filter(|&it| it <= MAX_SURPLUS)?;
        let whole = pieces.join(&self.header.delimiter);
        let gap = self.header.delimiter.len();
        let mut offsets = vec![0];
        for piece in pieces {
            offsets.push(offsets[offsets.len() - 1] + piece.len() + gap);
        }
        // A column's text, if the columns before it take `before` of the surplus, and with it they take `after`.
        let text = |column: usize, before: usize, after: usize| {
            &whole[offsets[column + before]..offsets[column + after + 1] - gap]
        };
        let fits = |column: usize, before: usize, after: usize| {
            self.kinds[column].admits(text(column, before, after), after > before, strictness)
        };

        // For each column, how much of the surplus those before it can take.
        let mut starts = vec![vec![0]];
        for column in 0..self.width() {
            let can_end = |&after: &usize| {
                starts[column].iter().any(|&before| before <= after && fits(column, before, after))
            };
            starts.push(
                Some((0..=surplus).filter(can_end).collect_vec()).filter(|it| !it.is_empty())?,
            );
        }
        // Going back from the row's end keeps only the steps that are part of a whole reading.
        let mut ends = vec![*starts.pop()?.last().filter(|&&taken| taken == surplus)?];
        let mut cells = vec![String::new(); self.width()];
        for (column, starts) in starts.iter().enumerate().rev() {
            let steps = starts.iter().copied().cartesian_product(ends.iter().copied());
            let steps = steps
                .filter(|&(before, after)| before <= after && fits(column, before, after))
                .collect_vec();
            let mut texts = steps.iter().map(|&(before, after)| text(column, before, after));
            let one = texts.next()?;
            let name = &self.header.names[column];
            if let Some(other) = texts.find(|&other| other != one)
                && COLUMNS.contains(&name.as_str())
            {
                let column = name.clone();
                return Some(Reading::Ambiguous { column, one: one.into(), other: other.into() });
            }
            cells[column] = one.into();
            ends = steps.iter().map(|&(before, _)| before).dedup().collect();
        }
        Some(Reading::Only(cells))
    }
}
