//! The cluster at a glance, for the dashboard. Its size does not grow with the cluster or the queue.

use std::sync::Arc;

use tonic::Status;

use super::{Controller, Forecaster};
use crate::engine::Counters;
use crate::engine::query;
use crate::engine::query::Forecast;
use crate::model::{AdvanceReservation, Caller, Job, JobId, JobRef, Name, NodeId, Time, Trade};
use crate::rpc::proto;
use crate::sched::Amounts;

pub const JOBS_SHOWN: usize = 50;
pub const NODES_SHOWN: usize = 24;
/// A search looks through this many jobs for a page.
const MAX_SEARCHED: usize = 200_000;
/// For each node, of the running jobs and of those to come.
const BARS_SHOWN: usize = 24;
const POOLS_SHOWN: usize = 12;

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
    /// Those that take work, those that are drained, and those that are down.
    pub nodes: [usize; 3],
    pub counters: Counters,
}

pub struct Overview {
    pub clock: proto::Clock,
    pub totals: ClusterTotals,
    pub nodes: Vec<NodeRow>,
    /// Each with its size and its use, in MiB.
    pub pools: Vec<(Name, u64, u64)>,
    pub waiting: Jobs,
    pub running: Jobs,
    pub reservations: Vec<proto::Reservation>,
    /// The latest first.
    pub trades: Vec<(Time, Arc<Trade>)>,
}

pub struct Jobs {
    pub jobs: Vec<proto::Job>,
    pub next: Option<JobId>,
}

pub struct NodeRow {
    pub node: proto::Node,
    /// The type of each card, and the thousandths of it that are in use.
    pub cards: Vec<(String, u16)>,
    pub bars: Vec<Bar>,
    pub bookings: Vec<AdvanceReservation>,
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
    pub async fn totals(&self) -> Result<ClusterTotals, Status> {
        self.controller.read(|controller| Ok(controller.totals())).await
    }

    pub async fn overview(&self, selection: Selection) -> Result<Overview, Status> {
        let forecast = self.forecast().await?;
        self.controller.read(move |controller| Ok(controller.overview(&selection, &forecast))).await
    }
}

impl Controller {
    fn totals(&self) -> ClusterTotals {
        let (engine, mut nodes) = (&self.engine, [0; 3]);
        for node in engine.cluster().members() {
            nodes[if engine.nodes().is_up(node) {
                usize::from(!engine.cluster().node(node).open)
            } else {
                2
            }] += 1;
        }
        let query::JobCounts { running, waiting } = query::job_counts(engine);
        let size = engine.cluster().size();
        let used = engine.planned().tenants().held_by_all();
        ClusterTotals { running, waiting, size, used, nodes, counters: engine.counters() }
    }

    fn overview(&self, selection: &Selection, forecast: &Forecast) -> Overview {
        let (engine, text) = (&self.engine, selection.text.as_str());
        let page = |first, wanted: fn(&Job) -> bool| {
            let (mut jobs, mut all) = (Vec::new(), engine.jobs_from(JobId(first)).peekable());
            let chosen = |job: &&Job| {
                wanted(job) && (*job.spec.user == *text || job.spec.name.contains(text))
            };
            let shown = all.by_ref().take(MAX_SEARCHED).filter(chosen).take(JOBS_SHOWN);
            jobs.extend(shown.map(|job| self.foreseen_view(&Caller::nobody(), job, forecast)));
            Jobs { jobs, next: all.peek().map(|job| job.id) }
        };
        let pools = engine
            .cluster()
            .pools()
            .iter()
            .zip(engine.free_resources().pools_in_use())
            .take(POOLS_SHOWN);
        let nodes = engine.cluster().members().skip(selection.first_node).take(NODES_SHOWN);
        Overview {
            clock: self.clock(),
            totals: self.totals(),
            nodes: nodes.map(|node| self.node_row(node, forecast)).collect(),
            pools: pools.map(|(pool, used)| (pool.name.clone(), pool.size.0, used.0)).collect(),
            waiting: page(selection.first_waiting, |job| {
                job.running().is_none() && job.array.iter().all(|array| !array.pending.is_empty())
            }),
            running: page(selection.first_running, |job| job.running().is_some()),
            reservations: self.reservations().reservations.into_iter().take(JOBS_SHOWN).collect(),
            trades: self.trades.iter().rev().cloned().collect(),
        }
    }

    fn node_row(&self, id: NodeId, forecast: &Forecast) -> NodeRow {
        let (engine, whole) = (&self.engine, crate::model::Gpus::ONE.0 as u16);
        let bar = |job: &Job, reference, from, until, kind| Bar {
            job: reference,
            name: job.spec.name.clone(),
            user: job.spec.user.clone(),
            from,
            until,
            kind,
        };
        let running = engine.jobs_on(id).filter_map(|job| {
            let started = job.running()?.started;
            Some(bar(
                job,
                job.reference(),
                started,
                job.attempt_limit().map(|limit| started + limit),
                BarKind::Running,
            ))
        });
        let to_come = forecast
            .starts
            .iter()
            .take(NODES_SHOWN * 100)
            .filter(|start| start.nodes.contains(&id))
            .filter_map(|start| {
                let job = engine.job(start.record).filter(|job| job.running().is_none())?;
                let is_first =
                    forecast.first_of(job.id).is_some_and(|first| first.job == start.job);
                let reserved = is_first
                    && (engine.reserved_starts().iter().any(|held| held.job == job.id)
                        || query::guaranteed_start(engine, job.id).is_some());
                Some(bar(
                    job,
                    start.job,
                    start.at,
                    Some(start.end),
                    if reserved { BarKind::Reserved } else { BarKind::Expected },
                ))
            });
        let cards =
            engine.cluster().node(id).spec.gpus.iter().zip(&engine.free_resources().node(id).cards);
        NodeRow {
            node: self.node_view(id),
            cards: cards
                .take(64)
                .map(|(card, free)| (card.kind.to_string(), whole - free))
                .collect(),
            bars: running.take(BARS_SHOWN).chain(to_come.take(BARS_SHOWN)).collect(),
            bookings: engine
                .advance_reservations()
                .iter()
                .filter(|booking| booking.has(id))
                .take(BARS_SHOWN)
                .map(|booking| AdvanceReservation { nodes: Vec::new(), ..booking.clone() })
                .collect(),
        }
    }
}
