//! Where a waiting job stands among the others.

use rustc_hash::FxHashMap;

use super::{Forecast, Start};
use crate::engine::Engine;
use crate::model::{JobId, JobRef, Time};
use crate::sched::{Advantage, Rivals, Standing, diagnose};

/// Each job's place in the order that waiting jobs are considered, from 1.
pub type QueuePositions = FxHashMap<JobId, u32>;

/// A waiting job that is expected to start before the one that was asked about.
pub struct JobAhead {
    pub job: JobRef,
    /// Its own record, or that of the array that it has yet to leave.
    pub record: JobId,
    /// Absent if the policy gives no reasons.
    pub advantage: Option<Advantage>,
}

/// Only the front of a long queue has positions, and only under a policy that can tell its order.
pub fn queue_positions(engine: &Engine) -> QueuePositions {
    engine.sched.queue_order(engine.now).into_iter().zip(1..).collect()
}

/// The standing of the job's user and account, if the policy goes by that.
pub fn standing_of(engine: &Engine, job: JobId) -> Option<Standing> {
    let tenancy = engine.job_info(job)?.tenancy;
    Some(engine.sched.standings(engine.now)?.of(engine.planned(), tenancy, engine.now))
}

/// The waiting jobs that could want the same hardware as `job`, and start before `at`.
pub fn jobs_ahead(engine: &Engine, job: JobId, at: Time, forecast: &Forecast) -> Vec<JobAhead> {
    let Some(behind) = engine.job_info(job) else { return Vec::new() };
    let standings = engine.sched.standings(engine.now);
    let if_competing = |start: &Start| {
        let ahead = engine
            .job_info(start.record)
            .filter(|ahead| diagnose::compete(engine.planned(), ahead, behind))?;
        let rivals = Rivals { ahead, behind, start: start.at, nodes: &start.nodes };
        let advantage =
            standings.as_ref().and_then(|standings| engine.sched.advantage(rivals, standings));
        Some(JobAhead { job: start.job, record: start.record, advantage })
    };
    forecast.starts.iter().take_while(|start| start.at < at).filter_map(if_competing).collect()
}
