//! The policies by name, with how each chooses a job's node.

use std::fmt;
use std::str::FromStr;

use super::Policy;
use crate::model::{Invalid, PlacementSetting, invalid, quoted, suggestion};
use crate::sched::place::NodeScorer;
use crate::sched::state::PoolPolicy;

/// The order in which users see the policies, the default first. Any other follows these, by name.
const LISTED_FIRST: [&str; 15] = [
    "ttcc",
    "fcfs",
    "sjf",
    "easy",
    "conservative",
    "qos-preempt",
    "qos-share",
    "ttcc-paper",
    "epvm",
    "epvm-far",
    "tetris",
    "tetris-far",
    "lyapunov",
    "drf",
    "filter-score",
];

/// A policy that can be chosen by name. Each policy's file registers its own, with `inventory::submit!`.
#[derive(Clone, Copy)]
pub struct PolicyKind {
    pub(super) name: &'static str,
    pub(super) scorer: ScorerSource,
    pub(super) build: fn() -> Box<dyn Policy>,
}

inventory::collect!(PolicyKind);

/// Who chooses a job's node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ScorerSource {
    /// The cluster file's `placement`, since the policy is only an order of jobs.
    Setting,
    Fixed(Placement),
}

/// How jobs are placed, unless the policy says otherwise for one of them.
#[derive(Clone, Copy, PartialEq)]
pub struct Placement {
    pub scorer: NodeScorer,
    pub pool_policy: PoolPolicy,
}

impl Placement {
    /// The first node with room, and pooled memory for whatever that node lacks.
    pub(super) const DEFAULT: Self =
        Self { scorer: NodeScorer::FirstFit, pool_policy: PoolPolicy::AS_NEEDED };

    pub(super) const fn of(setting: PlacementSetting) -> Self {
        match setting {
            PlacementSetting::FirstFit => Self::DEFAULT,
            PlacementSetting::LocalFirst => {
                Self { scorer: NodeScorer::LocalFirst, ..Self::DEFAULT }
            }
            PlacementSetting::BestFit => Self { scorer: NodeScorer::BestFit, ..Self::DEFAULT },
            PlacementSetting::Epvm => {
                Self { scorer: NodeScorer::Epvm, pool_policy: PoolPolicy::NEVER }
            }
            PlacementSetting::EpvmFar => Self { scorer: NodeScorer::Epvm, ..Self::DEFAULT },
            PlacementSetting::Fastest => Self { scorer: NodeScorer::Preferred, ..Self::DEFAULT },
        }
    }
}

impl PolicyKind {
    pub fn all() -> impl Iterator<Item = Self> {
        let mut all: Vec<Self> = inventory::iter::<Self>().copied().collect();
        all.sort_by_key(|kind| {
            let position = LISTED_FIRST.iter().position(|&name| name == kind.name);
            (position.unwrap_or(LISTED_FIRST.len()), kind.name)
        });
        all.into_iter()
    }

    /// A policy that is spelled in our own source.
    pub fn named(name: &'static str) -> Self {
        name.parse().expect("the name of a registered policy")
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// Whether it is only an order of jobs, and leaves the node to a [`PlacementSetting`].
    pub fn takes_placement(self) -> bool {
        self.scorer == ScorerSource::Setting
    }

    pub(in crate::sched) fn build(self) -> Box<dyn Policy> {
        (self.build)()
    }

    pub(in crate::sched) fn placement(self, setting: PlacementSetting) -> Placement {
        match self.scorer {
            ScorerSource::Setting => Placement::of(setting),
            ScorerSource::Fixed(placement) => placement,
        }
    }
}

impl PartialEq for PolicyKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Default for PolicyKind {
    fn default() -> Self {
        Self::named(LISTED_FIRST[0])
    }
}

impl fmt::Debug for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl FromStr for PolicyKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::all().find(|kind| kind.name.eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let remedy = suggestion(text, Self::all().map(Self::name));
            invalid!("{} is not a policy; {remedy}", quoted(text))
        })
    }
}

#[test]
fn every_listed_policy_is_registered_once_and_comes_in_its_place() {
    let names: Vec<_> = PolicyKind::all().map(PolicyKind::name).collect();
    assert_eq!(names[..LISTED_FIRST.len()], LISTED_FIRST);
    assert!(names.windows(2).all(|pair| pair[0] != pair[1]), "{names:?}");
}
