//! Saying that a job has ended: in the log, and to the `job_end` hook.

use std::sync::mpsc::{SyncSender, sync_channel};

use crate::agent::hook;
use crate::model::{ExitStatus, Hooks, Job, printable};

/// How many ends may wait for a slow hook before further ones are dropped.
const BACKLOG: usize = 10_000;

type Variables = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Notifier {
    hook: Option<SyncSender<Variables>>,
    /// Held until the next commit.
    waiting: Vec<Variables>,
}

impl Notifier {
    /// The hook runs on a thread of its own, for one job at a time.
    pub fn new(hooks: &Hooks) -> Self {
        let start = |path: String| {
            let ((sender, ends), timeout) = (sync_channel::<Variables>(BACKLOG), hooks.timeout);
            std::thread::spawn(move || {
                let failures = ends
                    .iter()
                    .filter_map(|ended| hook::run("job_end", &path, ended, timeout).err());
                failures.for_each(|why| tracing::warn!("{}", printable(&why)));
            });
            sender
        };
        Self { hook: hooks.job_end.clone().map(start), waiting: Vec::new() }
    }

    /// The old hook's thread sees to the ends that it has been given.
    pub fn rehook(&mut self, hooks: &Hooks) {
        self.hook = Self::new(hooks).hook;
    }

    pub fn note(&mut self, job: &Job) {
        let Some(ending) = &job.termination else { return };
        let reason = ending.reason.as_ref().map(crate::explain::end_reason).unwrap_or_default();
        let reason = printable(&reason);
        let colon = if reason.is_empty() { "" } else { ": " };
        tracing::info!("job {} ended as {}{colon}{reason}", job.reference(), ending.state);
        // One message for an array, and not a million.
        if self.hook.is_some() && job.task.is_none() {
            let code = if let Some(ExitStatus::Code(code)) = ending.status {
                code.to_string()
            } else {
                String::new()
            };
            self.waiting.push(vec![
                ("TTCC_JOB_ID", job.id.to_string()),
                ("TTCC_JOB_NAME", job.spec.name.to_string()),
                ("TTCC_JOB_USER", job.spec.user.to_string()),
                ("TTCC_JOB_STATE", ending.state.to_string()),
                ("TTCC_JOB_REASON", reason.into()),
                ("TTCC_JOB_EXIT_CODE", code),
            ]);
        }
    }

    pub fn send(&mut self) {
        let Some(hook) = &self.hook else { return self.waiting.clear() };
        let dropped = self.waiting.drain(..).filter_map(|ended| hook.try_send(ended).err()).count();
        if dropped > 0 {
            tracing::warn!("the job_end hook is too slow: {dropped} jobs go unannounced");
        }
    }
}
