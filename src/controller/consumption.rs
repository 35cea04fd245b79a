//! What jobs really use, for the metrics: each that runs, and each user's that have ended.

use std::collections::BTreeMap;

use super::Controller;
use crate::model::{Cores, Gpus, Job, JobRef, Millis, Name};
use crate::rpc::proto::Activity;

/// Each job is several series, so the metrics list only so many. Those with GPUs come first.
const MAX_JOBS_LISTED: usize = 1000;

pub struct Consumption {
    pub running: Vec<RunningJob>,
    /// Over all the running jobs, listed or not.
    pub idle_gpus: u64,
    pub by_user: UserTotals,
}

pub struct RunningJob {
    pub job: JobRef,
    pub user: Name,
    pub activity: Activity,
}

/// Over the jobs that have ended since the controller started.
#[derive(Clone, Default)]
pub struct UserTotals(pub BTreeMap<Name, Totals>);

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub cores_leased: Millis,
    pub cores_busy: Millis,
    pub gpus_leased: Millis,
    pub gpus_busy: Millis,
}

impl UserTotals {
    pub fn job_changed(&mut self, job: &Job) {
        let (Some(_), Some(used), Some(attempt)) =
            (&job.termination, &job.usage, &job.last_attempt)
        else {
            return;
        };
        let cores: Cores = attempt.allocation.iter().map(|lease| lease.cores).sum();
        let shares = attempt.allocation.iter().flat_map(|lease| &lease.gpus);
        let gpus: Gpus = shares.map(|share| Gpus(share.thousandths.into())).sum();
        let totals = self.0.entry(job.spec.user.clone()).or_default();
        totals.cores_leased += job.elapsed.scaled(cores.as_f64());
        totals.cores_busy += used.cpu;
        totals.gpus_leased += job.elapsed.scaled(gpus.as_f64());
        totals.gpus_busy += used.gpu.unwrap_or_default();
    }
}

impl Controller {
    pub(super) fn consumption(&self) -> Consumption {
        let engine = &self.engine;
        let mut running = Vec::new();
        for node in engine.cluster().ids() {
            for job in engine.jobs_on(node).filter(|job| job.head_node() == Some(node)) {
                running.extend(self.executor.job_report(job, engine).map(|report| RunningJob {
                    job: job.reference(),
                    user: job.spec.user.clone(),
                    activity: report.activity,
                }));
            }
        }
        let idle_gpus = running.iter().map(|job| u64::from(job.activity.idle_cards)).sum();
        running.sort_by_key(|job| job.activity.cards.is_empty());
        running.truncate(MAX_JOBS_LISTED);
        Consumption { running, idle_gpus, by_user: self.user_totals.clone() }
    }
}
