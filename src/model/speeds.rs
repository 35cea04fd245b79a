//! How fast a job runs on each type of GPU.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Invalid, Label, Lease, Millis, Rank, invalid, quoted};

const MILLION: f64 = 1e6;
const MAX_TYPES: usize = 32;

/// Work that takes an hour at speed 1 takes half an hour at speed 2. It is held in millionths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Speed(u32);

impl Speed {
    pub const ONE: Self = Self(MILLION as u32);
    pub const LEAST: f64 = 0.001;
    pub const MOST: f64 = 1000.0;

    /// The nearest speed that is allowed.
    pub fn near(value: f64) -> Self {
        Self((value.clamp(Self::LEAST, Self::MOST) * MILLION).round() as u32)
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / MILLION
    }

    /// How long `work` takes. It is rounded up, so that a plan made with it never falls short.
    pub fn time_for(self, work: Millis) -> Millis {
        if self == Self::ONE { work } else { Millis((work.0 as f64 / self.as_f64()).ceil() as i64) }
    }

    /// How much work is done in `time`, rounded down.
    pub fn work_in(self, time: Millis) -> Millis {
        if self == Self::ONE { time } else { Millis((time.0 as f64 * self.as_f64()) as i64) }
    }
}

impl FromStr for Speed {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let value =
            text.trim().parse().ok().filter(|value| (Self::LEAST..=Self::MOST).contains(value));
        value.map(Self::near).ok_or_else(|| {
            invalid!(
                "{} is not a speed: use a number from {} to {}, or leave the type out if the job cannot use it",
                quoted(text),
                Self::LEAST,
                Self::MOST
            )
        })
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

/// A speed for each GPU type that a job may use. Empty for a job that gives none, which may use any type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Speeds {
    /// The fastest first.
    listed: Vec<(Label, Speed)>,
    /// For every other type, which the job does not use if this is absent.
    others: Option<Speed>,
}

impl Speeds {
    pub fn new(listed: impl IntoIterator<Item = (Label, Speed)>, others: Option<Speed>) -> Self {
        let mut listed: Vec<_> = listed.into_iter().collect();
        listed.sort_by_key(|(gpu_type, speed)| (Reverse(*speed), gpu_type.clone()));
        Self { listed, others }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.others.is_none()
    }

    pub fn listed(&self) -> &[(Label, Speed)] {
        &self.listed
    }

    pub fn others(&self) -> Option<Speed> {
        self.others
    }

    /// Absent if the job does not use the type.
    pub fn on(&self, gpu_type: &Label) -> Option<Speed> {
        if self.is_empty() {
            return Some(Speed::ONE);
        }
        let found = self.listed.iter().find(|(listed, _)| listed == gpu_type);
        found.map(|&(_, speed)| speed).or(self.others)
    }

    /// A job goes at the pace of its slowest card.
    pub fn on_leases(&self, leases: &[Lease]) -> Speed {
        let cards = leases.iter().flat_map(|lease| &lease.gpus);
        cards.filter_map(|card| self.on(&card.kind)).min().unwrap_or(Speed::ONE)
    }

    pub fn fastest(&self) -> Speed {
        self.all().max().unwrap_or(Speed::ONE)
    }

    pub fn slowest(&self) -> Speed {
        self.all().min().unwrap_or(Speed::ONE)
    }

    /// The type's place in the ranking that the speeds imply, in which equal speeds tie.
    pub fn rank(&self, gpu_type: &Label) -> Option<Rank> {
        let own = self.on(gpu_type)?;
        let mut faster: SmallVec<[_; 8]> = self.all().filter(|&speed| speed > own).collect();
        faster.sort_unstable();
        faster.dedup();
        Some(Rank(faster.len() as u8 + 1))
    }

    /// The same types, each with its speed passed through `change`.
    pub fn map(&self, mut change: impl FnMut(Speed) -> Speed) -> Self {
        let others = self.others.map(&mut change);
        Self::new(
            self.listed.iter().map(|(gpu_type, speed)| (gpu_type.clone(), change(*speed))),
            others,
        )
    }

    /// As a trace's cell has them, which needs no quotes in CSV.
    pub fn as_cell(&self) -> String {
        self.to_string().replace(',', "|").replace('=', ":")
    }

    fn all(&self) -> impl Iterator<Item = Speed> {
        self.listed.iter().map(|&(_, speed)| speed).chain(self.others)
    }
}

/// `h100=2.4,a100=1,*=0.2`, or `h100:2.4|a100:1` as traces write it.
impl FromStr for Speeds {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        if text.split([',', '|']).count() > MAX_TYPES {
            return Err(invalid!("{} is too long: give at most {MAX_TYPES} speeds", quoted(text)));
        }
        let mut listed: Vec<(Label, Speed)> = Vec::new();
        let mut others = None;
        for entry in text.split([',', '|']) {
            let (name, speed) = entry.rsplit_once(['=', ':']).ok_or_else(|| {
                invalid!(
                    "{} is not TYPE=SPEED: use a form such as h100=2.4,a100=1,t4=0.3",
                    quoted(entry)
                )
            })?;
            let speed = speed.parse()?;
            let is_repeat = if name.trim() == "*" {
                others.replace(speed).is_some()
            } else {
                let gpu_type = name.parse()?;
                let is_repeat = listed.iter().any(|(earlier, _)| *earlier == gpu_type);
                listed.push((gpu_type, speed));
                is_repeat
            };
            if is_repeat {
                return Err(invalid!("{} has two speeds: give it one", quoted(name.trim())));
            }
        }
        Ok(Self::new(listed, others))
    }
}

impl fmt::Display for Speeds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = self.listed.iter().map(|(gpu_type, speed)| format!("{gpu_type}={speed}"));
        let others = self.others.map(|speed| format!("*={speed}"));
        f.pad(&listed.chain(others).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speeds_imply_a_ranking_and_leave_out_the_types_that_they_do_not_name() {
        let ranks = |text: &str| {
            let speeds: Speeds = text.parse().unwrap();
            ["h100", "a100", "a40", "t4"].map(|name| Some(speeds.rank(&Label::literal(name))?.0))
        };
        assert_eq!(ranks("a40=1, H100 = 2.4,a100=1"), [Some(1), Some(2), Some(2), None]);
        assert_eq!(ranks("t4:0.1|*:0.5|h100:2"), [Some(1), Some(2), Some(2), Some(3)]);
    }

    #[test]
    fn a_bad_speed_is_refused_by_name() {
        let cases = [
            ("t4=0", "'0' is not a speed"),
            ("t4=-1", "'-1' is not a speed"),
            ("t4=NaN", "'NaN' is not a speed"),
            ("t4=inf", "'inf' is not a speed"),
            ("t4=fast", "'fast' is not a speed"),
            ("t4", "'t4' is not TYPE=SPEED"),
            ("t4=1,T4=2", "'T4' has two speeds"),
        ];
        for (text, cause) in cases {
            assert!(text.parse::<Speeds>().unwrap_err().0.starts_with(cause), "{text}");
        }
    }
}
