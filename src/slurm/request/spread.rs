//! How many nodes a job takes, and what it needs on each.

use super::{NodeRange, SlurmRequest};
use crate::model::{Cores, Gpus, Label, Memory, Name};
use crate::rpc::Client;
use crate::rpc::proto::{self, Node};
use crate::slurm::{Outcome, Quit, warn};

/// Says what a job needs on each node, once it is spread over `nodes` of them.
pub struct NodeShare {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<Memory>,
}

impl SlurmRequest {
    /// Spreads the job over `nodes`. Returns its total number of tasks, and what it needs on each
    /// node.
    pub(super) fn spread(&self, nodes: u32) -> (u32, NodeShare) {
        let gpus = self.gpus.per_node.or(self.gpus.total.map(|all| all.div_ceil(nodes)));
        let by_gpus = self.tasks_per_gpu.zip(gpus).map(|(each, gpus)| each.saturating_mul(gpus));
        let by_gpus = by_gpus
            .or(gpus.zip(self.gpus.per_task).and_then(|(gpus, each)| gpus.checked_div(each)));
        let per_node = self.tasks_per_node.or(by_gpus).or(self.options.tasks_per_node);
        let all = self.tasks.unwrap_or(per_node.unwrap_or(1).max(1).saturating_mul(nodes));
        let tasks = all.div_ceil(nodes);
        let by_tasks = self
            .gpus
            .per_task
            .map(|each| each.saturating_mul(tasks))
            .or(self.tasks_per_gpu.map(|each| tasks.div_ceil(each)));
        let gpus = gpus.or(by_tasks).unwrap_or(0);
        let cpus = match self.cpus_per_gpu {
            Some(each) => each.saturating_mul(gpus).max(tasks),
            None if self.overcommits => self.cpus_per_task.unwrap_or(1),
            None => self.cpus_per_task.unwrap_or(1).saturating_mul(tasks),
        };
        let cpus = cpus.max(self.least_cpus.unwrap_or(1));
        let by_cpu_count = self.memory.per_cpu.map(|each| each * cpus);
        let by_gpu_count = self.memory.per_gpu.filter(|_| gpus > 0).map(|each| each * gpus);
        let memory = self.memory.per_node.or(by_cpu_count).or(by_gpu_count);
        (all, NodeShare { nodes, tasks, cpus, gpus, memory })
    }

    /// Chooses the smallest number of nodes that the options allow, and for which the cluster has
    /// enough nodes that are large enough.
    pub(super) async fn count_nodes(&self, client: &mut Client) -> Outcome<u32> {
        let by_tasks =
            self.tasks.zip(self.tasks_per_node).map_or(1, |(all, each)| all.div_ceil(each));
        let by_gpus = self
            .gpus
            .total
            .zip(self.gpus.per_node)
            .and_then(|(all, each)| all.checked_div(each))
            .unwrap_or(1);
        let node_range =
            self.nodes.or(self.options.nodes.map(|nodes| NodeRange { least: nodes, most: nodes }));
        let least = node_range
            .map_or(1, |range| range.least)
            .max(by_tasks)
            .max(by_gpus)
            .max(self.only.len() as u32);
        let most = node_range
            .map_or(self.tasks.or(self.gpus.total).unwrap_or(1).max(least), |range| range.most);
        if least > most || (1..least as usize).contains(&self.only.len()) {
            return Err(Quit::error(format!(
                "--nodes, --nodelist and the counts of tasks disagree, since they need {least} nodes: make them agree"
            )));
        }
        if let Some(tasks) = self.tasks.filter(|&tasks| tasks < least) {
            warn(format_args!("{tasks} tasks cannot use {least} nodes, so it asks for {tasks}"));
            return Ok(tasks);
        } else if least == most {
            return Ok(least);
        }
        let config = client.config().await?;
        let mut nodes = client.nodes().await?;
        let default = config.partitions.first().map(|partition| Name::from(&*partition.name));
        let partitions: Vec<Name> = if self.options.partition.is_empty() {
            default.into_iter().collect()
        } else {
            self.options.partition.clone()
        };
        nodes.retain(|node| {
            partitions.iter().any(|name| node.partitions.iter().any(|own| own == &**name))
        });
        let enough = |&count: &u32| {
            let (_, share) = self.spread(count);
            nodes.iter().filter(|node| self.holds(node, &share)).count() >= count as usize
        };
        Ok((least..=most.min(nodes.len() as u32)).find(enough).unwrap_or(least))
    }

    /// Whether the node, if it were empty, could hold one share of the job.
    fn holds(&self, node: &Node, share: &NodeShare) -> bool {
        let total = |amount: Option<proto::Amount>| amount.map_or(0, |amount| amount.total);
        let kinds = node
            .gpu_thousandths
            .iter()
            .filter(|(kind, _)| self.gpu_type.as_deref().is_none_or(|wanted| wanted == *kind));
        let has = |label: &Label| {
            node.tags.iter().chain(node.gpu_thousandths.keys()).any(|own| own == &**label)
        };
        total(node.millicores) >= Cores::whole(share.cpus.into()).0
            && total(node.memory_mib) + total(node.pool_memory_mib)
                >= share.memory.unwrap_or_default().0
            && kinds.map(|(_, amount)| amount.total).max().unwrap_or(0)
                >= Gpus::whole(share.gpus.into()).0
            && self.options.constraint.as_ref().is_none_or(|constraint| constraint.allows(has))
            && !self.excluded.iter().any(|name| **name == node.name)
    }
}
