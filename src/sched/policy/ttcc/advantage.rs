//! Why one waiting job starts before another, for `ttctl why`.

use super::priority::{Merit, Tier, handicap};
use super::speed::Experience;
use crate::sched::pass::View;
use crate::sched::policy::{Advantage, Rivals};
use crate::sched::state::Standings;

/// `is_overdue` says whether the guard is keeping room for the job that is ahead.
pub fn of(
    rivals: Rivals,
    is_overdue: bool,
    experience: &Experience,
    standings: &Standings,
    view: View,
) -> Advantage {
    let Rivals { ahead, behind, nodes, .. } = rivals;
    let starts_at_home = |job| nodes.iter().all(|&node| view.is_at_home(job, node));
    if ahead.priority > behind.priority {
        return Advantage::AdminPriority;
    }
    if Tier::of(ahead) > Tier::of(behind) {
        return Advantage::RegularClass;
    }
    if ahead.tenancy == behind.tenancy {
        return Advantage::SameUser;
    }
    if starts_at_home(ahead) && !starts_at_home(behind) {
        return Advantage::OwnNodes;
    }
    let merit = |job| experience.predicted_merit(job, view).unwrap_or_else(|| Merit::of(job, view));
    let by_merit = merit(ahead).doublings() - merit(behind).doublings();
    let by_standing =
        standings.between(ahead.tenancy, behind.tenancy).map_or(0.0, |(ahead, behind)| {
            handicap(behind, view.settings()) - handicap(ahead, view.settings())
        });
    if by_merit + by_standing <= 0.0 {
        return if is_overdue { Advantage::Overdue } else { Advantage::Turn };
    }
    if by_standing >= by_merit { Advantage::Standing } else { Advantage::Merit }
}
