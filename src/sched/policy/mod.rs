//! The policies. A new one is a file here and a line in [`POLICIES`].

mod conservative;
mod drf;
mod easy;
mod fifos;
mod filter_score;
mod lyapunov;
mod paper;
mod qos;
mod strict;
mod tetris;
mod ttcc;

use std::fmt;
use std::str::FromStr;

use dyn_clone::DynClone;

use super::job_info::JobInfo;
use super::place::NodeScorer;
use super::pool_policy::PoolPolicy;
use super::state::SchedState;
use super::txn::PassTxn;
use crate::model::{Invalid, Lease, Millis, PlacementSetting, Time, invalid, quoted, suggestion};
use ScorerSource::{Fixed, Open, Own, Spread};
use strict::Strict;

/// An order of jobs and a way of placing them. It keeps its own index of the queue. After a
/// restart it is given the waiting jobs again, and anything else that it remembered is gone.
pub trait Policy: Send + DynClone {
    fn enqueue(&mut self, info: &JobInfo);

    /// Called for every job that leaves the queue, including those that [`Self::plan`] started.
    fn dequeue(&mut self, info: &JobInfo);

    /// One pass.
    fn plan(&mut self, txn: &mut PassTxn);

    /// An attempt has ended after holding `leases` for `ran`.
    fn released(&mut self, _entry: &JobInfo, _leases: &[Lease], _ran: Millis) {}

    /// When the job starts at the latest, whatever arrives, while jobs keep to their limits.
    fn guarantee(&self, _entry: &JobInfo, _board: &SchedState, _now: Time) -> Option<Time> {
        None
    }

    /// What it tunes by feedback, if anything.
    fn weight(&self) -> Option<f64> {
        None
    }

    /// Whether it wants a pass after every single release, as well as after each batch of events.
    fn plans_on_each_release(&self) -> bool {
        false
    }
}

dyn_clone::clone_trait_object!(Policy);

/// A policy, by name.
#[derive(Clone, Copy)]
pub struct PolicyKind {
    name: &'static str,
    placing: ScorerSource,
    build: fn() -> Box<dyn Policy>,
}

/// Who chooses a job's node.
#[derive(Clone, Copy, PartialEq)]
enum ScorerSource {
    /// The administrator, since the policy is only an order of jobs.
    Open,
    Fixed(PlacementSetting),
    /// The policy, on these terms.
    Own(PoolPolicy),
    /// The emptiest and most even node.
    Spread,
}

const fn kind(
    name: &'static str,
    placing: ScorerSource,
    build: fn() -> Box<dyn Policy>,
) -> PolicyKind {
    PolicyKind { name, placing, build }
}

/// The default comes first.
const POLICIES: &[PolicyKind] = &[
    kind("ttcc", Own(PoolPolicy::AS_NEEDED), || Box::<ttcc::Ttcc>::default()),
    kind("fcfs", Open, || Box::new(Strict::by_arrival())),
    kind("sjf", Open, || Box::new(Strict::by_length())),
    kind("easy", Open, || Box::<easy::Easy>::default()),
    kind("conservative", Open, || Box::<conservative::Conservative>::default()),
    kind("qos-preempt", Open, || Box::<qos::Preempt>::default()),
    kind("qos-share", Open, || Box::<qos::Share>::default()),
    kind("ttcc-paper", Own(PoolPolicy::AS_NEEDED), || Box::<paper::Paper>::default()),
    kind("epvm", Fixed(PlacementSetting::Epvm), || Box::new(Strict::by_arrival())),
    kind("epvm-far", Fixed(PlacementSetting::EpvmFar), || Box::new(Strict::by_arrival())),
    kind("tetris", Own(PoolPolicy::NEVER), || Box::<tetris::Tetris>::default()),
    kind("tetris-far", Own(PoolPolicy::AS_NEEDED), || Box::<tetris::Tetris>::default()),
    kind("lyapunov", Open, || Box::<lyapunov::Lyapunov>::default()),
    kind("drf", Open, || Box::<drf::Drf>::default()),
    kind("filter-score", Spread, || Box::<filter_score::FilterScore>::default()),
];

impl PolicyKind {
    pub fn all() -> impl Iterator<Item = Self> {
        POLICIES.iter().copied()
    }

    /// A policy that is spelled in our own source.
    pub fn named(name: &'static str) -> Self {
        name.parse().expect("a name from the list of policies")
    }

    /// `ttcc` with every shortcut, and with none.
    #[cfg(test)]
    pub const TTCC_LAZY_AND_PLAIN: [Self; 2] = [
        kind("ttcc", Own(PoolPolicy::AS_NEEDED), || Box::new(ttcc::Ttcc::lazy())),
        kind("ttcc", Own(PoolPolicy::AS_NEEDED), || Box::new(ttcc::Ttcc::plain())),
    ];

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn build(self) -> Box<dyn Policy> {
        (self.build)()
    }

    /// Whether it is only an order of jobs, and leaves the node to a [`PlacementSetting`].
    pub fn takes_placement(self) -> bool {
        self.placing == Open
    }

    pub(super) fn placing(self, chosen: PlacementSetting) -> (NodeScorer, PoolPolicy) {
        let placement = match self.placing {
            Open => chosen,
            Fixed(placement) => placement,
            Own(spill) => return (NodeScorer::FirstFit, spill),
            Spread => return (NodeScorer::Spread, PoolPolicy::AS_NEEDED),
        };
        (
            placement.into(),
            if placement == PlacementSetting::Epvm {
                PoolPolicy::NEVER
            } else {
                PoolPolicy::AS_NEEDED
            },
        )
    }
}

impl PartialEq for PolicyKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Default for PolicyKind {
    fn default() -> Self {
        POLICIES[0]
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
            invalid!(
                "{} is not a policy; {}",
                quoted(text),
                suggestion(text, Self::all().map(Self::name))
            )
        })
    }
}
