//! Looking ahead on a copy of the engine. Only the cloning of a short queue takes the controller's thread, and never more
//! than a tenth of its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

use super::engine_copy::{EngineCopy, MAX_COPIED};
use super::explanation::Inquiry;
use super::submit::CheckedSubmission;
use super::{Controller, Handle, Health};
use crate::engine::query;
use crate::engine::query::Forecast;
use crate::engine::{Command, Refusal};
use crate::model::{Caller, JobId, JobRef};
use crate::rpc::CallError;
use crate::rpc::proto;

/// With no more unfinished jobs than this, a listing waits for a fresh forecast.
const SHORT_QUEUE: usize = 1000;
const SHORT_QUEUE_LIMITS: ForecastLimits =
    ForecastLimits { max_starts: 5000, fresh_for: Duration::from_secs(2) };
const LONG_QUEUE_LIMITS: ForecastLimits =
    ForecastLimits { max_starts: 200_000, fresh_for: Duration::from_secs(20) };
const MAX_FORECAST_TIME: Duration = Duration::from_secs(5);
/// How many jobs are explained at once. Each takes copies of the engine.
const MAX_EXPLANATIONS: usize = 2;
/// After each copy, the controller is left alone for this many times as long as the copy took.
const REST_PER_COPY: u32 = 9;

struct ForecastLimits {
    max_starts: usize,
    fresh_for: Duration,
}

#[derive(Clone)]
struct CachedForecast {
    forecast: Arc<Forecast>,
    made: Instant,
    /// The controller's version when its engine was copied.
    version: u64,
}

/// Answers the questions that need a look ahead: expected starts, `ttctl why` and dry runs.
#[derive(Clone)]
pub struct Forecaster {
    pub(super) controller: Handle,
    next_copy_allowed: Arc<Mutex<Instant>>,
    forecasting: Arc<Semaphore>,
    explaining: Arc<Semaphore>,
    latest: watch::Sender<Option<CachedForecast>>,
}

/// What is to be explained.
pub enum Subject {
    Job(JobRef),
    DryRun(Box<CheckedSubmission>),
}

impl Forecaster {
    pub fn new(controller: Handle) -> Self {
        Self {
            controller,
            next_copy_allowed: Arc::new(Mutex::new(Instant::now())),
            forecasting: Arc::new(Semaphore::new(1)),
            explaining: Arc::new(Semaphore::new(MAX_EXPLANATIONS)),
            latest: watch::Sender::new(None),
        }
    }

    pub fn health(&self) -> &Health {
        &self.controller.health
    }

    /// `copy` runs on the controller's thread, and `study` on another. The work goes on, and holds its
    /// `permit`, even if its caller leaves.
    async fn on_copy<T: Send + 'static, R: Send + 'static>(
        &self,
        permit: OwnedSemaphorePermit,
        copy: impl FnOnce(&Controller) -> Result<T, CallError> + Send + 'static,
        study: impl FnOnce(T) -> Result<R, CallError> + Send + 'static,
    ) -> Result<R, CallError> {
        let mut next_copy_allowed = self.next_copy_allowed.clone().lock_owned().await;
        let controller = self.controller.clone();
        let timed_copy = |controller: &Controller| {
            let began = Instant::now();
            let copied = copy(controller);
            Ok((copied, Instant::now() + REST_PER_COPY * began.elapsed()))
        };
        let work = async move {
            // A timer cannot sleep for less than a millisecond.
            if *next_copy_allowed > Instant::now() + Duration::from_millis(1) {
                tokio::time::sleep_until((*next_copy_allowed).into()).await;
            }
            let (copied, rested) = controller.read(timed_copy).await?;
            *next_copy_allowed = rested;
            drop(next_copy_allowed);
            let copied = copied?;
            let found = tokio::task::spawn_blocking(|| study(copied)).await;
            drop(permit);
            found.map_err(|_| CallError::stopping())?
        };
        tokio::spawn(work).await.map_err(|_| CallError::stopping())?
    }

    /// For a long queue this is the last forecast that was made, while the next is made in the background.
    pub(super) async fn forecast(&self) -> Result<Arc<Forecast>, CallError> {
        let (records, version) = self
            .controller
            .read(|controller| Ok((controller.engine.record_count(), controller.version)))
            .await?;
        if records > MAX_COPIED {
            return Ok(Arc::default());
        }
        let latest = self.latest.borrow().clone();
        let younger_than = |age| latest.as_ref().filter(|cached| cached.made.elapsed() < age);
        if records <= SHORT_QUEUE {
            let fresh = younger_than(SHORT_QUEUE_LIMITS.fresh_for);
            if fresh.is_none_or(|cached| cached.version != version) {
                let permit = self
                    .forecasting
                    .clone()
                    .acquire_owned()
                    .await
                    .map_err(|_| CallError::stopping())?;
                return self.clone().renew(permit, SHORT_QUEUE_LIMITS.max_starts).await;
            }
        } else if younger_than(LONG_QUEUE_LIMITS.fresh_for).is_none()
            && let Ok(permit) = self.forecasting.clone().try_acquire_owned()
        {
            tokio::spawn(self.clone().renew(permit, LONG_QUEUE_LIMITS.max_starts));
        }
        Ok(latest.map(|cached| cached.forecast).unwrap_or_default())
    }

    /// The last that was made, however old it is.
    pub(super) fn last_forecast(&self) -> Arc<Forecast> {
        self.latest.borrow().as_ref().map(|cached| cached.forecast.clone()).unwrap_or_default()
    }

    async fn renew(
        self,
        permit: OwnedSemaphorePermit,
        max_starts: usize,
    ) -> Result<Arc<Forecast>, CallError> {
        let copy = |controller: &Controller| {
            let any_could_start = controller
                .engine
                .jobs_from(JobId::FIRST)
                .any(|job| !job.held && job.running().is_none());
            Ok((any_could_start.then(|| controller.copy_engine()).flatten(), controller.version))
        };
        let latest = self.latest.clone();
        let study = move |(copy, version): (Option<EngineCopy>, u64)| {
            let engine = copy.map(EngineCopy::open).transpose()?.map(|(engine, _)| engine);
            let began = Instant::now();
            let enough = |so_far: &Forecast, _| {
                so_far.starts.len() >= max_starts || began.elapsed() > MAX_FORECAST_TIME
            };
            let forecast = engine.map(|engine| query::forecast(engine, enough));
            let forecast = Arc::new(forecast.unwrap_or_default());
            let cached =
                CachedForecast { forecast: forecast.clone(), made: Instant::now(), version };
            latest.send_replace(Some(cached));
            Ok(forecast)
        };
        self.on_copy(permit, copy, study).await
    }

    pub async fn explain(
        &self,
        caller: Caller,
        subject: Subject,
        patience: Duration,
    ) -> Result<proto::Explanation, CallError> {
        self.on_copy(
            self.explaining.clone().acquire_owned().await.map_err(|_| CallError::stopping())?,
            |controller| Ok((controller.inquiry(&caller, subject)?, caller)),
            move |(inquiry, caller): (Inquiry, Caller)| inquiry.answer(&caller, patience),
        )
        .await
    }
}

impl Controller {
    fn inquiry(&self, caller: &Caller, subject: Subject) -> Result<Inquiry, CallError> {
        let engine = &self.engine;
        match subject {
            Subject::Job(target) => {
                let job =
                    query::find(engine, target, &self.store).ok_or(Refusal::UnknownJob(target))?;
                let so_far = self.present_state(caller, &job);
                if self.foreign_wait_reason(&job).is_some() {
                    return Ok(Inquiry::Answered(so_far.into()));
                }
                let copy = if so_far.cause.is_some() { self.copy_engine() } else { None };
                Ok(Inquiry::Job {
                    job: Box::new(job.into_owned()),
                    so_far: Box::new(so_far),
                    copy,
                    with_remedies: self.executor.other_system().is_none(),
                })
            }
            Subject::DryRun(checked) => {
                let Some(copy) = self.copy_engine() else {
                    return Err(CallError::failed_precondition(format!(
                        "a dry run takes a queue of up to {MAX_COPIED} jobs: submit it with --hold"
                    )));
                };
                let warnings = self.unknown_preferences(&checked);
                let (submission, _) = checked.into_submission(engine.now())?;
                let command =
                    Command::Submit { caller: caller.clone(), submission: submission.into() };
                Ok(Inquiry::DryRun {
                    id: engine.next_job_id(),
                    copy,
                    submit: command.into(),
                    clock: self.clock(),
                    warnings,
                })
            }
        }
    }
}
