//! The controller's durable state. `docs/architecture.md` gives the format.

pub mod backend;
mod backup;
mod blocks;
mod changed_jobs;
mod compaction;
mod disk;
pub mod frames;
#[cfg(test)]
mod golden;
mod history;
mod jobs;
mod journal;
mod lock;
pub mod log;
mod records;
mod schema;
mod sharing;
mod snapshot;
mod steps;
mod sweep;
#[cfg(test)]
mod tests;
mod writes;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

use crate::engine::{Archive, Change, Counters, Snapshot};
use crate::model::{Digest, Epoch, Job, JobId, JobSpec, Name, NodeDefinition, NodeId, Time};
use crate::sched::Tenant;
pub use backup::restore;
pub use history::{HistoryPage, JobSearch};
pub use lock::DirLock;
use log::Tenure;
use log::etcd::EtcdError;
use records::Records;
use schema::WordReason;
pub use schema::{
    Member, NodeStatus, PassingFault, Spread, Step, StepPart, StepResult, StepUsage,
    StoredAuthority,
};
pub use snapshot::StoreSnapshot;

/// Raised whenever an older release could misread what this one writes.
const FORMAT: u32 = 3;

/// Within the state directory.
pub const STORE_DIR: &str = "store";

/// The table of jobs takes a little memory for every id between its oldest and its newest.
const MAX_ID: u64 = 1 << 40;

/// With less free than this, no job is accepted.
pub const RESERVE_MIB: u64 = 32;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}; check the disk's free space and permissions, then start ttccd again")]
    Io(#[from] std::io::Error),
    #[error("it is damaged ({0}); move it aside, and start empty or from a backup with --restore")]
    Damaged(String),
    #[error(
        "its last {0} commits are missing, so jobs may have been lost; move it aside and start from a \
         backup with --restore, or delete store/commits to go on without them"
    )]
    Truncated(u64),
    #[error(
        "some of its records are missing or out of date, so jobs may have been lost; move it aside and \
         start from a backup with --restore, or delete store/commits to go on as it is"
    )]
    Incomplete,
    #[error("it has format {0} and this ttccd reads up to format {FORMAT}: use a newer ttccd")]
    Newer(u32),
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    #[error("this controller can no longer be sure that it leads")]
    NotLeading,
    #[error(
        "the log in etcd is damaged ({0}); start from a backup, with --restore and a new --etcd-prefix"
    )]
    DamagedLog(String),
    #[error(
        "it has the cache of a cluster, but {0}; check --etcd and --etcd-prefix, or move its cache/ aside \
         to go on with what etcd has"
    )]
    ForeignCache(&'static str),
}

impl StoreError {
    /// Whether the controller has only to stand by, and try again.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Etcd(_) | Self::NotLeading)
    }
}

/// A key's first byte. `c` belongs to [`records`].
#[derive(Clone, Copy)]
#[repr(u8)]
enum Table {
    Active = b'a',
    Blob = b'b',
    Amendment = b'd',
    PastAttempt = b'e',
    HistoryIndex = b'f',
    History = b'h',
    NodeStatus = b'i',
    Member = b'k',
    Meta = b'm',
    Node = b'n',
    Step = b'p',
    StepNumber = b'q',
    AdvanceReservations = b'r',
    Usage = b's',
    Task = b't',
    Submission = b'u',
    Format = b'v',
    Authority = b'x',
}

impl Table {
    fn key(self, rest: impl AsRef<[u8]>) -> Vec<u8> {
        [&[self as u8], rest.as_ref()].concat()
    }

    fn job_key(self, id: JobId) -> Vec<u8> {
        self.key(id.0.to_be_bytes())
    }

    /// The job of a key that starts as [`Self::job_key`] makes them.
    fn job_in(key: &[u8]) -> Option<JobId> {
        Some(JobId(u64::from_be_bytes(*key.get(1..)?.first_chunk()?)))
    }
}

fn task_key(array: JobId, index: u32) -> Vec<u8> {
    Table::Task.key([&array.0.to_be_bytes()[..], &index.to_be_bytes()].concat())
}

/// Reads and writes report no errors. The first one is kept and fails the next [`Self::commit`],
/// which the controller makes before it answers anyone: no answer rests on a failed read.
pub struct Store {
    records: Records,
    fault: OnceCell<StoreError>,
    sharing: sharing::Sharing,
    large: jobs::LargeRecords,
    sweep: Option<sweep::Sweep>,
    changed_jobs: changed_jobs::ChangedJobs,
    /// Absent for a controller that is alone.
    lead: Option<Lead>,
}

struct Lead {
    tenure: Arc<Tenure>,
    epoch: Epoch,
}

impl Store {
    /// The caller holds a [`DirLock`] on `state_dir`.
    pub fn open(state_dir: &Path) -> Result<Self, StoreError> {
        Self::over(Box::new(disk::Sled::open(&state_dir.join(STORE_DIR))?))
    }

    pub fn in_memory() -> Self {
        let mut store = Self::unchecked(Box::<backend::InMemory>::default());
        store.put(Table::Format.key([]), &FORMAT);
        store
    }

    /// A store that has what the snapshot has, and cannot commit.
    pub fn reading(snapshot: StoreSnapshot) -> Self {
        Self::unchecked(Box::new(snapshot))
    }

    fn unchecked(backend: Box<dyn backend::Backend>) -> Self {
        Self {
            records: Records::new(backend),
            fault: OnceCell::new(),
            sharing: sharing::Sharing::default(),
            large: jobs::LargeRecords::default(),
            sweep: None,
            changed_jobs: changed_jobs::ChangedJobs::default(),
            lead: None,
        }
    }

    pub fn over(backend: Box<dyn backend::Backend>) -> Result<Self, StoreError> {
        let mut store = Self::unchecked(backend);
        match store.get(&Table::Format.key([])) {
            Some(format) if format > FORMAT => return Err(StoreError::Newer(format)),
            Some(FORMAT) => {}
            _ => _ = store.put(Table::Format.key([]), &FORMAT),
        }
        store.build_history_index()?;
        store.check().map(|()| store)
    }

    fn led_under(self, tenure: Arc<Tenure>, epoch: Epoch) -> Self {
        Self { lead: Some(Lead { tenure, epoch }), ..self }
    }

    /// Absent for a controller that is alone.
    pub fn epoch(&self) -> Option<Epoch> {
        self.lead.as_ref().map(|lead| lead.epoch)
    }

    /// What the engine needs in order to go on, and the time of the last commit.
    pub fn load(&mut self) -> Result<(Snapshot, Time), StoreError> {
        let meta: schema::Meta = self.get(&Table::Meta.key([])).unwrap_or_default();
        let nodes: Vec<schema::Node> = self.scan(&Table::Node.key([]), usize::MAX);
        let usage: Vec<(schema::Tenant, schema::Usage)> =
            self.scan(&Table::Usage.key([]), usize::MAX);
        let reservations: Vec<schema::AdvanceReservation> =
            self.get(&Table::AdvanceReservations.key([])).unwrap_or_default();
        let snapshot = Snapshot {
            counters: meta.counters.into(),
            nodes: nodes
                .into_iter()
                .map(|node| NodeDefinition { spec: node.spec.into(), retired: node.retired })
                .collect(),
            jobs: self.active_jobs()?,
            usage: usage.into_iter().map(|(tenant, usage)| (tenant.into(), usage.into())).collect(),
            advance_reservations: reservations.into_iter().map(Into::into).collect(),
        };
        if snapshot.jobs.last().map_or(0, |job| job.id.0).max(snapshot.counters.jobs) > MAX_ID {
            return Err(StoreError::Damaged("it has a job id that no cluster reaches".into()));
        }
        self.check().map(|()| (snapshot, meta.time))
    }

    /// Gives a new job the copies in memory that others have of the same things.
    pub fn share(&mut self, spec: &mut JobSpec) {
        self.sharing.apply(spec);
    }

    pub fn record(&mut self, change: &Change, word: WordReason) {
        match *change {
            Change::Job(job) => self.put_job(job, word),
            Change::AmendedJob(job, amendments) => self.amend_job(job, amendments, word),
            Change::PastAttempt(attempt) => self.put_past_attempt(attempt),
            Change::Node { id, spec, retired } => {
                self.put(
                    Table::Node.key(id.0.to_be_bytes()),
                    &schema::Node { spec: spec.clone().into(), retired },
                );
            }
            Change::AdvanceReservations(all) => {
                let records: Vec<_> =
                    all.iter().cloned().map(schema::AdvanceReservation::from).collect();
                self.put(Table::AdvanceReservations.key([]), &records);
            }
            Change::Usage(tenant, usage) => {
                let key = match tenant {
                    Tenant::User(name) => format!("u{}", &**name),
                    Tenant::Account(name) => format!("a{}", &**name),
                    Tenant::Association { account, user } => {
                        format!("m{}\0{}", &**account, &**user)
                    }
                };
                let record = (schema::Tenant::from(tenant.clone()), schema::Usage::from(usage));
                self.put(Table::Usage.key(key), &record);
            }
        }
    }

    /// Makes every write since the last commit durable, all or none. Even with nothing to write, it fails if
    /// another controller may have taken the lead, since what this one knows could then be out of date.
    pub fn commit(&mut self, counters: Counters, time: Time) -> Result<(), StoreError> {
        if self.records.has_pending() {
            self.put(Table::Meta.key([]), &schema::Meta { counters: counters.into(), time });
            self.check()?;
            self.records.commit()?;
        }
        self.check()?;
        self.lead.as_ref().map_or(Ok(()), |lead| lead.tenure.confirm())
    }

    /// What is committed now, to be read on any thread.
    pub fn snapshot(&self) -> StoreSnapshot {
        self.records.backend().snapshot()
    }

    /// Up to `most` jobs that have ended, by id, from `first` on.
    pub fn history_from(&self, first: JobId, most: usize) -> Vec<Job> {
        let records: Vec<schema::Job> = self.scan(&Table::History.job_key(first), most);
        records.into_iter().map(Job::from).collect()
    }

    pub fn put_blob(&mut self, digest: Digest, bytes: &[u8]) {
        let key = Table::Blob.key(digest.0);
        if self.note(self.records.contains(&key)) == Some(false) {
            let written = self.records.put(key, bytes);
            self.note(written);
        }
    }

    pub fn blob(&self, wanted: Digest) -> Option<Vec<u8>> {
        let bytes = self.note(self.records.get(&Table::Blob.key(wanted.0)))?;
        let missing = || StoreError::Damaged("a job's script or environment is missing".into());
        self.note(bytes.filter(|bytes| digest(bytes) == wanted).ok_or_else(missing))
    }

    /// The job that an earlier submission with this token made.
    pub fn submission(&self, token: Uuid) -> Option<JobId> {
        self.get(&Table::Submission.key(token))
    }

    pub fn put_submission(&mut self, token: Uuid, job: JobId) {
        self.put(Table::Submission.key(token), &job);
    }

    pub fn node_status(&self, node: NodeId) -> NodeStatus {
        self.get(&Table::NodeStatus.key(node.0.to_be_bytes())).unwrap_or_default()
    }

    pub fn put_node_status(&mut self, node: NodeId, node_status: &NodeStatus) {
        self.put(Table::NodeStatus.key(node.0.to_be_bytes()), node_status);
    }

    pub fn members(&self) -> Vec<Member> {
        self.scan(&Table::Member.key([]), usize::MAX)
    }

    pub fn put_member(&mut self, member: &Member) {
        self.put(Table::Member.key(&*member.node), member);
    }

    pub fn remove_member(&mut self, node: &Name) {
        self.delete(&Table::Member.key(&**node));
    }

    pub fn authority(&self) -> Option<StoredAuthority> {
        self.get(&Table::Authority.key([]))
    }

    /// Commits at once, since tokens may be printed before the controller has made any commit.
    pub fn put_authority(&mut self, authority: &StoredAuthority) -> Result<(), StoreError> {
        self.put(Table::Authority.key([]), authority);
        self.check()?;
        self.records.commit()
    }

    /// Whether there is so little disk left that it must be kept for the jobs that exist.
    pub fn is_nearly_full(&self) -> bool {
        self.records.backend().with(|backend| backend.free_bytes()) < RESERVE_MIB << 20
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Option<T> {
        self.note(decode(&self.note(self.records.get(key))??))
    }

    fn scan<T: DeserializeOwned>(&self, first: &[u8], most: usize) -> Vec<T> {
        let values = self.note(self.records.scan(first, most)).unwrap_or_default();
        values.into_iter().filter_map(|(_, bytes)| self.note(decode(&bytes))).collect()
    }

    /// Returns the size of the record.
    fn put(&mut self, key: Vec<u8>, value: &impl Serialize) -> usize {
        let mut bytes = Vec::with_capacity(1024);
        let encoded = value.serialize(&mut minicbor_serde::Serializer::new(&mut bytes));
        let encoded = encoded.map_err(|why| std::io::Error::other(why.to_string()));
        let written = encoded.map_err(StoreError::Io).and_then(|()| self.records.put(key, &bytes));
        self.note(written);
        bytes.len()
    }

    fn delete(&mut self, key: &[u8]) {
        let deleted = self.records.delete(key);
        self.note(deleted);
    }

    fn note<T>(&self, result: Result<T, StoreError>) -> Option<T> {
        result.map_err(|error| self.fault.set(error)).ok()
    }

    fn check(&mut self) -> Result<(), StoreError> {
        self.fault.take().map_or(Ok(()), Err)
    }
}

/// The name under which `bytes` are stored as a blob.
pub fn digest(bytes: &[u8]) -> Digest {
    Digest(Sha256::digest(bytes).into())
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    minicbor_serde::from_slice(bytes).map_err(|why| StoreError::Damaged(why.to_string()))
}

fn decode_job(bytes: &[u8]) -> Result<Job, StoreError> {
    decode::<schema::Job>(bytes).map(Job::from)
}

impl Archive for Store {
    fn job(&self, id: JobId) -> Option<Job> {
        self.get::<schema::Job>(&Table::History.job_key(id)).map(Job::from)
    }

    fn task(&self, array: JobId, index: u32) -> Option<JobId> {
        self.get(&task_key(array, index))
    }
}
