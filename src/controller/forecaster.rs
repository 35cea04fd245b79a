//! Looking ahead on a copy of the engine. Only the copying takes the controller's thread, and never more
//! than a tenth of its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};
use tonic::Status;

use super::explanation::{Inquiry, present_state};
use super::mailbox::stopping;
use super::submit::CheckedSubmission;
use super::{Controller, Handle, Health};
use crate::engine::query;
use crate::engine::query::Forecast;
use crate::engine::{Command, Engine, Refusal};
use crate::model::{Caller, JobId, JobRef};
use crate::rpc::proto;

/// With more unfinished jobs than this, a copy would hold up scheduling for too long.
pub const MAX_COPIED: usize = 250_000;
/// With no more than this, a listing waits for its forecast.
const SHORT_QUEUE: usize = 1000;
/// How many starts a listing's forecast goes on for, in a short queue and in a long one.
const MAX_STARTS: [usize; 2] = [5000, 200_000];
const MAX_TIME: Duration = Duration::from_secs(5);
/// How long a forecast is kept: for a short queue that has not changed, and for any long one.
const FRESH_FOR: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(20)];
/// How many jobs are explained at once. Each takes copies of the engine.
const MAX_EXPLANATIONS: usize = 2;

/// A forecast, with when it was made and of which state.
type Latest = Option<(Arc<Forecast>, Instant, u64)>;

#[derive(Clone)]
pub struct Forecaster {
    pub(super) controller: Handle,
    /// When the next copy may be made.
    turn: Arc<Mutex<Instant>>,
    forecasting: Arc<Semaphore>,
    explaining: Arc<Semaphore>,
    latest: watch::Sender<Latest>,
}

pub enum Subject {
    Job(JobRef),
    DryRun(Box<CheckedSubmission>),
}

impl Forecaster {
    pub fn new(controller: Handle) -> Self {
        let [forecasting, explaining] =
            [1, MAX_EXPLANATIONS].map(|most| Arc::new(Semaphore::new(most)));
        let turn = Arc::new(Mutex::new(Instant::now()));
        Self { controller, turn, forecasting, explaining, latest: Default::default() }
    }

    pub fn health(&self) -> &Health {
        &self.controller.health
    }

    /// `take` runs on the controller's thread, and `study` on another. It goes on if its caller leaves.
    async fn on_snapshot<T: Send + 'static, R: Send + 'static>(
        &self,
        permit: OwnedSemaphorePermit,
        take: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
        study: impl FnOnce(T) -> R + Send + 'static,
    ) -> Result<R, Status> {
        let (mut turn, controller) =
            (self.turn.clone().lock_owned().await, self.controller.clone());
        let work = async move {
            if *turn > Instant::now() + Duration::from_millis(1) {
                tokio::time::sleep_until((*turn).into()).await;
            }
            let timed = |controller: &mut Controller| {
                Ok((Instant::now(), take(controller), Instant::now()))
            };
            let (began, taken, ended) = controller.read(timed).await?;
            *turn = ended + 9 * (ended - began);
            drop(turn);
            let taken = taken?;
            let found = tokio::task::spawn_blocking(|| study(taken)).await;
            drop(permit);
            found.map_err(|_| stopping())
        };
        tokio::spawn(work).await.map_err(|_| stopping())?
    }

    /// For a long queue it is the last one that was made, while the next is.
    pub(super) async fn forecast(&self) -> Result<Arc<Forecast>, Status> {
        let (records, version) =
            self.controller.read(|it| Ok((it.engine.record_count(), it.version))).await?;
        let latest = self.latest.borrow().clone();
        let young = latest
            .as_ref()
            .filter(|latest| latest.1.elapsed() < FRESH_FOR[usize::from(records > SHORT_QUEUE)]);
        let stands = young.is_some_and(|young| young.2 == version || records > SHORT_QUEUE);
        if records > MAX_COPIED {
            return Ok(Arc::default());
        } else if !stands && records <= SHORT_QUEUE {
            let permit = self.forecasting.clone().acquire_owned().await.map_err(|_| stopping())?;
            return self.clone().renew(permit, MAX_STARTS[0]).await;
        } else if !stands && let Ok(permit) = self.forecasting.clone().try_acquire_owned() {
            tokio::spawn(self.clone().renew(permit, MAX_STARTS[1]));
        }
        Ok(latest.map(|latest| latest.0).unwrap_or_default())
    }

    async fn renew(
        self,
        permit: OwnedSemaphorePermit,
        most: usize,
    ) -> Result<Arc<Forecast>, Status> {
        let latest = self.latest.clone();
        let study = move |(engine, version): (Option<Engine>, u64)| {
            let began = Instant::now();
            let run = |engine: Engine| {
                query::forecast(engine, |so_far, _| {
                    so_far.starts.len() >= most || began.elapsed() > MAX_TIME
                })
            };
            let forecast = Arc::new(engine.map(run).unwrap_or_default());
            latest.send_replace(Some((forecast.clone(), Instant::now(), version)));
            forecast
        };
        let take = |Controller { engine, version, .. }: &mut Controller| {
            let could_start =
                engine.jobs_from(JobId::FIRST).any(|job| !job.held && job.running().is_none());
            Ok((could_start.then(|| engine.clone()), *version))
        };
        self.on_snapshot(permit, take, study).await
    }

    pub async fn explain(
        &self,
        caller: Caller,
        subject: Subject,
        patience: Duration,
    ) -> Result<proto::Explanation, Status> {
        self.on_snapshot(
            self.explaining.clone().acquire_owned().await.map_err(|_| stopping())?,
            |controller| Ok((controller.inquiry(&caller, subject)?, caller)),
            move |(inquiry, caller): (Inquiry, Caller)| inquiry.answer(&caller, patience),
        )
        .await
    }
}

impl Controller {
    fn inquiry(&self, caller: &Caller, subject: Subject) -> Result<Inquiry, Status> {
        let engine = &self.engine;
        let copy = || (engine.record_count() <= MAX_COPIED).then(|| engine.clone());
        match subject {
            Subject::Job(target) => {
                let job =
                    query::find(engine, target, &self.store).ok_or(Refusal::UnknownJob(target))?;
                let so_far = present_state(engine, caller, &job, self.clock());
                let copy = if so_far.cause.is_some() { copy() } else { None };
                Ok(Inquiry::Job { job: job.into_owned(), so_far, copy })
            }
            Subject::DryRun(checked) => {
                let Some(mut copy) = copy() else {
                    return Err(Status::failed_precondition(format!(
                        "a dry run takes a queue of up to {MAX_COPIED} jobs: submit it with --hold"
                    )));
                };
                let warnings = self.unknown_preferences(&checked);
                let (submission, _) = checked.into_submission(engine.now())?;
                let command =
                    Command::Submit { caller: caller.clone(), submission: submission.into() };
                copy.apply(engine.now(), command, &self.store).result?;
                Ok(Inquiry::DryRun {
                    id: engine.next_job_id(),
                    copy,
                    clock: self.clock(),
                    warnings,
                })
            }
        }
    }
}
