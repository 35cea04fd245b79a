//! The waiting jobs, drawn one at a time in order of priority.
//!
//! Each user puts forward their first job. Each account puts forward the best of its users' jobs, by
//! the users' standings, and the best of those goes next, by the accounts' standings. Standings change
//! with every start, so the choice is made afresh each time.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap, btree_map};
use std::iter::Peekable;
use std::ops::Range;

use smallvec::SmallVec;

use super::group::{Group, GroupKey, UNLIMITED, length_of};
use super::priority::{Merit, OwnOrder, Tier, handicap};
use super::queue::Queue;
use super::speed::Experience;
use super::user_queue::{FamilyHead, Head, UserQueue};
use crate::model::{JobId, Millis};
use crate::sched::pass::{Savepoint, View};
use crate::sched::state::{FamilyId, JobInfo, ShapeId, Standing, Standings, TenantId};

/// A group is left once this many of its jobs have been passed over.
const MAX_MISSES: u8 = 8;
/// Each job that is listed costs a look at every user, and a listing takes about this many looks at most.
const LISTING_WORK: usize = 200_000;

/// Whether a job in the queue is to be drawn. The queue itself does not change during a pass.
#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Ready,
    /// It has started earlier in this pass.
    Started,
    /// It may not start, and nor may a longer job of its group.
    Barred,
}

/// Says of which jobs none that is longer is worth drawing.
pub trait Longest {
    fn of_shape(&self, user: &UserQueue, shape: ShapeId) -> Millis;

    /// It need be no less than for any of the family's shapes.
    fn of_family(&self, _user: &UserQueue, _family: FamilyId) -> Millis {
        UNLIMITED
    }
}

impl<F: Fn(ShapeId) -> Millis> Longest for F {
    fn of_shape(&self, _: &UserQueue, shape: ShapeId) -> Millis {
        self(shape)
    }
}

pub struct Order<'q> {
    /// By tier, the highest first. Within a tier, the users of one account are together.
    users: SmallVec<[UserCursor<'q>; 2]>,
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
#[derive(Clone, Copy)]
pub struct Drawn {
    pub job: JobInfo,
    order: OwnOrder,
    /// Its place in [`Order::users`].
    user: usize,
    /// How many jobs of its group have been passed over.
    misses: u8,
}

/// How far the order has come through one user's jobs.
struct UserCursor<'q> {
    queue: &'q UserQueue,
    /// Its place in the standings.
    standing: usize,
    /// The families that have not been looked at.
    families: Peekable<btree_map::Iter<'q, OwnOrder, FamilyHead>>,
    /// Each of the others that has groups left to look at, with the next as its first.
    opened: BTreeMap<OwnOrder, FamilyHead>,
    /// The next job of each group that has been looked at.
    candidates: BinaryHeap<Reverse<Drawn>>,
    /// The merit by which the first candidate competes with other users' jobs.
    merit: Option<(JobId, Merit)>,
    /// Whether the first candidate has been found to be ready, in the circumstances that still stand.
    is_ready: bool,
}

impl<'q> Order<'q> {
    pub fn new(
        users: impl Iterator<Item = &'q UserQueue>,
        standings: &Standings,
        experience: &'q Experience,
    ) -> Self {
        let cursor = |queue: &'q UserQueue| {
            Some(UserCursor {
                queue,
                standing: standings.position(queue.tenancy)?,
                families: queue.family_heads().iter().peekable(),
                opened: BTreeMap::new(),
                candidates: BinaryHeap::new(),
                merit: None,
                is_ready: false,
            })
        };
        let mut users: SmallVec<[_; 2]> = users.filter_map(cursor).collect();
        users.sort_by_key(|user| Reverse(user.queue.tier));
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
            self.users.iter_mut().for_each(|user| user.is_ready = false);
        }
        self.last_seen = circumstances;
        let mut tier: Option<Tier> = None;
        for (index, user) in self.users.iter_mut().enumerate() {
            if tier.is_some_and(|tier| user.queue.tier < tier) {
                break;
            }
            if !user.is_ready {
                user.is_ready = user.find_ready(index, longest, &status);
                user.note_merit(self.experience, view);
            }
            if user.is_ready {
                tier = Some(user.queue.tier);
            }
        }
        let in_tier = self
            .users
            .chunk_by(|a, b| a.queue.tier == b.queue.tier)
            .find(|users| Some(users[0].queue.tier) == tier)?;
        let of_each_account = in_tier
            .chunk_by(UserCursor::competes_with)
            .filter_map(|users| best_of_account(users, standings, view));
        let index =
            best(of_each_account, standings, view, |standing| standing.account)?.first()?.user;
        self.users[index].is_ready = false;
        self.users[index].candidates.pop().map(|Reverse(drawn)| drawn)
    }

    /// Lets the job be drawn again if it is an array with tasks left, and otherwise the one after it.
    pub fn started(&mut self, drawn: Drawn) {
        self.users[drawn.user].candidates.push(Reverse(drawn));
    }

    /// The job did not start. If `others_may`, that says nothing of the longer jobs of its group.
    pub fn passed_over(&mut self, drawn: Drawn, others_may: bool) {
        let next = if others_may { Group::after } else { Group::after_all_like };
        self.users[drawn.user].follow(Drawn { misses: drawn.misses + 1, ..drawn }, next);
    }
}

fn best_of_account<'a, 'q>(
    users: &'a [UserCursor<'q>],
    standings: &Standings,
    view: View,
) -> Option<&'a UserCursor<'q>> {
    match users {
        [only] => only.first().map(|_| only),
        _ => best(users.iter(), standings, view, |standing| standing.user),
    }
}

/// The user whose first job has the highest priority, by one of their two standings.
fn best<'a, 'q>(
    users: impl Iterator<Item = &'a UserCursor<'q>>,
    standings: &Standings,
    view: View,
    which: fn(Standing) -> f64,
) -> Option<&'a UserCursor<'q>> {
    let ranked = users.filter_map(|user| {
        let arrival = user.first()?.order.arrival;
        let (_, merit) = user.merit?;
        let priority =
            merit.doublings() - handicap(which(standings.at(user.standing)), view.settings());
        Some((priority, Reverse(arrival), user))
    });
    ranked.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))).map(|(_, _, user)| user)
}

impl UserCursor<'_> {
    /// Whether the two are in one account and one tier.
    fn competes_with(&self, other: &Self) -> bool {
        let account = self.queue.tenancy.account;
        account.is_some()
            && account == other.queue.tenancy.account
            && self.queue.tier == other.queue.tier
    }

    fn first(&self) -> Option<&Drawn> {
        self.candidates.peek().map(|Reverse(drawn)| drawn)
    }

    fn note_merit(&mut self, experience: &Experience, view: View) {
        if let Some(Drawn { job, order, .. }) = self.first()
            && self.merit.is_none_or(|(of, _)| of != job.id)
        {
            self.merit =
                Some((job.id, experience.predicted_merit(job, view).unwrap_or(order.merit.0)));
        }
    }

    /// Goes on until the first candidate is ready. Returns false if none is left.
    fn find_ready(
        &mut self,
        index: usize,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> bool {
        loop {
            self.open_groups(index, longest);
            let Some(first) = self.first() else { return false };
            let is_too_long = length_of(&first.job) > longest.of_shape(self.queue, first.job.shape);
            let status = if is_too_long { Status::Barred } else { status(&first.job) };
            if status == Status::Ready {
                return true;
            }
            let Some(Reverse(first)) = self.candidates.pop() else { return false };
            if status == Status::Started {
                self.follow(first, Group::after);
            } else {
                self.follow(Drawn { misses: first.misses + 1, ..first }, Group::after_all_like);
            }
        }
    }

    /// Makes a candidate of the first job of each group that comes before the present first candidate.
    fn open_groups(&mut self, index: usize, longest: &impl Longest) {
        while let Some((order, head)) =
            self.next_family_before(self.first().map(|first| first.order))
        {
            if head.has_more_groups {
                if head.least_length > longest.of_family(self.queue, head.family) {
                    continue;
                }
                let next = self.queue.head_after(head.family, order);
                self.opened
                    .extend(next.map(|(order, first)| (order, FamilyHead { first, ..head })));
            }
            let Head { group, least_length } = head.first;
            if least_length <= longest.of_shape(self.queue, group.shape)
                && let Some(job) = self.queue.group(group).and_then(Group::first)
            {
                self.candidates.push(Reverse(Drawn { job, order, user: index, misses: 0 }));
            }
        }
    }

    /// Takes the family whose next group comes first, unless that is after `limit`.
    fn next_family_before(&mut self, limit: Option<OwnOrder>) -> Option<(OwnOrder, FamilyHead)> {
        let opened =
            self.opened.first_entry().filter(|next| limit.is_none_or(|limit| *next.key() < limit));
        let limit = opened.as_ref().map(|next| *next.key()).or(limit);
        match self.families.next_if(|(order, _)| limit.is_none_or(|limit| **order < limit)) {
            Some((&order, &head)) => Some((order, head)),
            None => opened.map(|next| next.remove_entry()),
        }
    }

    /// Makes a candidate of the job that is `next` in the group.
    fn follow(&mut self, last: Drawn, next: fn(&Group, &JobInfo) -> Option<JobInfo>) {
        if last.misses < MAX_MISSES
            && let Some(group) = self.queue.group(GroupKey::of(&last.job))
            && let Some(job) = next(group, &last.job)
        {
            self.candidates.push(Reverse(Drawn { job, order: group.own_order(&job), ..last }));
        }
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
    let prepare = |user: &mut UserCursor, index| {
        user.find_ready(index, &|_| UNLIMITED, |_| Status::Ready);
        user.note_merit(experience, view);
    };
    for (index, user) in users.iter_mut().enumerate() {
        prepare(user, index);
    }
    let champion = |users: &[UserCursor], standings: &Standings| {
        Some(best_of_account(users, standings, view)?.first()?.user)
    };
    let mut accounts = Vec::<AccountInTier>::new();
    for members in users.chunk_by(UserCursor::competes_with) {
        let first = accounts.last().map_or(0, |last| last.members.end);
        accounts.push(AccountInTier {
            account: members[0].queue.tenancy.account,
            members: first..first + members.len(),
            champion: champion(members, &standings),
        });
    }

    let mut jobs = Vec::new();
    while jobs.len() < most {
        let champions = || accounts.iter().filter_map(|account| Some(&users[account.champion?]));
        let tier = champions().next().map(|user| user.queue.tier);
        let in_tier = champions().take_while(|user| Some(user.queue.tier) == tier);
        let Some(&drawn) = best(in_tier, &standings, view, |standing| standing.account)
            .and_then(UserCursor::first)
        else {
            break;
        };
        standings.charge(
            &drawn.job,
            view.shape(&drawn.job).width * drawn.job.usage_factor(view.settings()),
        );
        let user = &mut users[drawn.user];
        user.candidates.pop();
        user.follow(drawn, Group::after);
        prepare(user, drawn.user);
        for account in &mut accounts {
            if account.members.contains(&drawn.user)
                || (account.account.is_some() && account.account == drawn.job.tenancy.account)
            {
                account.champion = champion(&users[account.members.clone()], &standings);
            }
        }
        jobs.push(drawn.job);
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

impl Ord for Drawn {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl PartialOrd for Drawn {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Drawn {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Drawn {}
