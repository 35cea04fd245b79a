//! The cluster at a glance, for the dashboard. Its size does not grow with the cluster or the queue.

use std::sync::Arc;

use super::consumption::Consumption;
use super::views::node_view;
use super::{Controller, Forecaster};
use crate::engine::query;
use crate::engine::query::{Forecast, Start};
use crate::engine::{Counters, Engine};
use crate::model::{
    AdvanceReservation, Caller, Gpus, Job, JobId, JobRef, Memory, Name, NodeId, Time, Trade,
};
use crate::rpc::CallError;
use crate::rpc::proto;
use crate::sched::Amounts;

pub const JOBS_SHOWN: usize = 50;
pub const NODES_SHOWN: usize = 24;
/// A search looks through this many jobs for a page.
const MAX_SEARCHED: usize = 200_000;
/// For each node, of the running jobs and of those to come.
const BARS_SHOWN: usize = 24;
const CARDS_SHOWN: usize = 64;
const MAX_STARTS_SEARCHED: usize = NODES_SHOWN * 100;
const POOLS_SHOWN: usize = 12;

/// Which jobs and nodes a page of the dashboard shows.
#[derive(Clone, Default)]
pub struct Selection {
    /// Only jobs whose user is this, or whose name holds it.
    pub text: String,
    pub first_waiting: u64,
    pub first_running: u64,
    pub first_node: usize,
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
    pub waiting: Jobs,
    pub running: Jobs,
    pub reservations: Vec<proto::Reservation>,
    /// The latest first.
    pub trades: Vec<(Time, Arc<Trade>)>,
}

/// One page of a list of jobs, and where the next begins.
pub struct Jobs {
    pub jobs: Vec<proto::Job>,
    pub next: Option<JobId>,
}

pub struct NodeRow {
    pub node: proto::Node,
    /// The type of each card, and the thousandths of it that are in use.
    pub cards: Vec<(String, u16)>,
    pub bars: Vec<Bar>,
    pub reservations: Vec<AdvanceReservation>,
}

/// A job's time on a node.
pub struct Bar {
    pub job: JobRef,
    pub name: Name,
    pub user: Name,
    pub from: Time,
    /// Absent for a running job with no limit.
    pub until: Option<Time>,
    pub kind: BarKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BarKind {
    Running,
    Reserved,
    Expected,
}

impl Forecaster {
    pub async fn totals(&self) -> Result<ClusterTotals, CallError> {
        self.controller.read(|controller| Ok(controller.totals())).await
    }

    pub async fn consumption(&self) -> Result<Consumption, CallError> {
        self.controller.read(|controller| Ok(controller.consumption())).await
    }

    pub async fn overview(&self, selection: Selection) -> Result<Overview, CallError> {
        let forecast = self.forecast().await?;
        self.controller.read(move |controller| Ok(controller.overview(&selection, &forecast))).await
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

    fn overview(&self, selection: &Selection, forecast: &Forecast) -> Overview {
        let engine = &self.engine;
        let page = |first, is_listed: fn(&Job) -> bool| {
            let text = selection.text.as_str();
            let is_chosen = |job: &&Job| {
                is_listed(job) && (*job.spec.user == *text || job.spec.name.contains(text))
            };
            let mut all = engine.jobs_from(JobId(first));
            let shown = all.by_ref().take(MAX_SEARCHED).filter(is_chosen).take(JOBS_SHOWN);
            let view = |job| self.listed_job(&Caller::nobody(), job, forecast);
            let jobs = shown.map(view).collect();
            Jobs { jobs, next: all.next().map(|job| job.id) }
        };
        let is_waiting = |job: &Job| job.running().is_none() && !job.waiting_tasks().is_empty();
        let pools = engine.cluster().pools().iter().zip(engine.free_resources().pools_in_use());
        let pools =
            pools.map(|(pool, &used)| PoolRow { name: pool.name.clone(), size: pool.size, used });
        let nodes = engine.cluster().members().skip(selection.first_node).take(NODES_SHOWN);
        Overview {
            clock: self.clock(),
            totals: self.totals(),
            nodes: nodes.map(|node| self.node_row(node, forecast)).collect(),
            pools: pools.take(POOLS_SHOWN).collect(),
            waiting: page(selection.first_waiting, is_waiting),
            running: page(selection.first_running, |job| job.running().is_some()),
            reservations: self.reservations().reservations.into_iter().take(JOBS_SHOWN).collect(),
            trades: self.recent_trades.iter().rev().cloned().collect(),
        }
    }

    fn node_row(&self, id: NodeId, forecast: &Forecast) -> NodeRow {
        let engine = &self.engine;
        let running = engine.jobs_on(id).filter_map(running_bar);
        let starts = forecast.starts.iter().take(MAX_STARTS_SEARCHED);
        let expected = starts
            .filter(|start| start.nodes.contains(&id))
            .filter_map(|start| expected_bar(engine, forecast, start));
        let free_cards = &engine.free_resources().node(id).cards;
        let cards = engine.cluster().node(id).spec.gpus.iter().zip(free_cards);
        let reservations = engine.advance_reservations().iter().filter(|each| each.has(id));
        NodeRow {
            node: node_view(engine, self.executor.as_ref(), id),
            cards: cards
                .take(CARDS_SHOWN)
                .map(|(card, free)| (card.kind.to_string(), Gpus::ONE.0 as u16 - free))
                .collect(),
            bars: running.take(BARS_SHOWN).chain(expected.take(BARS_SHOWN)).collect(),
            reservations: reservations
                .take(BARS_SHOWN)
                .map(|reservation| AdvanceReservation { nodes: Vec::new(), ..reservation.clone() })
                .collect(),
        }
    }
}

fn running_bar(job: &Job) -> Option<Bar> {
    let started = job.running()?.started;
    Some(Bar {
        job: job.reference(),
        name: job.spec.name.clone(),
        user: job.spec.user.clone(),
        from: started,
        until: job.attempt_limit().map(|limit| started + limit),
        kind: BarKind::Running,
    })
}

/// Absent if the job has started since the forecast was made.
fn expected_bar(engine: &Engine, forecast: &Forecast, start: &Start) -> Option<Bar> {
    let job = engine.job(start.record).filter(|job| job.running().is_none())?;
    // Of an array's tasks, only the next can hold the array's reservation.
    let is_next = forecast.first_of(job.id).is_some_and(|first| first.job == start.job);
    let is_reserved = is_next
        && (engine.reserved_starts().iter().any(|reserved| reserved.job == job.id)
            || query::guaranteed_start(engine, job.id).is_some());
    Some(Bar {
        job: start.job,
        name: job.spec.name.clone(),
        user: job.spec.user.clone(),
        from: start.at,
        until: Some(start.end),
        kind: if is_reserved { BarKind::Reserved } else { BarKind::Expected },
    })
}
