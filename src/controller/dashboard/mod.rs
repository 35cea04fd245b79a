//! What the dashboard asks of the controller. Every answer is one that any user may have, and its size does
//! not grow with the cluster, the queue or history.
//!
//! - `overview` and `nodes` are the front page, and `recent` has its trades and preemptions.
//! - `summaries` keeps a few facts of every stored job in memory, which `search` and `usage` read through.
//! - `job` is one job's page, which does not wait for a slow forecast.

mod job;
mod nodes;
mod overview;
mod recent;
mod search;
mod summaries;
mod usage;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::consumption::Consumption;
use super::{Controller, Forecaster, Handle, Health, Roster};
use crate::rpc::{CallError, proto};
pub use job::JobAnswer;
pub use nodes::{Bar, BarKind, Card, Holder, NodeRow};
pub use overview::{ClusterTotals, NODES_SHOWN, NodeCounts, Overview, PoolRow, Selection};
pub use recent::{Event, RecentEvents};
pub use search::{Filter, JOBS_SHOWN, Stage};
pub use summaries::Coverage;
use summaries::Summaries;
pub use usage::ChargedRuns;

/// Between two looks for jobs that have changed, while no page is asked for.
const FOLLOW_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Dashboard {
    forecaster: Forecaster,
    summaries: Arc<Mutex<Summaries>>,
    look_aheads: Arc<job::LookAheads>,
}

impl Dashboard {
    pub fn new(forecaster: Forecaster) -> Self {
        Self { forecaster, summaries: Arc::default(), look_aheads: Arc::default() }
    }

    /// Reads history, and then keeps up with it, so that a page has little left to read.
    pub async fn follow_history(self) -> Infallible {
        loop {
            let coverage = self.with_summaries(Summaries::coverage).await;
            if !coverage.is_ok_and(|coverage| coverage.unread > 0) {
                tokio::time::sleep(FOLLOW_EVERY).await;
            }
        }
    }

    pub fn health(&self) -> &Health {
        self.forecaster.health()
    }

    /// Absent for a controller that is alone.
    pub fn controllers(&self) -> Option<proto::Controllers> {
        self.controller().roster.as_ref().map(Roster::latest)
    }

    pub async fn clock(&self) -> Result<proto::Clock, CallError> {
        self.controller().read(|controller| Ok(controller.clock())).await
    }

    pub async fn shares(&self) -> Result<proto::Shares, CallError> {
        self.controller().read(|controller| Ok(controller.shares())).await
    }

    pub async fn consumption(&self) -> Result<Consumption, CallError> {
        self.controller().read(|controller| Ok(controller.consumption())).await
    }

    fn controller(&self) -> &Handle {
        &self.forecaster.controller
    }

    /// Brings the summaries up to date, or a step nearer to that, and then reads them on another thread.
    async fn with_summaries<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Summaries) -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let mut summaries = self.summaries.clone().lock_owned().await;
        let controller = self.controller().clone();
        // The changes are handed over only once, so this goes on even if the visitor leaves.
        let work = async move {
            let changes =
                controller.read(|controller: &Controller| Ok(controller.changes())).await?;
            let work = move || summaries.catch_up(changes).map(|()| read(&summaries));
            let answer =
                tokio::task::spawn_blocking(work).await.map_err(|_| CallError::stopping())?;
            answer.map_err(|why| CallError::aborted(format!("cannot read history: {why}")))
        };
        tokio::spawn(work).await.map_err(|_| CallError::stopping())?
    }
}
