//! One user's waiting jobs in one account and one tier, in groups that ask for the same thing.

use std::cell::OnceCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::sync::Arc;

use super::cursor::{Candidate, Cursor};
use super::group::{Group, GroupKey};
use super::priority::{OwnOrder, Tier};
use crate::model::{JobId, Millis, Time};
use crate::sched::pass::View;
use crate::sched::state::{Arrival, FamilyId, JobInfo, ShapeId, Tenancy, TenantId};

/// How many jobs [`UserQueue::first_jobs`] holds.
const FIRST_JOBS: usize = 8;

#[derive(Clone)]
pub struct UserQueue {
    pub tenancy: Tenancy,
    pub tier: Tier,
    /// An array counts once.
    pub len: usize,
    groups: BTreeMap<GroupKey, Group>,
    /// The first job of each family, in the user's own order.
    family_heads: BTreeMap<OwnOrder, FamilyHead>,
    families: BTreeMap<FamilyId, FamilyGroups>,
    /// The oldest job of each group, by two measures of its age.
    by_arrival: BTreeSet<Arrival>,
    by_eligibility: BTreeMap<(Time, JobId), GroupKey>,
    /// How many of the jobs name each account.
    named_accounts: BTreeMap<TenantId, usize>,
    /// Absent from when the oldest job leaves until the next pass.
    oldest: Option<Oldest>,
    /// Kept until a job comes or goes. A pass may list the front of every user's queue, and changes few of them.
    first_jobs: OnceCell<Vec<Candidate>>,
}

/// The front of a group. It is kept ready, since a pass looks at many groups and goes into few.
#[derive(Clone)]
pub struct Head {
    pub job: Arc<JobInfo>,
    /// The job's own, so that a pass can rule the group out without reading the job.
    pub shape: ShapeId,
    /// No job of the group is shorter.
    pub least_length: Millis,
}

/// What is left of one of the user's families, from one of its groups on.
#[derive(Clone)]
pub struct FamilyHead {
    pub family: FamilyId,
    /// No job of the whole family is shorter.
    pub least_length: Millis,
    pub first: Head,
    /// Where the first job of the next group stands, if there is one.
    pub next: Option<OwnOrder>,
}

#[derive(Clone, Default)]
struct FamilyGroups {
    heads: BTreeMap<OwnOrder, Head>,
    least_lengths: BTreeSet<(Millis, GroupKey)>,
}

impl FamilyGroups {
    fn head_from(
        &self,
        family: FamilyId,
        from: impl RangeBounds<OwnOrder>,
    ) -> Option<(OwnOrder, FamilyHead)> {
        let mut heads = self.heads.range(from);
        let (&order, first) = heads.next()?;
        let head = FamilyHead {
            family,
            least_length: self.least_lengths.first()?.0,
            first: first.clone(),
            next: heads.next().map(|(&next, _)| next),
        };
        Some((order, head))
    }
}

/// What the indexes hold of one group.
#[derive(Clone, Copy)]
struct GroupSummary {
    key: GroupKey,
    order: OwnOrder,
    least_length: Millis,
    oldest: Arrival,
    oldest_eligible: Time,
}

#[derive(Clone, Copy)]
struct Oldest {
    arrival: Arrival,
    since: Time,
}

impl GroupSummary {
    fn of(key: GroupKey, group: &Group) -> Option<Self> {
        let oldest = group.jobs().next()?;
        Some(Self {
            key,
            order: group.own_order(&group.first()?),
            least_length: group.least_length(),
            oldest: oldest.arrival(),
            oldest_eligible: oldest.eligible,
        })
    }
}

impl UserQueue {
    pub fn starting_with(job: &JobInfo) -> Self {
        Self {
            tenancy: job.tenancy,
            tier: Tier::of(job),
            len: 0,
            groups: BTreeMap::new(),
            family_heads: BTreeMap::new(),
            families: BTreeMap::new(),
            by_arrival: BTreeSet::new(),
            by_eligibility: BTreeMap::new(),
            named_accounts: BTreeMap::new(),
            oldest: Some(Oldest { arrival: job.arrival(), since: job.eligible }),
            first_jobs: OnceCell::new(),
        }
    }

    pub fn family_heads(&self) -> &BTreeMap<OwnOrder, FamilyHead> {
        &self.family_heads
    }

    /// The family, from the group whose first job stands at `order`.
    pub fn family_from(&self, family: FamilyId, order: OwnOrder) -> Option<FamilyHead> {
        Some(self.families.get(&family)?.head_from(family, order..)?.1)
    }

    pub fn group(&self, key: GroupKey) -> Option<&Group> {
        self.groups.get(&key)
    }

    /// The job that the user puts forward first.
    pub fn first(&self) -> Option<JobInfo> {
        Some(*self.family_heads.values().next()?.first.job)
    }

    /// All the jobs, in the order in which the user puts them forward.
    pub fn in_order(&self) -> impl Iterator<Item = Candidate> {
        let all = || Cursor::new(self).into_jobs();
        let first = self.first_jobs.get_or_init(|| all().take(FIRST_JOBS).collect());
        if cfg!(test) {
            assert!(first.iter().cloned().eq(all().take(FIRST_JOBS)), "the first jobs are stale");
        }
        first.iter().cloned().chain(all().skip(FIRST_JOBS))
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobInfo> {
        self.groups.values().flat_map(Group::jobs)
    }

    /// The one that has been eligible for longest comes first.
    pub fn oldest_of_each_group(&self) -> impl Iterator<Item = JobInfo> {
        self.by_eligibility.values().filter_map(|&key| self.group(key)?.jobs().next())
    }

    pub fn named_accounts(&self) -> impl Iterator<Item = TenantId> {
        self.named_accounts.keys().copied()
    }

    /// Since when the user's oldest job has been their oldest.
    pub fn oldest_since(&self) -> Option<Time> {
        self.oldest.map(|oldest| oldest.since)
    }

    /// If the oldest job has left, notes that the next one is the oldest from `now`.
    pub fn note_oldest_job(&mut self, now: Time) {
        if self.oldest.is_none() {
            self.oldest = self.by_arrival.first().map(|&arrival| Oldest { arrival, since: now });
        }
    }

    pub fn restart_wait(&mut self, now: Time) {
        if let Some(oldest) = &mut self.oldest {
            oldest.since = now;
        }
    }

    pub fn insert(&mut self, job: &JobInfo, family: FamilyId, view: View) {
        self.len += 1;
        if let Some(account) = job.named_account {
            *self.named_accounts.entry(account).or_default() += 1;
        }
        let key = GroupKey::of(job);
        self.groups.entry(key).or_insert_with(|| Group::like(job, view));
        self.change_group(key, family, |group| group.insert(job));
    }

    pub fn remove(&mut self, job: &JobInfo, family: FamilyId) {
        self.len -= 1;
        if let Some(Entry::Occupied(mut count)) =
            job.named_account.map(|account| self.named_accounts.entry(account))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        self.oldest.take_if(|oldest| oldest.arrival == job.arrival());
        self.change_group(GroupKey::of(job), family, |group| group.remove(job));
    }

    /// Keeps the indexes in step with a change, and drops the group if that empties it.
    fn change_group(&mut self, key: GroupKey, family: FamilyId, change: impl FnOnce(&mut Group)) {
        self.first_jobs.take();
        let Some(group) = self.groups.get_mut(&key) else { return };
        let before = GroupSummary::of(key, group);
        change(group);
        let after = GroupSummary::of(key, group);
        if after.is_none() {
            self.groups.remove(&key);
        }
        if before.map(|old| old.oldest) != after.map(|new| new.oldest) {
            self.replace_oldest(before, after);
        }
        let front = |summary: GroupSummary| (summary.order, summary.least_length);
        if before.map(front) != after.map(front) {
            self.replace_head(family, before, after);
        }
    }

    fn replace_oldest(&mut self, before: Option<GroupSummary>, after: Option<GroupSummary>) {
        if let Some(GroupSummary { oldest: arrival @ (_, id), oldest_eligible, .. }) = before {
            self.by_arrival.remove(&arrival);
            self.by_eligibility.remove(&(oldest_eligible, id));
        }
        if let Some(GroupSummary { oldest: arrival @ (_, id), oldest_eligible, key, .. }) = after {
            self.by_arrival.insert(arrival);
            self.by_eligibility.insert((oldest_eligible, id), key);
        }
    }

    fn replace_head(
        &mut self,
        family: FamilyId,
        before: Option<GroupSummary>,
        after: Option<GroupSummary>,
    ) {
        let groups = self.families.entry(family).or_default();
        if let Some((first, _)) = groups.heads.first_key_value() {
            self.family_heads.remove(first);
        }
        if let Some(GroupSummary { key, order, least_length, .. }) = before {
            groups.heads.remove(&order);
            groups.least_lengths.remove(&(least_length, key));
        }
        if let Some(GroupSummary { key, order, least_length, .. }) = after
            && let Some(job) = self.groups.get(&key).and_then(Group::first)
        {
            groups.heads.insert(order, Head { job: job.into(), shape: key.shape, least_length });
            groups.least_lengths.insert((least_length, key));
        }
        if let Some((order, head)) = groups.head_from(family, ..) {
            self.family_heads.insert(order, head);
        } else {
            self.families.remove(&family);
        }
    }
}
