//! One job's page. What stands in a job's way is quick to find, but to look ahead through a long queue takes
//! seconds. That goes on in the background, and a later refresh of the page shows it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::Dashboard;
use crate::controller::{Controller, Forecaster, Subject};
use crate::engine::{Refusal, query};
use crate::model::{Caller, JobRef};
use crate::rpc::CallError;
use crate::rpc::proto::Explanation;

/// How long a page waits for a look ahead.
const PAGE_PATIENCE: Duration = Duration::from_millis(150);
/// How long a look ahead may spend on the start, and again on remedies.
const FORECAST_PATIENCE: Duration = Duration::from_secs(3);
/// One that was too slow for its page is not made again for this many times as long as it took.
const REST_PER_WORK: u32 = 4;
/// After that rest, it is shown for this much longer while the next is made.
const GRACE: Duration = Duration::from_secs(30);
const MAX_UNFINISHED: usize = 8;

pub struct JobAnswer {
    pub explanation: Explanation,
    /// The look ahead is still being made.
    pub is_incomplete: bool,
}

pub(super) struct LookAheads {
    by_job: Mutex<BTreeMap<JobRef, LookAhead>>,
    /// They are made one at a time, which leaves room for `ttctl why`.
    turn: Semaphore,
}

struct LookAhead {
    last: Option<Explanation>,
    /// Absent while the next is being made.
    due: Option<Instant>,
}

impl Default for LookAheads {
    fn default() -> Self {
        Self { by_job: Mutex::default(), turn: Semaphore::new(1) }
    }
}

impl LookAheads {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobRef, LookAhead>> {
        self.by_job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the caller is now to make one.
    fn claim(&self, job: JobRef) -> bool {
        let now = Instant::now();
        let mut by_job = self.lock();
        by_job.retain(|_, kept| kept.due.is_none_or(|due| now < due + GRACE));
        if by_job.values().filter(|kept| kept.due.is_none()).count() >= MAX_UNFINISHED {
            return false;
        }
        let kept = by_job.entry(job).or_insert(LookAhead { last: None, due: Some(now) });
        kept.due.take_if(|due| *due <= now).is_some()
    }

    async fn make(self: Arc<Self>, job: JobRef, forecaster: Forecaster) {
        let _turn = self.turn.acquire().await;
        let began = Instant::now();
        let answer =
            forecaster.explain(Caller::nobody(), Subject::Job(job), FORECAST_PATIENCE).await;
        let took = began.elapsed();
        let rest = if took < PAGE_PATIENCE { Duration::ZERO } else { REST_PER_WORK * took };
        self.lock().insert(job, LookAhead { last: answer.ok(), due: Some(Instant::now() + rest) });
    }
}

impl Dashboard {
    pub async fn job(&self, job: JobRef) -> Result<JobAnswer, CallError> {
        let forecast = self.forecaster.last_forecast();
        let present = move |controller: &Controller| {
            let Controller { engine, store, .. } = controller;
            let record = query::find(engine, job, store).ok_or(Refusal::UnknownJob(job))?;
            let so_far = controller.present_state(&Caller::nobody(), &record);
            Ok(Explanation { job: controller.public_job(job, &forecast), ..so_far })
        };
        let present = self.controller().read(present).await?;
        if present.cause.is_none() {
            return Ok(JobAnswer { explanation: present, is_incomplete: false });
        }

        if self.look_aheads.claim(job) {
            let making = tokio::spawn(self.look_aheads.clone().make(job, self.forecaster.clone()));
            _ = tokio::time::timeout(PAGE_PATIENCE, making).await;
        }
        let last = self.look_aheads.lock().get(&job).and_then(|kept| kept.last.clone());
        Ok(match last.filter(|last| last.cause == present.cause) {
            Some(explanation) => JobAnswer { explanation, is_incomplete: false },
            None => JobAnswer { explanation: present, is_incomplete: true },
        })
    }
}
