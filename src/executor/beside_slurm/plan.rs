//! What the engine has decided, in the terms that Slurm can be steered in.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::BesideSlurm;
use super::updates::Plan;
use crate::engine::{Engine, query};
use crate::model::{Gpus, JobId, NodeId};

/// Only this many of the first jobs are ranked. The rest keep Slurm's order behind them.
const MAX_RANKED: usize = 1000;

impl BesideSlurm {
    /// The jobs that the engine has launched go first, so that Slurm starts them as soon as it can.
    pub(super) fn plan(&self, engine: &Engine) -> Plan {
        let waiting =
            query::queue_positions(engine).into_iter().sorted_by_key(|&(_, position)| position);
        let front =
            self.launched.iter().copied().chain(waiting.map(|(job, _)| job)).take(MAX_RANKED);
        let mut plan = Plan::default();
        for job in front {
            let Some(&id) = self.mirror.key_of(job) else { continue };
            plan.order.push(id);
            plan.prefer.extend(self.features_for(job, engine).map(|features| (id, features)));
        }
        plan
    }

    /// Those of the nodes that the job is launched on, or else of its first choice, in case Slurm starts
    /// it before we look again. Absent if all types are alike to it.
    fn features_for(&self, job: JobId, engine: &Engine) -> Option<String> {
        let shape = engine.planned().shape(engine.job_info(job)?);
        let has_preference = shape.ranks.len() > 1 || !shape.request.speeds.is_empty();
        if !has_preference || shape.request.gpus == Gpus::ZERO || shape.request.gpu_type.is_some() {
            return None;
        }
        let nodes: Vec<NodeId> = match engine.job(job)?.running() {
            Some(attempt) => attempt.allocation.iter().map(|lease| lease.node).collect(),
            None => {
                let cluster = engine.cluster();
                let rank_on = |node| Some(shape.demand_on(cluster, node)?.rank);
                let usable =
                    cluster.members().filter(|&node| shape.admits(node) && rank_on(node).is_some());
                usable.min_set_by_key(|&node| rank_on(node))
            }
        };
        let feature =
            |node| self.last.nodes.get(engine.cluster().name(node))?.feature_of_its_gpus();
        let features: BTreeSet<_> = nodes.into_iter().filter_map(feature).collect();
        (!features.is_empty()).then(|| features.iter().join("|"))
    }
}
