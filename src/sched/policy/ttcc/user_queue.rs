//! One user's waiting jobs in one account and one tier, in groups that ask for the same thing.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::group::{Group, GroupKey};
use super::priority::{OwnOrder, Tier};
use crate::model::{JobId, Millis, Time};
use crate::sched::pass::View;
use crate::sched::state::{Arrival, FamilyId, JobInfo, Tenancy, TenantId};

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
}

/// Enough of a group for a pass to rule it out without looking inside.
#[derive(Clone, Copy, PartialEq)]
pub struct Head {
    pub group: GroupKey,
    pub least_length: Millis,
}

/// The same for all the user's groups of one family.
#[derive(Clone, Copy)]
pub struct FamilyHead {
    pub family: FamilyId,
    pub least_length: Millis,
    /// The group that has the family's first job.
    pub first: Head,
    pub has_more_groups: bool,
}

#[derive(Clone, Default)]
struct FamilyGroups {
    heads: BTreeMap<OwnOrder, Head>,
    least_lengths: BTreeSet<(Millis, GroupKey)>,
}

/// What the indexes hold of one group.
#[derive(Clone, Copy)]
struct GroupSummary {
    order: OwnOrder,
    head: Head,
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
            order: group.own_order(&group.first()?),
            head: Head { group: key, least_length: group.least_length() },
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
        }
    }

    pub fn family_heads(&self) -> &BTreeMap<OwnOrder, FamilyHead> {
        &self.family_heads
    }

    /// The group of the family whose first job comes next after `order`.
    pub fn head_after(&self, family: FamilyId, order: OwnOrder) -> Option<(OwnOrder, Head)> {
        let mut later =
            self.families.get(&family)?.heads.range((Bound::Excluded(order), Bound::Unbounded));
        later.next().map(|(&order, &head)| (order, head))
    }

    pub fn group(&self, key: GroupKey) -> Option<&Group> {
        self.groups.get(&key)
    }

    /// The job that the user puts forward first.
    pub fn first(&self) -> Option<JobInfo> {
        self.group(self.family_heads.values().next()?.first.group)?.first()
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
        if before.map(|old| (old.order, old.head)) != after.map(|new| (new.order, new.head)) {
            self.replace_head(family, before, after);
        }
    }

    fn replace_oldest(&mut self, before: Option<GroupSummary>, after: Option<GroupSummary>) {
        if let Some(GroupSummary { oldest: arrival @ (_, id), oldest_eligible, .. }) = before {
            self.by_arrival.remove(&arrival);
            self.by_eligibility.remove(&(oldest_eligible, id));
        }
        if let Some(GroupSummary { oldest: arrival @ (_, id), oldest_eligible, head, .. }) = after {
            self.by_arrival.insert(arrival);
            self.by_eligibility.insert((oldest_eligible, id), head.group);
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
        if let Some(GroupSummary { order, head, .. }) = before {
            groups.heads.remove(&order);
            groups.least_lengths.remove(&(head.least_length, head.group));
        }
        if let Some(GroupSummary { order, head, .. }) = after {
            groups.heads.insert(order, head);
            groups.least_lengths.insert((head.least_length, head.group));
        }
        if let Some(((&order, &first), &(least_length, _))) =
            groups.heads.first_key_value().zip(groups.least_lengths.first())
        {
            let has_more_groups = groups.heads.len() > 1;
            self.family_heads
                .insert(order, FamilyHead { family, least_length, first, has_more_groups });
        } else {
            self.families.remove(&family);
        }
    }
}
