//! Which user's job goes next.
//!
//! Each user puts forward their first job. Each account puts forward the best of its users' jobs, by
//! the users' standings, and the best of those goes next, by the accounts' standings.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::priority::{Merit, OwnOrder, Tier, handicap};
use super::speed::Experience;
use super::user_queue::UserQueue;
use crate::sched::pass::View;
use crate::sched::state::{Arrival, JobInfo, Standing, Standings, TenantId};

/// One user in one account and one tier.
pub struct Competitor<'q> {
    /// Its place among [`competitors`].
    pub index: usize,
    pub queue: &'q UserQueue,
    pub tier: Tier,
    pub account: Option<TenantId>,
    /// Its place in the standings.
    standing: usize,
    /// Absent if the user has no job left.
    pub entry: Option<Entry>,
}

/// The terms on which a user's first ready job competes with other users' jobs.
#[derive(Clone, Copy)]
pub struct Entry {
    pub arrival: Arrival,
    merit: Merit,
}

impl Entry {
    pub fn new(job: &JobInfo, order: OwnOrder, experience: &Experience, view: View) -> Self {
        let merit = experience.predicted_merit(job, view).unwrap_or(order.merit.0);
        Self { arrival: order.arrival, merit }
    }
}

impl Competitor<'_> {
    /// Whether the two are in one account and one tier.
    pub fn competes_with(&self, other: &Self) -> bool {
        self.account.is_some() && self.account == other.account && self.tier == other.tier
    }
}

/// By tier, the highest first. Within a tier, the users of one account are together. None has an entry yet.
pub fn competitors<'q>(
    queues: impl Iterator<Item = &'q UserQueue>,
    standings: &Standings,
) -> SmallVec<[Competitor<'q>; 2]> {
    let competitor = |queue: &'q UserQueue| {
        Some(Competitor {
            index: 0,
            queue,
            tier: queue.tier,
            account: queue.tenancy.account,
            standing: standings.position(queue.tenancy)?,
            entry: None,
        })
    };
    let mut users: SmallVec<[_; 2]> = queues.filter_map(competitor).collect();
    users.sort_by_key(|user| Reverse(user.tier));
    for (index, user) in users.iter_mut().enumerate() {
        user.index = index;
    }
    users
}

/// The user whose job an account puts forward.
pub fn champion<'a, 'q>(
    members: &'a [Competitor<'q>],
    standings: &Standings,
    view: View,
) -> Option<&'a Competitor<'q>> {
    match members {
        [only] => only.entry.map(|_| only),
        _ => best(members.iter(), standings, view, |standing| standing.user),
    }
}

/// The one whose job goes next, of the champions in one tier.
pub fn winner<'a, 'q>(
    champions: impl Iterator<Item = &'a Competitor<'q>>,
    standings: &Standings,
    view: View,
) -> Option<&'a Competitor<'q>> {
    best(champions, standings, view, |standing| standing.account)
}

/// The user whose first job has the highest priority, by one of their two standings.
fn best<'a, 'q>(
    users: impl Iterator<Item = &'a Competitor<'q>>,
    standings: &Standings,
    view: View,
    which: impl Fn(Standing) -> f64,
) -> Option<&'a Competitor<'q>> {
    let ranked = users.filter_map(|user| {
        let Entry { arrival, merit } = user.entry?;
        let priority =
            merit.doublings() - handicap(which(standings.at(user.standing)), view.settings());
        Some((priority, Reverse(arrival), user))
    });
    ranked.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(_, _, user)| user)
}
