//! The waiting jobs: by account, then by user, then in groups that ask for the same thing.
//!
//! Nothing here depends on the time or on usage, so a pass reads the queue without sorting it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::group::{Group, GroupKey};
use super::priority::{OwnOrder, Tier};
use crate::model::{Gpus, Millis, Time};
use crate::sched::pass::View;
use crate::sched::state::{Arrival, JobInfo, ShapeId, Standings, Tenancy, TenantId};

#[derive(Clone, Default)]
pub struct Queue {
    /// Users who have no account are under `None`.
    accounts: BTreeMap<Option<TenantId>, BTreeMap<(Tenancy, Tier), UserQueue>>,
    shapes: BTreeMap<ShapeId, WaitingShape>,
    preemptible_jobs: usize,
}

#[derive(Clone)]
struct WaitingShape {
    sample: JobInfo,
    jobs: usize,
}

/// One user's jobs in one account and one tier.
#[derive(Clone)]
pub struct UserQueue {
    pub tenancy: Tenancy,
    pub tier: Tier,
    /// An array counts once.
    pub len: usize,
    groups: BTreeMap<GroupKey, Group>,
    /// The first job of each group, in the user's own order.
    heads: BTreeMap<OwnOrder, Head>,
    /// Absent from when the oldest job leaves until the next pass.
    oldest: Option<Oldest>,
}

/// Enough of a group for a pass to rule it out without looking inside.
#[derive(Clone, Copy)]
pub struct Head {
    pub group: GroupKey,
    pub least_length: Millis,
}

#[derive(Clone, Copy)]
struct Oldest {
    arrival: Arrival,
    since: Time,
}

impl Queue {
    pub fn insert(&mut self, job: &JobInfo, view: View) {
        let users = self.accounts.entry(job.tenancy.account).or_default();
        users
            .entry((job.tenancy, Tier::of(job)))
            .or_insert_with(|| UserQueue::starting_with(job))
            .insert(job, view);
        self.shapes.entry(job.shape).or_insert(WaitingShape { sample: *job, jobs: 0 }).jobs += 1;
        self.preemptible_jobs += usize::from(job.preemption.is_allowed);
    }

    pub fn remove(&mut self, job: &JobInfo) {
        let Some(users) = self.accounts.get_mut(&job.tenancy.account) else { return };
        let Entry::Occupied(mut user) = users.entry((job.tenancy, Tier::of(job))) else { return };
        if user.get().len > 1 {
            user.get_mut().remove(job);
        } else {
            user.remove();
        }
        if let Entry::Occupied(mut shape) = self.shapes.entry(job.shape) {
            shape.get_mut().jobs -= 1;
            if shape.get().jobs == 0 {
                shape.remove();
            }
        }
        self.preemptible_jobs -= usize::from(job.preemption.is_allowed);
    }

    /// The users of one account come together.
    pub fn users(&self) -> impl Iterator<Item = &UserQueue> {
        self.accounts.values().flat_map(BTreeMap::values)
    }

    pub fn standings(&self, view: View, now: Time) -> Standings {
        view.standings(now, self.users().map(|user| user.tenancy))
    }

    pub fn users_of(&self, account: TenantId) -> impl Iterator<Item = &UserQueue> {
        self.accounts.get(&Some(account)).into_iter().flat_map(BTreeMap::values)
    }

    /// A job of each shape that is waiting. It may have left since.
    pub fn samples(&self) -> impl Iterator<Item = &JobInfo> {
        self.shapes.values().map(|shape| &shape.sample)
    }

    /// By the jobs that were waiting when the pass began. An array counts once.
    pub fn gpus_asked_for(&self, view: View) -> Gpus {
        let of_shape = |shape: &WaitingShape| {
            view.shape(&shape.sample).request.total_gpus() * shape.jobs as u32
        };
        self.shapes.values().map(of_shape).sum()
    }

    pub fn has_preemptible(&self) -> bool {
        self.preemptible_jobs > 0
    }

    /// Where a user's oldest job has left, notes that the next one is their oldest from `now`.
    pub fn note_oldest_jobs(&mut self, now: Time) {
        let users = self.accounts.values_mut().flat_map(BTreeMap::values_mut);
        for user in users.filter(|user| user.oldest.is_none()) {
            let arrival = user.oldest_of_each_group().map(|job| job.arrival()).min();
            user.oldest = arrival.map(|arrival| Oldest { arrival, since: now });
        }
    }

    /// The job's user has had a turn out of order, so their wait for another begins `now`.
    pub fn restart_wait(&mut self, job: &JobInfo, now: Time) {
        let users = self.accounts.get_mut(&job.tenancy.account);
        let user = users.and_then(|users| users.get_mut(&(job.tenancy, Tier::of(job))));
        if let Some(oldest) = user.and_then(|user| user.oldest.as_mut()) {
            oldest.since = now;
        }
    }
}

impl UserQueue {
    fn starting_with(job: &JobInfo) -> Self {
        Self {
            tenancy: job.tenancy,
            tier: Tier::of(job),
            len: 0,
            groups: BTreeMap::new(),
            heads: BTreeMap::new(),
            oldest: Some(Oldest { arrival: job.arrival(), since: job.eligible }),
        }
    }

    pub fn heads(&self) -> &BTreeMap<OwnOrder, Head> {
        &self.heads
    }

    pub fn group(&self, key: GroupKey) -> Option<&Group> {
        self.groups.get(&key)
    }

    /// The job that the user puts forward first.
    pub fn first(&self) -> Option<JobInfo> {
        self.group(self.heads.values().next()?.group)?.first()
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobInfo> {
        self.groups.values().flat_map(Group::jobs)
    }

    pub fn oldest_of_each_group(&self) -> impl Iterator<Item = JobInfo> {
        self.groups.values().filter_map(|group| group.jobs().next())
    }

    /// Since when the user's oldest job has been their oldest.
    pub fn oldest_since(&self) -> Option<Time> {
        self.oldest.map(|oldest| oldest.since)
    }

    fn insert(&mut self, job: &JobInfo, view: View) {
        self.len += 1;
        let key = GroupKey::of(job);
        self.groups.entry(key).or_insert_with(|| Group::like(job, view));
        self.change_group(key, |group| group.insert(job));
    }

    fn remove(&mut self, job: &JobInfo) {
        self.len -= 1;
        self.oldest.take_if(|oldest| oldest.arrival == job.arrival());
        self.change_group(GroupKey::of(job), |group| group.remove(job));
    }

    /// Keeps the group's head in step with a change, and drops the group if that empties it.
    fn change_group(&mut self, key: GroupKey, change: impl FnOnce(&mut Group)) {
        let Some(group) = self.groups.get_mut(&key) else { return };
        if let Some(first) = group.first() {
            self.heads.remove(&group.own_order(&first));
        }
        change(group);
        if let Some(first) = group.first() {
            let head = Head { group: key, least_length: group.least_length() };
            self.heads.insert(group.own_order(&first), head);
        } else {
            self.groups.remove(&key);
        }
    }
}
