//! Clients waiting for jobs to end.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use super::Controller;
use super::mailbox::Reply;
use crate::engine::query;
use crate::model::{Job, JobId, JobRef};

#[derive(Default)]
pub struct Waiters {
    /// By the id in the reference, which for a task is its array's.
    waiting: BTreeMap<JobId, Vec<(JobRef, oneshot::Sender<()>)>>,
    /// The keys to look at after this batch.
    touched: BTreeSet<JobId>,
}

impl Waiters {
    /// The receiver is told once the job has ended, or at once if there is no such job.
    pub fn add(&mut self, target: JobRef) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.waiting.entry(target.id).or_default().push((target, sender));
        self.touched.insert(target.id);
        receiver
    }

    pub fn note(&mut self, job: &Job) {
        let keys = [job.id, job.reference().id];
        self.touched.extend(keys.into_iter().filter(|key| self.waiting.contains_key(key)));
    }
}

impl Controller {
    pub(super) fn answer_waiters(&mut self) -> Vec<Reply> {
        let mut replies: Vec<Reply> = Vec::new();
        for key in std::mem::take(&mut self.waiters.touched) {
            for (target, sender) in self.waiters.waiting.remove(&key).unwrap_or_default() {
                if query::find(&self.engine, target, &self.store)
                    .is_none_or(|job| job.termination.is_some())
                {
                    replies.push(Box::new(|| _ = sender.send(())));
                } else if !sender.is_closed() {
                    self.waiters.waiting.entry(key).or_default().push((target, sender));
                }
            }
        }
        replies
    }
}
