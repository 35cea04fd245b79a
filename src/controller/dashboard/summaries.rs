//! A few facts of every stored job, kept in memory so that a page can read through a million of them.
//!
//! The store says which records have changed, and those are read again off the controller's thread. After a
//! start every record counts as changed, and the newest are read first.

use std::collections::BTreeMap;
use std::ops::Range;

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::controller::Controller;
use crate::model::{
    Cores, Gpus, Job, JobId, JobMap, JobSpec, JobState, Label, Millis, Name, Rank, Ranking,
    Settings, Time,
};
use crate::stats::usage::{Charge, Run};
use crate::store::{Store, StoreError, StoreSnapshot};

/// Only the jobs among this many latest ids are kept. Each takes about 110 bytes.
const MAX_JOBS: u64 = 5_000_000;
/// A search sees this much of a name.
const NAME_CHARS: usize = 128;
/// One read of the store holds up the controller's own, so it is of this many records at most.
const READ_AT_ONCE: u64 = 256;
/// A page waits for this many records to be read, and then says that it is incomplete.
const RECORDS_IN_A_STEP: u64 = 4096;
/// To read fewer records in a row costs about as much as to read this many.
const LEAST_READ: u64 = 8;

#[derive(Default)]
pub struct Summaries {
    jobs: JobMap<Summary>,
    /// Each distinct one, once.
    profiles: Vec<Profile>,
    places_of_profiles: FxHashMap<Profile, u32>,
    /// The ids whose summaries are missing or out of date.
    unread: RoaringTreemap,
    /// Older jobs are left out.
    first: u64,
}

/// What has happened since the summaries last asked.
pub struct Changes {
    /// Absent the first time.
    changed: Option<RoaringTreemap>,
    next_id: JobId,
    store: StoreSnapshot,
}

/// How much of history an answer rests on.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    /// How many ids are yet to be read.
    pub unread: u64,
    /// The first job that is counted, if older ones are not.
    pub cut_off: Option<JobId>,
}

pub struct Summary {
    pub id: JobId,
    /// Its place in [`Summaries::profiles`].
    pub profile: u32,
    /// An array that has not ended counts as waiting.
    pub state: JobState,
    /// In lower case. A short one is kept in place, which spares a search a million cache misses.
    pub name: SmallVec<[u8; 16]>,
    /// [`Time::MAX`] if it has not.
    pub ended: Time,
    /// Absent for an array, and for a job that has not started.
    started: Option<Started>,
}

#[derive(Clone, Copy)]
struct Started {
    first: Time,
    last: Time,
    /// In the attempts that are over.
    elapsed: Millis,
    wait: Millis,
    had_first_choice: Option<bool>,
}

/// What many jobs have in common: whose they are, and what they held.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Profile {
    pub user: Name,
    pub account: Option<Name>,
    own_account: Option<Name>,
    gpus: BTreeMap<Option<Label>, Gpus>,
    cores: Cores,
}

impl Controller {
    pub(super) fn changes(&self) -> Changes {
        Changes {
            changed: self.store.take_changed_jobs(),
            next_id: self.engine.next_job_id(),
            store: self.store.snapshot(),
        }
    }
}

impl Summaries {
    pub fn iter(&self) -> impl Iterator<Item = &Summary> {
        self.jobs.from(JobId::FIRST)
    }

    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    pub fn coverage(&self) -> Coverage {
        let cut_off = Some(JobId(self.first)).filter(|&first| first > JobId::FIRST);
        Coverage { unread: self.unread.len(), cut_off }
    }

    /// Reads the newest of the records that have changed.
    pub fn catch_up(&mut self, changes: Changes) -> Result<(), StoreError> {
        self.first = changes.next_id.0.saturating_sub(MAX_JOBS).max(JobId::FIRST.0);
        match changes.changed {
            Some(changed) => self.unread |= changed,
            None => _ = self.unread.insert_range(self.first..changes.next_id.0),
        }
        self.unread.remove_range(..self.first);
        let too_old: Vec<_> =
            self.iter().map(|job| job.id).take_while(|id| id.0 < self.first).collect();
        for id in too_old {
            self.jobs.remove(id);
        }

        let store = Store::reading(changes.store);
        let mut budget = RECORDS_IN_A_STEP;
        while let Some(ids) = self.newest_unread().filter(|_| budget > 0) {
            let jobs = store.jobs_in(JobId(ids.start)..JobId(ids.end))?;
            budget = budget.saturating_sub((ids.end - ids.start).max(LEAST_READ));
            self.unread.remove_range(ids.clone());
            for id in ids {
                self.jobs.remove(JobId(id));
            }
            // An array that has ended would count its tasks twice, unless some were cancelled without a record.
            let is_only_its_tasks = |job: &Job| {
                job.termination.is_some()
                    && job.array.as_ref().is_some_and(|array| array.dropped.is_empty())
            };
            for job in jobs.iter().filter(|job| !is_only_its_tasks(job)) {
                self.insert(job);
            }
        }
        Ok(())
    }

    /// A run of ids with no gap in it.
    fn newest_unread(&self) -> Option<Range<u64>> {
        let end = self.unread.max()? + 1;
        let run = (end.saturating_sub(READ_AT_ONCE)..end)
            .rev()
            .take_while(|&id| self.unread.contains(id));
        Some(run.last()?..end)
    }

    fn insert(&mut self, job: &Job) {
        let profile =
            *self.places_of_profiles.entry(Profile::of(job)).or_insert_with_key(|profile| {
                self.profiles.push(profile.clone());
                self.profiles.len() as u32 - 1
            });
        let is_live_array = job.array.is_some() && job.termination.is_none();
        let name = job.spec.name.chars().take(NAME_CHARS).collect::<String>().to_lowercase();
        let summary = Summary {
            id: job.id,
            profile,
            state: if is_live_array { JobState::Pending } else { job.state() },
            name: name.as_bytes().into(),
            ended: job.termination.as_ref().map_or(Time::MAX, |termination| termination.at),
            started: Started::of(job),
        };
        self.jobs.insert(job.id, summary);
    }
}

impl Started {
    fn of(job: &Job) -> Option<Self> {
        let first = job.first_start.filter(|_| job.array.is_none())?;
        let has_ranking = job.spec.request.prefer != Ranking::default();
        let attempt = job.shown_attempt().filter(|_| has_ranking);
        Some(Self {
            first,
            last: job.last_attempt.as_ref().map_or(first, |attempt| attempt.started),
            elapsed: job.elapsed,
            wait: Run::wait_of(job.submitted, job.eligible, first),
            had_first_choice: attempt.map(|attempt| attempt.rank == Rank::FIRST),
        })
    }
}

impl Summary {
    pub fn run(&self, now: Time) -> Option<Run> {
        let Started { first, last, elapsed, wait, had_first_choice } = self.started?;
        Some(Run {
            first_start: first,
            last_start: Some(last).filter(|_| self.state != JobState::Pending),
            end: if self.ended == Time::MAX { now } else { self.ended },
            ran: if self.state == JobState::Running { elapsed + (now - last) } else { elapsed },
            wait,
            had_first_choice,
        })
    }
}

impl Profile {
    /// A job that holds nothing is described by what it asks for.
    fn of(job: &Job) -> Self {
        let JobSpec { user, account, own_account, request, .. } = &*job.spec;
        let leases = job.shown_attempt().map(|attempt| &attempt.allocation);
        let mut gpus = BTreeMap::new();
        for share in leases.into_iter().flatten().flat_map(|lease| &lease.gpus) {
            *gpus.entry(Some(share.kind.clone())).or_default() += share.amount();
        }
        if gpus.is_empty() {
            gpus.insert(request.gpu_type.clone(), request.total_gpus());
        }
        let cores = match leases {
            Some(leases) => leases.iter().map(|lease| lease.cores).sum(),
            None => request.cores.unwrap_or(Cores::ONE) * request.nodes,
        };
        let (user, account, own_account) = (user.clone(), account.clone(), own_account.clone());
        Self { user, account, own_account, gpus, cores }
    }

    /// The one that its jobs count against, or else the label that they gave.
    pub fn charged_account<'a>(&'a self, settings: &'a Settings) -> Option<&'a Name> {
        let own = self.own_account.as_ref();
        settings.account_for(&self.user, self.account.as_ref(), own).or(self.account.as_ref())
    }

    pub fn charge(&self, settings: &Settings) -> Charge {
        let by_type =
            |(gpu_type, &held): (&Option<Label>, _)| (gpu_type.as_deref().map(String::from), held);
        Charge {
            user: self.user.as_str().into(),
            account: self.charged_account(settings).map(|name| name.as_str().into()),
            gpus: self.gpus.iter().map(by_type).collect(),
            cores: self.cores,
        }
    }
}
