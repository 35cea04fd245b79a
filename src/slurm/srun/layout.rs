//! Which of a job's nodes and GPUs each task of a step gets.

use std::net::Ipv4Addr;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::slots::{SlotKind, StepSlots};
use crate::model::{Cores, Name, compress_hosts, repeats};
use crate::report::remark;
use crate::rpc::proto::Job;
use crate::slurm::request::{GpuCounts, SlurmRequest};
use crate::slurm::{Outcome, Quit, variable};

/// A supervisor runs no more tasks than this at once.
const MAX_TASKS_PER_NODE: u32 = 1024;
/// An index beyond any job's GPUs. A task that is given it sees none of them.
const NO_GPU: u32 = u32::MAX;

/// Says on which node one task runs, and which GPUs it sees.
pub struct TaskPlacement {
    /// The node's index among the job's leases.
    pub node: usize,
    /// Indexes among the job's GPUs on that node. If there are none, the task sees all the GPUs.
    pub gpus: Vec<u32>,
}

/// Says where every task of a step runs.
pub struct StepLayout {
    /// The tasks are in order of rank, and those of one node are adjacent.
    pub tasks: Vec<TaskPlacement>,
    cpus_per_task: Option<u32>,
}

/// Says what a step needs, with its job's values for whatever its options leave out.
struct StepDemand {
    nodes: u32,
    tasks: u32,
    cpus_per_task: Option<u32>,
    gpus: GpuCounts,
    /// The indexes of the job's leases that the step may use.
    allowed: Vec<usize>,
}

impl StepDemand {
    fn of(asked: &SlurmRequest, job: &Job) -> Self {
        let named = |names: &[Name], place: usize| {
            names.iter().any(|name| **name == job.leases[place].node)
        };
        let allowed = (0..job.leases.len()).filter(|&at| {
            (asked.only.is_empty() || named(&asked.only, at)) && !named(&asked.excluded, at)
        });
        let allowed: Vec<_> = allowed.collect();
        let slurm = job.slurm.clone().unwrap_or_default();
        let per_node = job.resources.as_ref().map_or(1, |resources| resources.tasks_per_node);
        let nodes = asked
            .nodes
            .map_or(allowed.len() as u32, |range| range.least)
            .max(asked.only.len() as u32)
            .max(1);
        let inherited = if nodes as usize == job.leases.len() && slurm.tasks > 0 {
            slurm.tasks
        } else {
            per_node * nodes
        };
        let tasks = asked
            .tasks
            .or(asked.tasks_per_node.map(|each| each.saturating_mul(nodes)))
            .unwrap_or(inherited);
        let needed = asked
            .tasks_per_node
            .filter(|_| asked.nodes.is_none())
            .map_or(tasks, |each| tasks.div_ceil(each));
        let of_job =
            variable("SLURM_GPUS_PER_TASK").and_then(|text| text.rsplit(':').next()?.parse().ok());
        let gpus = if asked.gpus.is_unset() {
            GpuCounts { per_task: of_job, ..GpuCounts::default() }
        } else {
            asked.gpus
        };
        Self {
            nodes: nodes.min(needed),
            tasks,
            cpus_per_task: asked.cpus_per_task.or(slurm.cpus_per_task),
            gpus,
            allowed,
        }
    }

    /// Spreads the tasks evenly, over the first nodes that have room.
    fn place(&self, job: &Job, slots: &StepSlots) -> Option<Vec<TaskPlacement>> {
        let mut places = Vec::new();
        let mut nodes = self.allowed.iter();
        for at in 0..self.nodes {
            let tasks = self.tasks / self.nodes + u32::from(at < self.tasks % self.nodes);
            let GpuCounts { total, per_node, per_task } = self.gpus;
            let gpus = per_task
                .map(|each| each.saturating_mul(tasks))
                .or(per_node)
                .or(total.map(|all| all.div_ceil(self.nodes)));
            let take = |&node: &usize| {
                let lease = job.leases.get(node).filter(|_| tasks <= MAX_TASKS_PER_NODE)?;
                let cpus = lease.millicores.div_ceil(Cores::ONE.0).max(1) as u32;
                slots.take(
                    node,
                    SlotKind::Cpu,
                    tasks.checked_mul(self.cpus_per_task.unwrap_or(1))?,
                    cpus,
                )?;
                let cards =
                    slots.take(node, SlotKind::Gpu, gpus.unwrap_or(0), lease.gpus.len() as u32);
                if cards.is_none() {
                    slots.give_back(node, SlotKind::Cpu);
                }
                Some((node, cards?))
            };
            let (node, cards) = nodes.find_map(take)?;
            let own = |task| match per_task {
                _ if gpus == Some(0) => vec![NO_GPU],
                Some(each) => cards[(task * each) as usize..][..each as usize].into(),
                None => cards.clone(),
            };
            places.extend((0..tasks).map(|task| TaskPlacement { node, gpus: own(task) }));
        }
        Some(places)
    }
}

impl StepLayout {
    /// Waits for other steps to leave it room, unless the job is too small for it.
    pub async fn wait_for(
        asked: &SlurmRequest,
        job: &Job,
        slots: &mut StepSlots,
        quiet: bool,
    ) -> Outcome<Self> {
        let demand = StepDemand::of(asked, job);
        let unable = |why| Quit::error(format!("Unable to create step for job {}: {why}", job.id));
        let first = job.leases.first().cloned().unwrap_or_default();
        asked.check_within(&first).map_err(unable)?;
        let is_ours = |name: &&Name| job.leases.iter().any(|lease| lease.node == ***name);
        if let Some(stranger) = asked.only.iter().find(|name| !is_ours(name)) {
            return Err(unable(format!("{stranger} is not one of its nodes")));
        } else if demand.place(job, &StepSlots::open(None, true)?).is_none() {
            return Err(unable(format!(
                "-N{} -n{} -c{}{} does not fit in {} nodes of {} CPUs and {} GPUs; ask for less",
                demand.nodes,
                demand.tasks,
                demand.cpus_per_task.unwrap_or(1),
                if demand.gpus.is_unset() { "" } else { " with those GPUs" },
                demand.allowed.len(),
                Cores(first.millicores),
                first.gpus.len()
            )));
        }
        let mut round = 0;
        loop {
            if let Some(tasks) = slots.choosing(|slots| demand.place(job, slots)) {
                return Ok(Self { tasks, cpus_per_task: demand.cpus_per_task });
            } else if round == 20 && !quiet {
                remark(format_args!(
                    "srun: job {}: waiting for other steps to end; --overlap would share their CPUs",
                    job.id
                ));
            }
            tokio::time::sleep(Duration::from_millis(if round < 20 { 50 } else { 250 })).await;
            round = 21.min(round + 1);
        }
    }

    fn by_node(&self) -> impl Iterator<Item = &[TaskPlacement]> {
        self.tasks.chunk_by(|a, b| a.node == b.node)
    }

    /// Returns the variables that are the same for every task of the step.
    pub fn variables(&self, job: &Job, number: u32) -> impl Iterator<Item = String> {
        let tasks = self.tasks.len().to_string();
        let counts = repeats(self.by_node().map(|tasks| tasks.len() as u64));
        let nodes = compress_hosts(self.by_node().map(|tasks| &*job.leases[tasks[0].node].node));
        let all = [
            ("JOB_ID", job.number.unwrap_or(0).to_string()),
            (
                "JOB_NODELIST",
                job.leases.iter().map(|lease| &*lease.node).collect::<Vec<_>>().join(","),
            ),
            ("JOB_NUM_NODES", job.leases.len().to_string()),
            ("STEP_ID", number.to_string()),
            ("STEPID", number.to_string()),
            ("NTASKS", tasks.clone()),
            ("NPROCS", tasks.clone()),
            ("STEP_NUM_TASKS", tasks),
            ("NNODES", self.by_node().count().to_string()),
            ("STEP_NUM_NODES", self.by_node().count().to_string()),
            ("STEP_NODELIST", nodes),
            ("TASKS_PER_NODE", counts.clone()),
            ("STEP_TASKS_PER_NODE", counts),
            ("LAUNCH_NODE_IPADDR", own_address().to_string()),
        ];
        let cpus = self.cpus_per_task.map(|count| ("CPUS_PER_TASK", count.to_string()));
        all.into_iter().chain(cpus).map(|(name, value)| format!("SLURM_{name}={value}"))
    }

    /// Returns the variables that tell one task its place in the step.
    pub fn variables_of(&self, job: &Job, rank: usize) -> impl Iterator<Item = String> {
        let node = self.tasks[rank].node;
        let ranks = self.tasks.partition_point(|task| task.node < node)
            ..self.tasks.partition_point(|task| task.node <= node);
        let all = [
            ("PROCID", rank.to_string()),
            ("LOCALID", (rank - ranks.start).to_string()),
            ("NODEID", self.by_node().take_while(|tasks| tasks[0].node < node).count().to_string()),
            ("GTIDS", ranks.map(|rank| rank.to_string()).collect::<Vec<_>>().join(",")),
        ];
        let gpus = self.gpus_on(job, node).map(|list| ("STEP_GPUS", list));
        all.into_iter().chain(gpus).map(|(name, value)| format!("SLURM_{name}={value}"))
    }

    /// The node's own indices of the cards that the step has there, if it has any.
    fn gpus_on(&self, job: &Job, node: usize) -> Option<String> {
        let is_seen = |place: u32| {
            let mut tasks = self.tasks.iter().filter(|task| task.node == node);
            tasks.any(|task| task.gpus.is_empty() || task.gpus.contains(&place))
        };
        let seen = (0..).zip(&job.leases[node].gpus).filter(|&(place, _)| is_seen(place));
        let indices: Vec<_> = seen.map(|(_, card)| card.index.to_string()).collect();
        (!indices.is_empty()).then(|| indices.join(","))
    }
}

/// An address at which other nodes can reach this one. The host's name would not do, since Debian
/// resolves it to a loopback address.
fn own_address() -> Ipv4Addr {
    let interfaces = getifaddrs().into_iter().flatten();
    interfaces
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_RUNNING))
        .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()))
        .find(|address| !address.is_loopback() && !address.is_link_local())
        .unwrap_or(Ipv4Addr::LOCALHOST)
}
