//! The waiting jobs: by account, then by user, then in groups that ask for the same thing.
//!
//! Nothing here depends on the time or on usage, so a pass reads the queue without sorting it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::families::{Families, Family, Size};
use super::priority::Tier;
use super::user_queue::UserQueue;
use crate::model::{Gpus, QosId, Time};
use crate::sched::pass::View;
use crate::sched::state::{JobInfo, Standings, Tenancy, TenantId};

#[derive(Clone, Default)]
pub struct Queue {
    /// Users who have no account are under `None`.
    accounts: BTreeMap<Option<TenantId>, BTreeMap<(Tenancy, Tier), UserQueue>>,
    families: Families,
    preemptible_jobs: usize,
    other_jobs: usize,
    /// A class stays here with a count of zero.
    jobs_by_class: BTreeMap<QosId, usize>,
}

impl Queue {
    pub fn insert(&mut self, job: &JobInfo, view: View) {
        let size = Size::of(job.shape, view);
        let users = self.accounts.entry(job.tenancy.account).or_default();
        users
            .entry((job.tenancy, Tier::of(job)))
            .or_insert_with(|| UserQueue::starting_with(job))
            .insert(job, size.family, view);
        self.families.insert(job, size);
        self.preemptible_jobs += usize::from(job.preemption.is_allowed);
        self.other_jobs += usize::from(!job.preemption.is_allowed);
        *self.jobs_by_class.entry(job.qos).or_default() += 1;
    }

    pub fn remove(&mut self, job: &JobInfo) {
        let Some(users) = self.accounts.get_mut(&job.tenancy.account) else { return };
        let Entry::Occupied(mut user) = users.entry((job.tenancy, Tier::of(job))) else { return };
        let Some(family) = self.families.remove(job) else { return };
        if user.get().len > 1 {
            user.get_mut().remove(job, family);
        } else {
            user.remove();
        }
        self.preemptible_jobs -= usize::from(job.preemption.is_allowed);
        self.other_jobs -= usize::from(!job.preemption.is_allowed);
        self.jobs_by_class.entry(job.qos).and_modify(|jobs| *jobs -= 1);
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

    pub fn families(&self) -> &Families {
        &self.families
    }

    /// By the jobs that were waiting when the pass began. An array counts once.
    pub fn gpus_asked_for(&self, view: View) -> Gpus {
        let of_family = |(_, family): (_, &Family)| {
            Some(view.shape(family.samples(..).next()?).request.total_gpus() * family.jobs as u32)
        };
        self.families.iter().filter_map(of_family).sum()
    }

    pub fn has_preemptible(&self) -> bool {
        self.preemptible_jobs > 0
    }

    pub fn has_only_preemptible(&self) -> bool {
        self.other_jobs == 0
    }

    pub fn classes(&self) -> impl Iterator<Item = QosId> {
        self.jobs_by_class.iter().filter(|&(_, &jobs)| jobs > 0).map(|(&class, _)| class)
    }

    /// Where a user's oldest job has left, notes that the next one is their oldest from `now`.
    pub fn note_oldest_jobs(&mut self, now: Time) {
        for user in self.accounts.values_mut().flat_map(BTreeMap::values_mut) {
            user.note_oldest_job(now);
        }
    }

    /// The job's user has had a turn out of order, so their wait for another begins `now`.
    pub fn restart_wait(&mut self, job: &JobInfo, now: Time) {
        let users = self.accounts.get_mut(&job.tenancy.account);
        if let Some(user) = users.and_then(|users| users.get_mut(&(job.tenancy, Tier::of(job)))) {
            user.restart_wait(now);
        }
    }
}
