//! The cluster at a glance.

use itertools::Itertools;

use super::{Dashboard, JOBS_SHOWN, NodeRow, RecentEvents};
use crate::controller::Controller;
use crate::engine::Counters;
use crate::engine::query::{self, Forecast};
use crate::model::{Job, JobId, Memory, Name};
use crate::rpc::{CallError, proto};
use crate::sched::Amounts;

pub const NODES_SHOWN: usize = 24;
const POOLS_SHOWN: usize = 12;

/// How many rows of each list come before those that a page shows.
#[derive(Clone, Copy, Default)]
pub struct Selection {
    pub waiting: usize,
    pub running: usize,
    pub nodes: usize,
}

pub struct ClusterTotals {
    pub running: u64,
    pub waiting: u64,
    pub size: Amounts,
    pub used: Amounts,
    pub nodes: NodeCounts,
    pub counters: Counters,
}

#[derive(Default)]
pub struct NodeCounts {
    pub up: usize,
    pub drained: usize,
    pub down: usize,
}

pub struct PoolRow {
    pub name: Name,
    pub size: Memory,
    pub used: Memory,
}

pub struct Overview {
    pub clock: proto::Clock,
    pub totals: ClusterTotals,
    pub nodes: Vec<NodeRow>,
    pub pools: Vec<PoolRow>,
    /// In the order that they are considered. Here and in `running`, a job more than a page's worth shows that
    /// there is another page.
    pub waiting: Vec<proto::Job>,
    pub running: Vec<proto::Job>,
    pub reservations: Vec<proto::Reservation>,
    pub recent: RecentEvents,
}

impl Dashboard {
    pub async fn totals(&self) -> Result<ClusterTotals, CallError> {
        self.controller().read(|controller| Ok(controller.totals())).await
    }

    pub async fn overview(&self, selection: Selection) -> Result<Overview, CallError> {
        let forecast = self.forecaster.forecast().await?;
        self.controller()
            .read(move |controller| Ok(controller.overview(selection, &forecast)))
            .await
    }
}

impl Controller {
    fn totals(&self) -> ClusterTotals {
        let engine = &self.engine;
        let mut nodes = NodeCounts::default();
        for node in engine.cluster().members() {
            if !engine.nodes().is_up(node) {
                nodes.down += 1;
            } else if engine.cluster().node(node).open {
                nodes.up += 1;
            } else {
                nodes.drained += 1;
            }
        }
        let jobs = query::job_counts(engine);
        ClusterTotals {
            running: jobs.running,
            waiting: jobs.waiting,
            size: engine.cluster().size(),
            used: engine.planned().tenants().held_by_all(),
            nodes,
            counters: engine.counters(),
        }
    }

    fn overview(&self, selection: Selection, forecast: &Forecast) -> Overview {
        let engine = &self.engine;
        let pools = engine.cluster().pools().iter().zip(engine.free_resources().pools_in_use());
        let pools =
            pools.map(|(pool, &used)| PoolRow { name: pool.name.clone(), size: pool.size, used });
        let nodes = engine.cluster().members().skip(selection.nodes).take(NODES_SHOWN);
        Overview {
            clock: self.clock(),
            totals: self.totals(),
            nodes: nodes.map(|node| self.node_row(node, forecast)).collect(),
            pools: pools.take(POOLS_SHOWN).collect(),
            waiting: self.page_of(self.waiting_jobs().skip(selection.waiting), forecast),
            running: self.page_of(self.running_jobs().skip(selection.running), forecast),
            reservations: self.reservations().reservations.into_iter().take(JOBS_SHOWN).collect(),
            recent: self.recent.clone(),
        }
    }

    fn page_of(&self, ids: impl Iterator<Item = JobId>, forecast: &Forecast) -> Vec<proto::Job> {
        ids.take(JOBS_SHOWN + 1).filter_map(|id| self.public_job(id.into(), forecast)).collect()
    }

    /// Those that have a place in the policy's order, and then the rest by id.
    fn waiting_jobs(&self) -> impl Iterator<Item = JobId> {
        let is_waiting = |job: &&Job| job.running().is_none() && !job.waiting_tasks().is_empty();
        let positions = self.queue_positions();
        let in_order = positions.iter().map(|(&id, &position)| (position, id)).sorted_unstable();
        let front = in_order.filter_map(|(_, id)| self.engine.job(id));
        let rest =
            self.engine.jobs_from(JobId::FIRST).filter(move |job| !positions.contains_key(&job.id));
        front.chain(rest).filter(is_waiting).map(|job| job.id)
    }

    fn running_jobs(&self) -> impl Iterator<Item = JobId> {
        let jobs = self.engine.cluster().ids().flat_map(|node| self.engine.jobs_on(node));
        jobs.map(|job| job.id).sorted_unstable().dedup()
    }
}
