//! The guard, which sees that a job that the order keeps putting last starts all the same.
//!
//! A wide job is due after 12 hours. Under a backlog that would put old jobs ahead of every newcomer,
//! so then only each user's oldest job is due, `max_wait` after it became their oldest. One job is
//! guarded at a time: the one that is due first. Where several are due, a newcomer may go between them.

use super::pass::Pass;
use super::preemption::Scope;
use super::queue::Queue;
use super::reservations::TERMS;
use super::user_queue::UserQueue;
use crate::model::{Millis, Rank, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::reserve::ReservationTerms;
use crate::sched::state::JobInfo;

const WIDE_JOBS_WAIT: Millis = Millis::hours(12);
/// It is a backlog if one user has more jobs waiting than this, or if more wide jobs are due.
const BACKLOG: u64 = 16;
/// Room is kept for a job from this long before it is due.
const NOTICE: Millis = Millis::hours(24);
/// The guarded job may start this much later than it could, which lets many short jobs backfill.
const ALLOWANCE: Millis = Millis::hours(1);
/// A newcomer's job goes between overdue ones only if its limit is at most this.
const NEWCOMER_LIMIT: Millis = Millis::hours(4);

#[derive(Clone, Default)]
pub struct Guard {
    guarded: Option<Guarded>,
    /// The last job that the guard let through was overdue, so a newcomer's may go before the next.
    owes_newcomer: bool,
    /// That job, which is served in place of `guarded` until it starts.
    newcomer: Option<Guarded>,
}

#[derive(Clone, Copy)]
struct Guarded {
    job: JobInfo,
    due: Time,
    /// From when it goes ahead of the order. This only ever moves earlier.
    promised: Option<Time>,
    /// Whether it was due when the guard last looked.
    is_overdue: bool,
}

impl Guarded {
    fn new(job: JobInfo, due: Time) -> Self {
        Self { job, due, promised: None, is_overdue: false }
    }
}

impl Guard {
    pub fn forget(&mut self, job: &JobInfo) {
        self.newcomer.take_if(|newcomer| newcomer.job.id == job.id);
        if let Some(gone) = self.guarded.take_if(|guarded| guarded.job.id == job.id) {
            self.owes_newcomer = gone.is_overdue;
        }
    }

    /// The job that the guard serves next, if it is due by then.
    pub fn due_job(&self, at: Time) -> Option<&JobInfo> {
        let next = self.newcomer.as_ref().or(self.guarded.as_ref())?;
        (next.due <= at).then_some(&next.job)
    }

    /// Chooses the job to guard. One that is due stays guarded until it starts.
    pub fn choose(&mut self, queue: &Queue, txn: &PassTxn) {
        let now = txn.now();
        self.newcomer.take_if(|newcomer| !txn.is_allowed(&newcomer.job));
        if self.guarded.is_none_or(|guarded| guarded.due > now || !txn.is_allowed(&guarded.job)) {
            let candidates =
                first_wide_job(queue, txn).into_iter().chain(first_oldest_job(queue, txn));
            let first = candidates.min_by_key(|candidate| candidate.due);
            let before =
                self.guarded.filter(|old| first.is_some_and(|new| new.job.id == old.job.id));
            self.guarded = first
                .map(|first| Guarded { promised: before.and_then(|old| old.promised), ..first });
        }
        let Some(guarded) = self.guarded.as_mut().filter(|guarded| guarded.due <= now) else {
            self.owes_newcomer = false;
            return;
        };
        guarded.is_overdue = true;
        if self.owes_newcomer
            && let Some(job) = first_newcomers_job(queue, txn)
        {
            self.newcomer = Some(Guarded { promised: Some(now), ..Guarded::new(job, now) });
            self.owes_newcomer = false;
        }
    }

    /// Keeps room for the guarded job, or starts it if its time has come. Returns it if it started.
    pub fn serve(&mut self, pass: &mut Pass) -> Option<JobInfo> {
        let guarded = self.newcomer.as_mut().or(self.guarded.as_mut())?;
        let job = guarded.job;
        let now = pass.txn.now();
        if !pass.txn.is_ready(&job) {
            return None;
        }
        if guarded.promised.is_none_or(|promised| promised > guarded.due.max(now)) {
            let earliest = pass.earliest_reservation(&job, TERMS).and_then(|found| found.start());
            let offered = earliest.map(|earliest| guarded.due.max(earliest + ALLOWANCE));
            guarded.promised = guarded.promised.into_iter().chain(offered).min();
        }
        match guarded.promised {
            Some(promised) if promised > now => pass.txn.wake_at(promised),
            Some(_) if pass.start(&job) || pass.preempt_for(&job, Scope::Anywhere, Rank::ANY) => {
                self.forget(&job);
                // The job that is due next is to be guarded at once.
                pass.txn.wake_at(now);
                return Some(job);
            }
            _ => {}
        }
        let not_before = guarded.promised.unwrap_or(guarded.due);
        pass.defer_guard(&job, ReservationTerms { not_before, ..TERMS });
        if guarded.due <= now {
            pass.reserve_for_guard();
        }
        None
    }

    /// When the job starts at the latest. That is not certain while an owner or a newcomer may go first,
    /// or if the job may choose to wait for a faster type.
    pub fn guarantee(&self, job: &JobInfo, view: View, now: Time) -> Option<Time> {
        let guarded =
            self.guarded.filter(|guarded| guarded.job.id == job.id && guarded.due <= now)?;
        let may_be_passed =
            view.cluster().has_owners() || self.owes_newcomer || self.newcomer.is_some();
        if may_be_passed || view.shape(job).has_choice_of_speeds() {
            return None;
        }
        Some(guarded.promised?.max(view.earliest_local_start(job, now)?))
    }
}

fn guardable_users(queue: &Queue) -> impl Iterator<Item = &UserQueue> {
    queue.users().filter(|user| user.tier.is_regular)
}

/// The wide job that is due first, unless there is a backlog of them.
fn first_wide_job(queue: &Queue, txn: &PassTxn) -> Option<Guarded> {
    let view = txn.view();
    let wait = WIDE_JOBS_WAIT.min(view.settings().max_wait);
    let tasks = |job: &JobInfo| view.queued_count(job.id).unwrap_or(0);
    let has_backlog = |user: &UserQueue| {
        user.len as u64 > BACKLOG || user.jobs().map(|job| tasks(&job)).sum::<u64>() > BACKLOG
    };
    let is_wide = |job: &JobInfo| view.shape(job).width > 1.01;

    let mut first: Option<Guarded> = None;
    let mut overdue = 0;
    for job in guardable_users(queue).filter(|user| !has_backlog(user)).flat_map(UserQueue::jobs) {
        // A job that is nice has asked to wait.
        let qualifies = is_wide(&job) && job.estimate.is_some() && job.nice <= 0;
        if !qualifies || !txn.is_allowed(&job) {
            continue;
        }
        let due = job.eligible + wait;
        if due <= txn.now() {
            overdue += tasks(&job);
        }
        if overdue > BACKLOG {
            return None;
        }
        if first.is_none_or(|first| (due, job.id) < (first.due, first.job.id)) {
            first = Some(Guarded::new(job, due));
        }
    }
    first
}

/// The oldest job of the user whose oldest is due first, if that is soon.
fn first_oldest_job(queue: &Queue, txn: &PassTxn) -> Option<Guarded> {
    let max_wait = txn.view().settings().max_wait;
    let due_soon = |user| {
        Some((UserQueue::oldest_since(user)? + max_wait, user))
            .filter(|&(due, _)| due <= txn.now() + NOTICE)
    };
    let mut users: Vec<_> = guardable_users(queue).filter_map(due_soon).collect();
    users.sort_by_key(|&(due, _)| due);
    users.into_iter().find_map(|(due, user)| {
        let job = user.oldest_of_each_group().find(|job| txn.is_allowed(job))?;
        Some(Guarded::new(job, due.max(job.eligible + max_wait)))
    })
}

/// The oldest short job that is first in line for a user who has no usage on record.
fn first_newcomers_job(queue: &Queue, txn: &PassTxn) -> Option<JobInfo> {
    let standings = queue.standings(txn.view(), txn.now());
    let is_newcomer = |user: &&UserQueue| {
        let standing = standings.position(user.tenancy).map(|position| standings.at(position));
        standing.is_some_and(|standing| standing.user == 0.0)
    };
    let jobs = guardable_users(queue).filter(is_newcomer).filter_map(UserQueue::first);
    jobs.filter(|job| {
        txn.is_allowed(job) && job.estimate.is_some_and(|length| length <= NEWCOMER_LIMIT)
    })
    .min_by_key(JobInfo::arrival)
}
