//! Announcing what happens to jobs: in the log, to the `job_end` hook, and by mail.

mod courier;
mod letter;
mod occasions;

use std::time::{Duration, Instant};

use crate::agent::hook;
use crate::engine::Engine;
use crate::executor::Executor;
use crate::explain;
use crate::model::{ExitStatus, Hooks, Job, Settings, Termination, printable};
use courier::Courier;
use letter::Letter;
pub use letter::mailer;
use occasions::Occasions;

/// Running jobs are compared with their time limits no more often than this.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub struct Notifier {
    end_hook: Courier,
    mail: Courier,
    occasions: Occasions,
    last_review: Instant,
}

impl Notifier {
    pub fn new(engine: &Engine) -> Self {
        Self {
            end_hook: Courier::new("the job_end hook"),
            mail: Courier::new("the mailer"),
            occasions: Occasions::new(engine),
            last_review: Instant::now(),
        }
    }

    pub fn job_changed(&mut self, job: &Job, engine: &Engine) {
        for occasion in self.occasions.job_changed(job, engine.now()) {
            self.post(Letter::on(occasion, job, engine), engine.settings());
        }
        if let Some(termination) = &job.termination {
            self.announce_end(job, termination, &engine.settings().hooks);
        }
    }

    /// Announces what changes no job's record: idle GPUs, and time limits that are near.
    pub fn review(&mut self, executor: &mut dyn Executor, engine: &Engine) {
        for job in executor.take_idle_jobs().into_iter().filter_map(|id| engine.job(id)) {
            let report = executor.job_report(job, engine);
            if let Some(idleness) = report.and_then(|report| explain::idle_gpus(&report.activity)) {
                tracing::warn!("job {} of {}: {idleness}", job.reference(), job.spec.user);
                if self.occasions.is_due_for_idle_gpus(job) {
                    self.post(Letter::on_idle_gpus(job, idleness, engine), engine.settings());
                }
            }
        }
        if self.last_review.elapsed() >= REVIEW_INTERVAL {
            self.last_review = Instant::now();
            for (job, occasion) in self.occasions.near_limit(engine) {
                self.post(Letter::on(occasion, job, engine), engine.settings());
            }
        }
    }

    /// What the notices rest on has been committed.
    pub fn send(&mut self) {
        self.end_hook.send();
        self.mail.send();
    }

    fn post(&mut self, letter: Option<Letter>, settings: &Settings) {
        let Some(letter) = letter else { return };
        let mail = settings.mail.clone();
        let timeout = settings.hooks.timeout;
        // With no mailer, those who asked for mail were warned when they submitted.
        self.mail.prepare(move || {
            mailer(&mail).map_or(Ok(()), |program| letter.post(&program, timeout))
        });
    }

    fn announce_end(&mut self, job: &Job, termination: &Termination, hooks: &Hooks) {
        let reason = termination.reason.as_ref().map(explain::end_reason).unwrap_or_default();
        let reason = printable(&reason);
        let colon = if reason.is_empty() { "" } else { ": " };
        tracing::info!("job {} ended as {}{colon}{reason}", job.reference(), termination.state);
        // An array is announced once, and not for each of a million tasks.
        let Some(path) = hooks.job_end.clone().filter(|_| job.task.is_none()) else { return };
        let exit_code = match termination.status {
            Some(ExitStatus::Code(code)) => code.to_string(),
            _ => String::new(),
        };
        let variables = vec![
            ("TTCC_JOB_ID", job.id.to_string()),
            ("TTCC_JOB_NAME", job.spec.name.to_string()),
            ("TTCC_JOB_USER", job.spec.user.to_string()),
            ("TTCC_JOB_STATE", termination.state.to_string()),
            ("TTCC_JOB_REASON", reason.into()),
            ("TTCC_JOB_EXIT_CODE", exit_code),
        ];
        let timeout = hooks.timeout;
        self.end_hook.prepare(move || hook::run("job_end", &path, variables, timeout));
    }
}
