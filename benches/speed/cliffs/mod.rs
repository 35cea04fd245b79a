//! Ordinary work at one size and at ten times that. Each line gives both costs, and their ratios.

pub mod arrays;
pub mod dependencies;
pub mod history;
pub mod readers;
pub mod replays;
pub mod reservations;
pub mod steps;

use crate::cost::Cost;
use crate::measure::{Target, report};

/// How much more ten times the size may cost.
const LINEAR: f64 = 12.0;
/// The same where it is the queue that is ten times as deep.
const DEEPER_QUEUE: f64 = 15.0;
/// How much more a job may cost for being of a special kind.
const SPECIAL_KIND: f64 = 10.0;

fn report_client(cost: Cost) {
    report("  The client's memory (MiB)", cost.mib, Target::Under(100.0));
}
