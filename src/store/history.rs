//! Finding jobs in history by user, name, array and time of ending.
//!
//! Ids are divided into segments, each with an index of its own, so that the jobs that end in one batch
//! write to one small part of the store. An entry is a key with no value: the segment, a term, and the job's
//! place in the segment. Names are hashed and entries outlive a requeue, so the index may offer too many jobs,
//! and the reader has the last word.

use std::collections::BTreeSet;
use std::ops::Range;

use super::backend::Backend;
use super::{Store, StoreError, StoreSnapshot, Table, decode_job};
use crate::model::{Job, JobId, Name, Time};

const SEGMENT_IDS: u64 = 1024;
/// One page of a search looks at no more segments than this, so that its snapshot is soon closed.
const SEGMENTS_IN_A_PAGE: u64 = 512;
const READ_AT_ONCE: usize = 256;

/// Which jobs are wanted. What is empty or absent admits all.
#[derive(Default)]
pub struct JobSearch {
    pub users: Vec<Name>,
    pub names: Vec<Name>,
    /// This array and its tasks.
    pub array: Option<JobId>,
    /// Unfinished jobs, and those that ended at this time or later.
    pub ended_since: Option<Time>,
}

pub struct HistoryPage {
    /// By id.
    pub jobs: Vec<Job>,
    /// The first id that has not been looked at, if history goes on.
    pub next: Option<JobId>,
}

#[derive(Clone, Copy)]
enum Term<'a> {
    Array(JobId),
    Name(&'a Name),
    Ended(Time),
    User(&'a Name),
}

impl JobSearch {
    pub fn admits(&self, job: &Job) -> bool {
        let ended = job.termination.as_ref().map_or(Time::MAX, |termination| termination.at);
        (self.users.is_empty() || self.users.contains(&job.spec.user))
            && (self.names.is_empty() || self.names.contains(&job.spec.name))
            && self.array.is_none_or(|array| job.reference().id == array)
            && self.ended_since.is_none_or(|since| ended >= since)
    }
}

impl Term<'_> {
    /// What the keys of this term's entries in the segment start with.
    fn prefix(self, segment: u64) -> Vec<u8> {
        let hash = |name: &Name| crc32fast::hash(name.as_bytes()).to_be_bytes();
        let (kind, value): (u8, &[u8]) = match self {
            Self::Array(id) => (b'a', &id.0.to_be_bytes()),
            Self::Name(name) => (b'n', &hash(name)),
            Self::Ended(time) => (b't', &time.0.max(0).to_be_bytes()),
            Self::User(user) => (b'u', &hash(user)),
        };
        Table::HistoryIndex.key([&(segment as u32).to_be_bytes()[..], &[kind], value].concat())
    }

    fn entry(self, job: JobId) -> Vec<u8> {
        [self.prefix(job.0 / SEGMENT_IDS), ((job.0 % SEGMENT_IDS) as u16).to_be_bytes().into()]
            .concat()
    }

    /// The keys of its entries in the segment, up to those of `last`.
    fn through(self, last: Self, segment: u64) -> Range<Vec<u8>> {
        self.prefix(segment)..[last.prefix(segment), vec![u8::MAX]].concat()
    }
}

/// Absent for the key that marks the index as complete.
pub(super) fn job_of_entry(key: &[u8]) -> Option<JobId> {
    let segment = u32::from_be_bytes(*key.get(1..)?.first_chunk()?);
    Some(JobId(
        u64::from(segment) * SEGMENT_IDS + u64::from(u16::from_be_bytes(*key.last_chunk()?)),
    ))
}

fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl Store {
    pub(super) fn index_ended_job(&mut self, job: &Job) {
        let ended = job.termination.as_ref().map(|termination| Term::Ended(termination.at));
        let array = job.has_tasks().then(|| Term::Array(job.reference().id));
        for term in [Term::User(&job.spec.user), Term::Name(&job.spec.name)]
            .into_iter()
            .chain(ended)
            .chain(array)
        {
            self.records.put_empty(term.entry(job.id));
        }
    }

    /// Indexes the history of a store from before there was an index. If that is interrupted, it starts again.
    pub(super) fn build_history_index(&mut self) -> Result<(), StoreError> {
        let is_complete = Table::HistoryIndex.key([]);
        if self.records.contains(&is_complete)? {
            return Ok(());
        }
        let mut first = JobId::FIRST;
        while let jobs @ [.., last] = &self.history_from(first, SEGMENT_IDS as usize)[..] {
            for job in jobs {
                self.index_ended_job(job);
            }
            first = last.id.next();
            self.check()?;
            self.records.commit()?;
        }
        self.records.put_empty(is_complete);
        Ok(())
    }
}

impl StoreSnapshot {
    /// The jobs that the search admits, among the first `most` candidates with these `ids`.
    pub fn search_history(
        &self,
        search: &JobSearch,
        ids: Range<JobId>,
        most: usize,
    ) -> Result<HistoryPage, StoreError> {
        let mut candidates = Vec::new();
        let mut next = self.first_in_history(ids.start)?;
        for _ in 0..SEGMENTS_IN_A_PAGE {
            let Some(first) = next.filter(|first| ids.contains(first) && candidates.len() <= most)
            else {
                break;
            };
            let segment = first.0 / SEGMENT_IDS;
            let end = JobId((segment + 1) * SEGMENT_IDS).min(ids.end);
            candidates.extend(self.candidates(search, segment)?.range(first..end));
            next = self.first_in_history(end)?;
        }
        let mut jobs = Vec::new();
        for &id in candidates.iter().take(most) {
            let record = self.record(&Table::History.job_key(id))?;
            jobs.extend(
                record.as_deref().map(decode_job).transpose()?.filter(|job| search.admits(job)),
            );
        }
        Ok(HistoryPage { jobs, next: candidates.get(most).copied().or(next) })
    }

    fn first_in_history(&self, from: JobId) -> Result<Option<JobId>, StoreError> {
        let first = self.scan(&Table::History.job_key(from), &[Table::History as u8 + 1], 1)?;
        Ok(first.first().and_then(|(key, _)| Table::job_in(key)))
    }

    /// The jobs in the segment that have an entry for each of the search's filters.
    fn candidates(&self, search: &JobSearch, segment: u64) -> Result<BTreeSet<JobId>, StoreError> {
        let only = |term: Term| term.through(term, segment);
        let since = |time| Term::Ended(time).through(Term::Ended(Time::MAX), segment);
        // The last is read first. It is likeliest to leave none, which spares the reading of the rest.
        let mut filters: Vec<Vec<_>> = vec![
            search.ended_since.map(since).into_iter().collect(),
            search.users.iter().map(Term::User).map(only).collect(),
            search.names.iter().map(Term::Name).map(only).collect(),
            search.array.map(Term::Array).map(only).into_iter().collect(),
        ];
        filters.retain(|alternatives| !alternatives.is_empty());
        let mut found =
            self.jobs_with_any(&filters.pop().unwrap_or_else(|| vec![since(Time::MIN)]))?;
        while let Some(alternatives) = filters.pop().filter(|_| !found.is_empty()) {
            found = &found & &self.jobs_with_any(&alternatives)?;
        }
        Ok(found)
    }

    fn jobs_with_any(
        &self,
        alternatives: &[Range<Vec<u8>>],
    ) -> Result<BTreeSet<JobId>, StoreError> {
        let mut jobs = BTreeSet::new();
        for keys in alternatives {
            let mut next = Some(keys.start.clone());
            while let Some(first) = next {
                let entries = self.scan(&first, &keys.end, READ_AT_ONCE)?;
                jobs.extend(entries.iter().filter_map(|(key, _)| job_of_entry(key)));
                next = entries.get(READ_AT_ONCE - 1).map(|(key, _)| after(key));
            }
        }
        Ok(jobs)
    }
}
