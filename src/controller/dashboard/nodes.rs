//! A node as the front page shows it: who holds its cards, and what runs there and is to run.

use crate::controller::Controller;
use crate::controller::views::node_view;
use crate::engine::Engine;
use crate::engine::query::{self, Forecast, Start};
use crate::model::{AdvanceReservation, Gpu, Gpus, Job, JobRef, Label, Name, NodeId, Time};
use crate::rpc::proto::{self, CardActivity};

/// For each node: of the running jobs, of those to come, and of the holders of its cards.
const JOBS_SHOWN: usize = 24;
const CARDS_SHOWN: usize = 64;
const MAX_STARTS_SEARCHED: usize = 2400;

pub struct NodeRow {
    pub node: proto::Node,
    pub cards: Vec<Card>,
    pub holders: Vec<Holder>,
    pub bars: Vec<Bar>,
    pub reservations: Vec<AdvanceReservation>,
}

pub struct Card {
    pub gpu_type: Label,
    pub leased: Gpus,
}

/// A job that holds some of a node's cards.
pub struct Holder {
    pub job: JobRef,
    pub user: Name,
    /// Each card's index, with what it is doing if it has been sampled.
    pub cards: Vec<(u16, Option<CardActivity>)>,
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

impl Controller {
    pub(super) fn node_row(&self, id: NodeId, forecast: &Forecast) -> NodeRow {
        let engine = &self.engine;
        let running = engine.jobs_on(id).filter_map(running_bar);
        let starts = forecast.starts.iter().take(MAX_STARTS_SEARCHED);
        let expected = starts
            .filter(|start| start.nodes.contains(&id))
            .filter_map(|start| expected_bar(engine, forecast, start));
        let free_cards = &engine.free_resources().node(id).cards;
        let cards = engine.cluster().node(id).spec.gpus.iter().zip(free_cards);
        let reservations = engine.advance_reservations().iter().filter(|each| each.has(id));
        let card = |(gpu, &free): (&Gpu, &u16)| Card {
            gpu_type: gpu.kind.clone(),
            leased: Gpus::ONE - Gpus(free.into()),
        };
        let mut holders: Vec<_> =
            engine.jobs_on(id).filter_map(|job| self.holder(job, id)).take(JOBS_SHOWN).collect();
        holders.sort_by_key(|holder| holder.cards[0].0);
        NodeRow {
            node: self.public_node(id),
            cards: cards.take(CARDS_SHOWN).map(card).collect(),
            holders,
            bars: running.take(JOBS_SHOWN).chain(expected.take(JOBS_SHOWN)).collect(),
            reservations: reservations
                .take(JOBS_SHOWN)
                .map(|reservation| AdvanceReservation { nodes: Vec::new(), ..reservation.clone() })
                .collect(),
        }
    }

    /// A node that drains itself gives a reason that may name a path, or quote a hook. An administrator's
    /// own words are shown.
    fn public_node(&self, id: NodeId) -> proto::Node {
        let mut node = node_view(&self.engine, self.executor.as_ref(), id);
        let is_drained = self.engine.nodes().drain_reason(id).is_some();
        if is_drained
            && self.executor.other_system().is_none()
            && self.store.node_status(id).drained_by.is_none()
        {
            node.reason = Some("drained for a fault, which `ttctl nodes` shows".into());
        }
        node
    }

    /// Absent if the job has no card on the node.
    fn holder(&self, job: &Job, node: NodeId) -> Option<Holder> {
        let leases = &job.running()?.allocation;
        let here = leases.iter().find(|lease| lease.node == node && !lease.gpus.is_empty())?;
        let cards_on = |is_counted: &dyn Fn(NodeId) -> bool| -> usize {
            leases.iter().filter(|lease| is_counted(lease.node)).map(|lease| lease.gpus.len()).sum()
        };
        // A report lists the cards node by node, so they can be told apart only once every node has sent its own.
        let sampled =
            self.executor.job_report(job, &self.engine).map(|report| report.activity.cards);
        let sampled =
            sampled.filter(|cards| cards.len() == cards_on(&|_| true)).unwrap_or_default();
        let mut sampled = sampled.into_iter().skip(cards_on(&|other| other < node));
        Some(Holder {
            job: job.reference(),
            user: job.spec.user.clone(),
            cards: here.gpus.iter().map(|share| (share.card, sampled.next())).collect(),
        })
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
