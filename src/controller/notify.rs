//! Saying that a job has ended: in the log, and to the `job_end` hook.

use std::sync::mpsc::{SyncSender, sync_channel};

use crate::agent::hook;
use crate::explain;
use crate::model::{ExitStatus, Hooks, Job, printable};

/// How many ends may wait for a slow hook before further ones are dropped.
const BACKLOG: usize = 10_000;

/// The hook's environment for one job.
type Variables = Vec<(&'static str, String)>;

pub struct Notifier {
    hook: Option<SyncSender<Variables>>,
    /// Held until the next commit.
    unsent: Vec<Variables>,
}

impl Notifier {
    pub fn new(hooks: &Hooks) -> Self {
        Self { hook: start_hook_thread(hooks), unsent: Vec::new() }
    }

    /// The old hook's thread still sees to the ends that it has been given.
    pub fn set_hooks(&mut self, hooks: &Hooks) {
        self.hook = start_hook_thread(hooks);
    }

    pub fn job_changed(&mut self, job: &Job) {
        let Some(termination) = &job.termination else { return };
        let reason = termination.reason.as_ref().map(explain::end_reason).unwrap_or_default();
        let reason = printable(&reason);
        let colon = if reason.is_empty() { "" } else { ": " };
        tracing::info!("job {} ended as {}{colon}{reason}", job.reference(), termination.state);
        // An array is announced once, and not for each of a million tasks.
        if self.hook.is_none() || job.task.is_some() {
            return;
        }
        let exit_code = match termination.status {
            Some(ExitStatus::Code(code)) => code.to_string(),
            _ => String::new(),
        };
        self.unsent.push(vec![
            ("TTCC_JOB_ID", job.id.to_string()),
            ("TTCC_JOB_NAME", job.spec.name.to_string()),
            ("TTCC_JOB_USER", job.spec.user.to_string()),
            ("TTCC_JOB_STATE", termination.state.to_string()),
            ("TTCC_JOB_REASON", reason.into()),
            ("TTCC_JOB_EXIT_CODE", exit_code),
        ]);
    }

    pub fn send(&mut self) {
        let Some(hook) = &self.hook else { return self.unsent.clear() };
        let mut dropped = 0;
        for variables in self.unsent.drain(..) {
            if hook.try_send(variables).is_err() {
                dropped += 1;
            }
        }
        if dropped > 0 {
            tracing::warn!("the job_end hook is too slow: {dropped} jobs go unannounced");
        }
    }
}

/// The hook runs on a thread of its own, for one job at a time.
fn start_hook_thread(hooks: &Hooks) -> Option<SyncSender<Variables>> {
    let path = hooks.job_end.clone()?;
    let timeout = hooks.timeout;
    let (sender, ended_jobs) = sync_channel::<Variables>(BACKLOG);
    std::thread::spawn(move || {
        for variables in ended_jobs {
            if let Err(why) = hook::run("job_end", &path, variables, timeout) {
                tracing::warn!("{}", printable(&why));
            }
        }
    });
    Some(sender)
}
