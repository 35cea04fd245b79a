//! What a job prefers, what it insists on, and how well some leases suit it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, Label, invalid, quoted};

const MAX_LABELS: usize = 32;

/// A place in a job's ranking, from 1 for its first choice. The default, 0, is no place at all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rank(pub u8);

impl Rank {
    pub const FIRST: Self = Self(1);
    /// As the worst rank that a search may settle for, this accepts every rank.
    pub const ANY: Self = Self(u8::MAX);
}

/// The places in its ranking that a job accepts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RankRange {
    pub best: Rank,
    pub worst: Rank,
}

impl RankRange {
    pub const ALL: Self = Self::down_to(Rank::ANY);

    pub const fn down_to(worst: Rank) -> Self {
        Self { best: Rank::FIRST, worst }
    }

    pub fn only(rank: Rank) -> Self {
        Self { best: rank, worst: rank }
    }

    /// Every rank that is worse than this one.
    pub fn below(rank: Rank) -> Self {
        Self { best: Rank(rank.0.saturating_add(1)), worst: Rank::ANY }
    }

    #[inline]
    pub fn contains(self, rank: Rank) -> bool {
        self.best <= rank && rank <= self.worst
    }
}

/// How well some leases suit a job, in millionths: the mean over their GPUs, or else nodes, of `0.9^(rank - 1)`.
/// Equation 1 of the TTCC paper, and the order in which a job compares allocations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Satisfaction(pub u32);

impl Satisfaction {
    pub const FULL: Self = Self(1_000_000);
    const BY_RANK: [u32; 256] = {
        let (mut worth, mut rank) = ([Self::FULL.0; 256], 2);
        while rank < worth.len() {
            worth[rank] = worth[rank - 1] * 9 / 10;
            rank += 1;
        }
        worth
    };

    #[inline]
    pub fn of(ranks: impl IntoIterator<Item = Rank>) -> Self {
        let add = |(sum, units): (u64, u64), rank: Rank| {
            (sum + u64::from(Self::BY_RANK[usize::from(rank.0)]), units + 1)
        };
        let (sum, units) = ranks.into_iter().fold((0, 0), add);
        sum.checked_div(units).map_or(Self::FULL, |mean| Self(mean as u32))
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / f64::from(Self::FULL.0)
    }
}

/// GPU types or node tags, best first; each tier is a tie. Anything else ranks last.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ranking(Vec<Vec<Label>>);

impl Ranking {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.0.iter().flatten()
    }

    /// The rank of a resource that `has` some labels.
    pub fn rank(&self, has: impl Fn(&Label) -> bool) -> Rank {
        let tier = self.0.iter().position(|tier| tier.iter().any(&has));
        Rank(tier.unwrap_or(self.0.len()) as u8 + 1)
    }
}

/// Hard requirements: every clause must be met, by any one of its GPU types or tags.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Constraint(Vec<Vec<Label>>);

impl Constraint {
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.0.iter().flatten()
    }

    pub fn allows(&self, has: impl Fn(&Label) -> bool) -> bool {
        self.0.iter().all(|clause| clause.iter().any(&has))
    }
}

fn parse_groups(text: &str, outer: &[char], inner: char) -> Result<Vec<Vec<Label>>, Invalid> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    if text.matches(|c| c == inner || outer.contains(&c)).count() >= MAX_LABELS {
        return Err(invalid!("{} is too long: name at most {MAX_LABELS} labels", quoted(text)));
    }
    text.split(outer).map(|group| group.split(inner).map(str::parse).collect()).collect()
}

fn join_groups(groups: &[Vec<Label>], outer: &str, inner: &str) -> String {
    groups.iter().map(|group| group.join(inner)).collect::<Vec<_>>().join(outer)
}

/// `h100,a100=a40`, or with `>` for the comma, as traces write it.
impl FromStr for Ranking {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_groups(text, &[',', '>'], '=').map(Self)
    }
}

/// `a100|h100`, with `&` between clauses.
impl FromStr for Constraint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_groups(text, &['&', ','], '|').map(Self)
    }
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&join_groups(&self.0, ",", "="))
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&join_groups(&self.0, "&", "|"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_share_a_rank_and_the_unnamed_rank_last() {
        let ranking: Ranking = "H100,a100=a40".parse().unwrap();
        let ranks = ["h100", "a100", "a40", "t4"].map(|gpu| ranking.rank(|l| &**l == gpu).0);
        assert_eq!(ranks, [1, 2, 2, 3]);
    }

    #[test]
    fn every_clause_of_a_constraint_must_hold() {
        let constraint: Constraint = "a|b&c".parse().unwrap();
        assert!(constraint.allows(|l| ["b", "c"].contains(&&**l)));
        assert!(!constraint.allows(|l| ["a", "b"].contains(&&**l)));
    }

    #[test]
    fn satisfaction_is_the_mean_of_decayed_ranks() {
        assert_eq!(Satisfaction::of([Rank(1), Rank(3)]), Satisfaction(905_000));
    }
}
