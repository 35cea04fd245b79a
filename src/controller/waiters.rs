//! Clients that wait for jobs to end.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use super::mailbox::Reply;
use crate::engine::{Archive, Engine, query};
use crate::model::{Job, JobId, JobRef};

#[derive(Default)]
pub struct Waiters {
    /// By the id in the reference, which for a task is its array's.
    by_id: BTreeMap<JobId, Vec<Waiter>>,
    /// The ids to look at after this batch.
    touched: BTreeSet<JobId>,
}

struct Waiter {
    target: JobRef,
    ended: oneshot::Sender<()>,
}

impl Waiters {
    /// The receiver is told once the job has ended, or at once if there is no such job.
    pub fn add(&mut self, target: JobRef) -> oneshot::Receiver<()> {
        let (ended, receiver) = oneshot::channel();
        self.by_id.entry(target.id).or_default().push(Waiter { target, ended });
        self.touched.insert(target.id);
        receiver
    }

    pub fn job_changed(&mut self, job: &Job) {
        let ids = [job.id, job.reference().id];
        self.touched.extend(ids.into_iter().filter(|id| self.by_id.contains_key(id)));
    }

    /// The replies for the clients whose jobs have ended. Clients that have left are forgotten.
    pub fn take_finished(&mut self, engine: &Engine, archive: &dyn Archive) -> Vec<Reply> {
        let mut replies: Vec<Reply> = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            for waiter in self.by_id.remove(&id).unwrap_or_default() {
                let job = query::find(engine, waiter.target, archive);
                if job.is_none_or(|job| job.termination.is_some()) {
                    replies.push(Box::new(|| _ = waiter.ended.send(())));
                } else if !waiter.ended.is_closed() {
                    self.by_id.entry(id).or_default().push(waiter);
                }
            }
        }
        replies
    }
}
