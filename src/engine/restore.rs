//! Rebuilding the engine from what was stored.

use std::sync::Arc;

use super::lifecycle::{advance_reservations, attempts, nodes, readiness, records};
use super::{Counters, Engine, NodeTable};
use crate::model::{AdvanceReservation, Job, JobId, NodeDefinition, NodeId, Settings, Time};
use crate::sched::{PolicyKind, Tenant, Usage};

/// The latest of every [`super::Change`], less the jobs that have ended.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub counters: Counters,
    /// By id.
    pub nodes: Vec<NodeDefinition>,
    /// By id.
    pub jobs: Vec<Job>,
    pub usage: Vec<(Tenant, Usage)>,
    pub advance_reservations: Vec<AdvanceReservation>,
}

/// What an engine has beside its jobs, and that is not stored.
pub struct Outline {
    pub(super) settings: Arc<Settings>,
    pub(super) policy: PolicyKind,
    pub(super) now: Time,
    nodes: NodeTable,
    withheld: Vec<(NodeId, Vec<u16>)>,
}

impl Engine {
    pub fn outline(&self) -> Outline {
        let cards =
            |node| Vec::from_iter(self.planned().withheld_on(node).iter().map(|share| share.card));
        let withheld = self.cluster().ids().map(|node| (node, cards(node)));
        Outline {
            settings: self.settings.clone(),
            policy: self.policy,
            now: self.now,
            nodes: self.nodes.clone(),
            withheld: withheld.collect(),
        }
    }
}

/// How a snapshot contradicts itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestoreError {
    LeasesNotFree(JobId),
    ReservationOnUnknownNode,
}

impl Snapshot {
    /// Every node of the engine starts down, and every attempt is taken to be running still.
    pub fn restore(
        self,
        settings: Arc<Settings>,
        policy: PolicyKind,
        now: Time,
    ) -> Result<Engine, RestoreError> {
        let mut engine = Engine::new(settings, policy, now);
        engine.counters = self.counters;
        for definition in self.nodes {
            nodes::define(&mut engine, definition);
        }
        // The nodes are stored already.
        engine.nodes.take_changed();
        for (tenant, usage) in self.usage {
            engine.sched.restore_usage(tenant, usage);
        }
        for job in self.jobs {
            let id = job.id;
            let info = engine.sched.register(&job);
            records::insert(&mut engine, job, info);
            restore_leases(&mut engine, id)?;
        }
        readiness::recheck_marked(&mut engine);

        let mut reserved_nodes = self.advance_reservations.iter().flat_map(|each| &each.nodes);
        if reserved_nodes.any(|node| node.index() >= engine.cluster().len()) {
            return Err(RestoreError::ReservationOnUnknownNode);
        }
        if !self.advance_reservations.is_empty() {
            advance_reservations::replace(&mut engine, self.advance_reservations);
        }
        Ok(engine)
    }

    /// The same, with the nodes as they are in the outline.
    pub fn restore_with(self, outline: Outline) -> Result<Engine, RestoreError> {
        let mut engine = self.restore(outline.settings, outline.policy, outline.now)?;
        engine.nodes = outline.nodes;
        for (node, cards) in outline.withheld {
            nodes::update_open(&mut engine, node);
            nodes::withhold(&mut engine, node, &cards);
        }
        Ok(engine)
    }

    pub(super) fn of(engine: &Engine) -> Self {
        let planned = engine.planned();
        let definition = |id| {
            let node = engine.cluster().node(id);
            NodeDefinition { spec: node.spec.clone(), retired: node.retired }
        };
        let usage = planned.tenants().iter();
        Self {
            counters: engine.counters,
            nodes: engine.cluster().ids().map(definition).collect(),
            jobs: engine.jobs_from(JobId::FIRST).cloned().collect(),
            usage: usage.map(|(tenant, id)| (tenant.clone(), planned.usage().of(id))).collect(),
            advance_reservations: engine.advance_reservations().to_vec(),
        }
    }
}

/// Gives a job back what it runs on, and what it is nominated for.
fn restore_leases(engine: &mut Engine, id: JobId) -> Result<(), RestoreError> {
    let Some(record) = engine.jobs.record(id) else { return Ok(()) };
    let running = record.job.running();
    if let Some(attempt) = running
        && !engine.leases.free().nodes_cover(engine.cluster(), &attempt.allocation)
    {
        return Err(RestoreError::LeasesNotFree(id));
    }
    let assigned = match (&record.job.nominated, running) {
        (Some(nominated), _) => engine.sched.assign(&record.info, nominated, engine.now),
        (None, Some(attempt)) if !attempt.leases_reassigned => {
            engine.sched.assign(&record.info, &attempt.allocation, attempt.started)
        }
        _ => true,
    };
    if !assigned {
        return Err(RestoreError::LeasesNotFree(id));
    }
    if record.job.nominated.is_some() {
        engine.leases.await_launch(id);
    }
    attempts::account_for_running(engine, id);
    Ok(())
}
