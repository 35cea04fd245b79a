//! The `ulimit`s that a job takes from the shell that submitted it.
//!
//! They travel in one variable of the job's environment, as Slurm's do, so that jobs which share an
//! environment store them once.

use std::str::FromStr;

use rustix::process::{Resource, getrlimit};

use super::{Invalid, invalid, quoted, suggestion};

/// Its value is a list such as `STACK:8388608,AS:unlimited`. The job itself never sees it.
pub const LIMITS_VARIABLE: &str = "TTCC_PROCESS_LIMITS";
const UNLIMITED: &str = "unlimited";

/// Each limit, by Slurm's name for it.
const LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::As),
    ("CORE", Resource::Core),
    ("CPU", Resource::Cpu),
    ("DATA", Resource::Data),
    ("FSIZE", Resource::Fsize),
    ("MEMLOCK", Resource::Memlock),
    ("NOFILE", Resource::Nofile),
    ("NPROC", Resource::Nproc),
    ("RSS", Resource::Rss),
    ("STACK", Resource::Stack),
];

/// The value of `--propagate`: which limits the job takes from its submitter.
#[derive(Debug, Clone, PartialEq)]
pub struct Propagate(Vec<(&'static str, Resource)>);

/// A login shell's limit on locked memory is too low for RDMA, so a job keeps its node's.
impl Default for Propagate {
    fn default() -> Self {
        Self(LIMITS.into_iter().filter(|&(_, limit)| limit != Resource::Memlock).collect())
    }
}

impl FromStr for Propagate {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.trim().to_ascii_uppercase();
        let find = |word: &str| {
            LIMITS.into_iter().find(|(name, _)| *name == word).ok_or_else(|| {
                let known = LIMITS.iter().map(|(name, _)| *name).chain(["ALL", "NONE"]);
                invalid!("{} is not a limit; {}", quoted(word), suggestion(word, known))
            })
        };
        match upper.as_str() {
            "" | "ALL" => Ok(Self(LIMITS.into())),
            "NONE" => Ok(Self(Vec::new())),
            list => list.split(',').map(find).collect::<Result<_, _>>().map(Self),
        }
    }
}

impl Propagate {
    /// The `NAME=VALUE` that carries this process's own soft limits.
    pub fn variable(&self) -> String {
        let entry = |&(name, limit): &(&str, Resource)| match getrlimit(limit).current {
            Some(value) => format!("{name}:{value}"),
            None => format!("{name}:{UNLIMITED}"),
        };
        format!("{LIMITS_VARIABLE}={}", self.0.iter().map(entry).collect::<Vec<_>>().join(","))
    }
}

/// The soft limits in a value of [`LIMITS_VARIABLE`], where `None` is no limit.
pub fn read_limits(text: &str) -> impl Iterator<Item = (Resource, Option<u64>)> {
    text.split(',').take(LIMITS.len()).filter_map(|entry| {
        let (name, value) = entry.split_once(':')?;
        let (_, limit) = LIMITS.into_iter().find(|(known, _)| *known == name)?;
        let value = if value == UNLIMITED { None } else { Some(value.parse().ok()?) };
        Some((limit, value))
    })
}
