//! Surveying the cards on another thread, so that a stuck driver delays no heartbeat.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::{Drivers, Survey};

/// The longest that a launch or an exit waits for a survey.
const PATIENCE: Duration = Duration::from_secs(2);
/// A driver that has not answered in this long has failed.
const STUCK_AFTER: Duration = Duration::from_secs(120);

pub struct GpuWatch {
    /// A simulated node has none.
    drivers: Option<Arc<Mutex<Drivers>>>,
    /// At most one task. It gives no survey if it only let go of the cards.
    running: JoinSet<Option<Survey>>,
    started: Instant,
    latest: Survey,
}

impl GpuWatch {
    /// Takes the first survey before it returns.
    pub fn new(simulated: bool) -> Self {
        let mut drivers = (!simulated).then(Drivers::default);
        Self {
            latest: drivers.as_mut().map(Drivers::survey).unwrap_or_default(),
            drivers: drivers.map(|drivers| Arc::new(Mutex::new(drivers))),
            running: JoinSet::new(),
            started: Instant::now(),
        }
    }

    pub fn latest(&self) -> &Survey {
        &self.latest
    }

    /// The job on these cards has ended, so the processes that were last seen there are not strangers'.
    pub fn forget_processes(&mut self, uuids: &[String]) {
        for sample in self.latest.samples.iter_mut().filter(|sample| uuids.contains(&sample.uuid)) {
            sample.processes.clear();
        }
    }

    pub fn start_survey(&mut self) {
        self.start(|drivers| Some(drivers.survey()));
    }

    /// See [`Drivers::release`].
    pub fn release(&mut self) {
        self.latest.samples.clear();
        self.start(|drivers| {
            drivers.release();
            None
        });
    }

    /// Does nothing new while the last task is unfinished.
    fn start(&mut self, task: fn(&mut Drivers) -> Option<Survey>) {
        let Some(drivers) = self.drivers.clone() else { return };
        if self.running.is_empty() {
            self.started = Instant::now();
            self.running.spawn_blocking(move || {
                task(&mut drivers.lock().unwrap_or_else(PoisonError::into_inner))
            });
        } else if self.started.elapsed() > STUCK_AFTER {
            for card in &mut self.latest.cards {
                card.fault = Some("has a driver that hangs: restart the node".into());
            }
        }
    }

    /// Waits for the task that is running, if there is one. Returns whether it brought a survey.
    pub async fn finished(&mut self) -> bool {
        let Some(Ok(Some(survey))) = self.running.join_next().await else { return false };
        self.latest = survey;
        true
    }

    /// Brings [`Self::latest`] up to this moment, unless the driver is slow.
    pub async fn survey_now(&mut self) {
        if !self.running.is_empty() && self.started.elapsed() > PATIENCE {
            return;
        }
        let survey = async {
            self.finished().await;
            self.start_survey();
            self.finished().await;
        };
        _ = tokio::time::timeout(PATIENCE, survey).await;
    }
}
