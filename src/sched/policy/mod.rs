//! The policies. A new one is a file here and a line in [`POLICIES`].

mod conservative;
mod easy;
mod paper;
mod qos;
mod strict;
mod ttcc;

use std::fmt;
use std::str::FromStr;

use super::board::Entry;
use super::draft::Draft;
use crate::model::{Invalid, Lease, Span, invalid, quoted, suggestion};

/// An order of jobs and a way of placing them. It keeps its own index of the queue. After a
/// restart it is given the waiting jobs again, and anything else that it remembered is gone.
pub trait Policy: Send {
    fn enqueue(&mut self, entry: &Entry);

    /// Called for every job that leaves the queue, including those that [`Self::plan`] started.
    fn dequeue(&mut self, entry: &Entry);

    /// One pass.
    fn plan(&mut self, draft: &mut Draft);

    /// An attempt has ended after holding `leases` for `ran`.
    fn released(&mut self, _entry: &Entry, _leases: &[Lease], _ran: Span) {}

    /// Whether it wants a pass after every single release, as well as after each batch of events.
    fn plans_on_each_release(&self) -> bool {
        false
    }
}

/// A policy, by name.
#[derive(Clone, Copy)]
pub struct PolicyKind {
    name: &'static str,
    build: fn() -> Box<dyn Policy>,
}

const fn kind(name: &'static str, build: fn() -> Box<dyn Policy>) -> PolicyKind {
    PolicyKind { name, build }
}

/// The default comes first.
const POLICIES: &[PolicyKind] = &[
    kind("ttcc", || Box::<ttcc::Ttcc>::default()),
    kind("fcfs", || Box::new(strict::Strict::by_arrival())),
    kind("sjf", || Box::new(strict::Strict::by_length())),
    kind("easy", || Box::<easy::Easy>::default()),
    kind("conservative", || Box::<conservative::Conservative>::default()),
    kind("qos-preempt", || Box::<qos::Preempt>::default()),
    kind("qos-share", || Box::<qos::Share>::default()),
    kind("ttcc-paper", || Box::<paper::Paper>::default()),
];

impl PolicyKind {
    pub fn all() -> impl Iterator<Item = Self> {
        POLICIES.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn build(self) -> Box<dyn Policy> {
        (self.build)()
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
