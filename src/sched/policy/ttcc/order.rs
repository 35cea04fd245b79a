//! The waiting jobs, drawn one at a time in order of priority.
//!
//! Each user puts forward their first job. Each account puts forward the best of its users' jobs, by
//! the users' standings, and the best of those goes next, by the accounts' standings. Standings change
//! with every start, so the choice is made afresh each time.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::cursor::{Candidate, Cursor, Longest, Status};
use super::group::UNLIMITED;
use super::priority::{Merit, Tier, handicap};
use super::queue::Queue;
use super::speed::Experience;
use super::user_queue::UserQueue;
use crate::sched::pass::{Savepoint, View};
use crate::sched::state::{Arrival, JobInfo, Standing, Standings, TenantId};

/// Each job that is listed costs a look at every user, and a listing takes about this many looks at most.
const LISTING_WORK: usize = 200_000;

pub struct Order<'q> {
    /// By tier, the highest first. Within a tier, the users of one account are together.
    users: SmallVec<[Competitor<'q>; 2]>,
    experience: &'q Experience,
    /// What stood at the last [`Self::next_as_of`].
    last_seen: Option<Circumstances>,
}

/// If two draws are made in equal circumstances, a job that was ready for the first still is.
#[derive(Clone, Copy, PartialEq)]
pub struct Circumstances {
    pub steps: Savepoint,
    pub dead_ends_noted: u64,
}

/// A job that has been drawn. Its group offers no other until the order is told what became of it.
pub struct Drawn {
    candidate: Candidate,
    /// Its place in [`Order::users`].
    user: usize,
}

impl Drawn {
    pub fn job(&self) -> &JobInfo {
        &self.candidate.job
    }
}

/// One user in one account and one tier.
struct Competitor<'q> {
    /// Its place in [`Order::users`].
    index: usize,
    tier: Tier,
    account: Option<TenantId>,
    /// Its place in the standings.
    standing: usize,
    cursor: Cursor<'q>,
    /// Absent if the user has no job left.
    entry: Option<Entry>,
    /// Whether the entry has been found in the circumstances that still stand.
    is_current: bool,
}

/// The terms on which a user's first ready job competes with other users' jobs.
#[derive(Clone, Copy)]
struct Entry {
    arrival: Arrival,
    merit: Merit,
}

impl<'q> Order<'q> {
    pub fn new(
        users: impl Iterator<Item = &'q UserQueue>,
        standings: &Standings,
        experience: &'q Experience,
    ) -> Self {
        let competitor = |queue: &'q UserQueue| {
            Some(Competitor {
                index: 0,
                tier: queue.tier,
                account: queue.tenancy.account,
                standing: standings.position(queue.tenancy)?,
                cursor: Cursor::new(queue),
                entry: None,
                is_current: false,
            })
        };
        let mut users: SmallVec<[_; 2]> = users.filter_map(competitor).collect();
        users.sort_by_key(|user| Reverse(user.tier));
        for (index, user) in users.iter_mut().enumerate() {
            user.index = index;
        }
        Self { users, experience, last_seen: None }
    }

    /// The ready job of highest priority, among those no longer than `longest` says for their shape.
    pub fn next(
        &mut self,
        standings: &Standings,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<Drawn> {
        self.next_as_of(None, standings, view, longest, status)
    }

    /// The same. It asks `longest` and `status` about fewer jobs if the circumstances are those of the last draw.
    pub fn next_as_of(
        &mut self,
        circumstances: Option<Circumstances>,
        standings: &Standings,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<Drawn> {
        if circumstances.is_none() || circumstances != self.last_seen {
            self.users.iter_mut().for_each(|user| user.is_current = false);
        }
        self.last_seen = circumstances;
        let mut tier: Option<Tier> = None;
        for user in &mut self.users {
            if tier.is_some_and(|tier| user.tier < tier) {
                break;
            }
            if !user.is_current {
                user.find_entry(self.experience, view, longest, &status);
            }
            if user.entry.is_some() {
                tier = Some(user.tier);
            }
        }
        let in_tier = self
            .users
            .chunk_by(|a, b| a.tier == b.tier)
            .find(|users| Some(users[0].tier) == tier)?;
        let of_each_account = in_tier
            .chunk_by(Competitor::competes_with)
            .filter_map(|users| best_of_account(users, standings, view));
        let user = best(of_each_account, standings, view, |standing| standing.account)?.index;
        self.users[user].is_current = false;
        Some(Drawn { candidate: self.users[user].cursor.take_first()?, user })
    }

    /// Lets the job be drawn again if it is an array with tasks left, and otherwise the one after it.
    pub fn started(&mut self, drawn: Drawn) {
        let user = &mut self.users[drawn.user];
        user.cursor.put_back(drawn.candidate);
        user.is_current = false;
    }

    /// The job did not start. If `others_may`, that says nothing of the longer jobs of its group.
    pub fn passed_over(&mut self, drawn: Drawn, others_may: bool) {
        let user = &mut self.users[drawn.user];
        user.cursor.pass_over(drawn.candidate, others_may);
        user.is_current = false;
    }
}

fn best_of_account<'a, 'q>(
    users: &'a [Competitor<'q>],
    standings: &Standings,
    view: View,
) -> Option<&'a Competitor<'q>> {
    match users {
        [only] => only.entry.map(|_| only),
        _ => best(users.iter(), standings, view, |standing| standing.user),
    }
}

/// The user whose first job has the highest priority, by one of their two standings.
fn best<'a, 'q>(
    users: impl Iterator<Item = &'a Competitor<'q>>,
    standings: &Standings,
    view: View,
    which: fn(Standing) -> f64,
) -> Option<&'a Competitor<'q>> {
    let ranked = users.filter_map(|user| {
        let Entry { arrival, merit } = user.entry?;
        let priority =
            merit.doublings() - handicap(which(standings.at(user.standing)), view.settings());
        Some((priority, Reverse(arrival), user))
    });
    ranked.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(_, _, user)| user)
}

impl Competitor<'_> {
    /// Whether the two are in one account and one tier.
    fn competes_with(&self, other: &Self) -> bool {
        self.account.is_some() && self.account == other.account && self.tier == other.tier
    }

    fn find_entry(
        &mut self,
        experience: &Experience,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) {
        let is_ready = self.cursor.find_ready(longest, status);
        let entry_of = |Candidate { job, order, .. }: &Candidate| {
            let unchanged = self.entry.filter(|entry| entry.arrival == order.arrival);
            unchanged.unwrap_or_else(|| Entry {
                arrival: order.arrival,
                merit: experience.predicted_merit(job, view).unwrap_or(order.merit.0),
            })
        };
        self.entry = self.cursor.first().filter(|_| is_ready).map(entry_of);
        self.is_current = true;
    }
}

/// The front of the queue, in the order of a pass that had room for them all. An array is listed once.
pub fn list(
    queue: &Queue,
    experience: &Experience,
    standings: Standings,
    view: View,
) -> Vec<JobInfo> {
    let most = (LISTING_WORK / queue.users().count().max(1)).clamp(200, 20_000);
    front(queue, experience, standings, view, most)
}

/// The same, up to `most` jobs. It is what [`Order::next`] would draw, but since every job is ready, each
/// draw changes only one user's first job and one account's standings.
pub fn front(
    queue: &Queue,
    experience: &Experience,
    mut standings: Standings,
    view: View,
    most: usize,
) -> Vec<JobInfo> {
    let mut users = Order::new(queue.users(), &standings, experience).users;
    let prepare = |user: &mut Competitor| {
        user.find_entry(experience, view, &|_| UNLIMITED, |_| Status::Ready)
    };
    users.iter_mut().for_each(prepare);
    let champion = |users: &[Competitor], standings: &Standings| {
        Some(best_of_account(users, standings, view)?.index)
    };
    let mut accounts = Vec::<AccountInTier>::new();
    for members in users.chunk_by(Competitor::competes_with) {
        let first = accounts.last().map_or(0, |last| last.members.end);
        accounts.push(AccountInTier {
            account: members[0].account,
            members: first..first + members.len(),
            champion: champion(members, &standings),
        });
    }

    let mut jobs = Vec::new();
    while jobs.len() < most {
        let champions = || accounts.iter().filter_map(|account| Some(&users[account.champion?]));
        let tier = champions().next().map(|user| user.tier);
        let in_tier = champions().take_while(|user| Some(user.tier) == tier);
        let best = best(in_tier, &standings, view, |standing| standing.account);
        let Some(index) = best.map(|user| user.index) else { break };
        let user = &mut users[index];
        let Some(candidate) = user.cursor.take_first() else { break };
        let job = *candidate.job;
        standings.charge(&job, view.shape(&job).width * job.usage_factor(view.settings()));
        user.cursor.move_on(candidate);
        prepare(user);
        for account in &mut accounts {
            if account.members.contains(&index)
                || (account.account.is_some() && account.account == job.tenancy.account)
            {
                account.champion = champion(&users[account.members.clone()], &standings);
            }
        }
        jobs.push(job);
    }
    jobs
}

/// The users of one account in one tier, or one user who has no account.
struct AccountInTier {
    account: Option<TenantId>,
    /// Places in [`Order::users`].
    members: Range<usize>,
    /// The one whose job the account puts forward.
    champion: Option<usize>,
}
