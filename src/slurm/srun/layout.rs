//! Which of a job's nodes and GPUs each task of a step gets.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use super::binding::GpuBinding;
use super::slots::{SlotKind, StepSlots};
use crate::agent::step::NodeTasks;
use crate::model::{Cores, Name, compress_hosts, repeats};
use crate::report::remark;
use crate::rpc::proto::{Job, StepPart};
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::request::{GpuCounts, SlurmRequest};
use crate::slurm::values::{self, bad};
use crate::slurm::{Outcome, Quit, variable};

const MAX_TASKS_PER_NODE: u32 = 1024;
/// An index beyond any job's GPUs. A task that is given it sees none of them.
const NO_GPU: u32 = u32::MAX;
/// A step that has waited this long for room says so, and looks less often.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Says where every task of a step runs.
pub struct StepLayout {
    pub nodes: Vec<NodeShare>,
    /// In order of rank.
    pub tasks: Vec<TaskPlacement>,
    pub is_cyclic: bool,
    cpus_per_task: Option<u32>,
}

/// What a step has on one node.
pub struct NodeShare {
    /// The node's index among the job's leases.
    pub place: usize,
    tasks: u32,
    cpus: u32,
    /// Indexes among the job's GPUs on that node.
    cards: Vec<u32>,
    ranks: Vec<u32>,
}

pub struct TaskPlacement {
    /// Its node's index among the step's.
    node: usize,
    /// Indexes among the job's GPUs on that node.
    pub gpus: Vec<u32>,
}

/// Whether `--distribution` deals ranks to the nodes in turn. Its parts for sockets and cores change nothing.
pub fn is_cyclic(args: &ParsedArgs) -> Outcome<bool> {
    match args.last("distribution").and_then(|text| text.split([':', ',']).next()) {
        None | Some("block" | "*" | "pack" | "nopack" | "Pack" | "NoPack") => Ok(false),
        Some("cyclic") => Ok(true),
        Some(other) => Err(bad("distribution", other, "block or cyclic")),
    }
}

/// Says what a step needs, with its job's values for whatever its options leave out.
struct StepDemand {
    nodes: u32,
    tasks: u32,
    cpus_per_task: Option<u32>,
    /// Its tasks may be more than the CPUs.
    overcommits: bool,
    gpus: GpuCounts,
    /// The indexes of the job's leases that the step may use.
    allowed: Vec<usize>,
}

impl StepDemand {
    /// `first` is the first of the job's nodes that it may use.
    fn of(asked: &SlurmRequest, first: usize, job: &Job) -> Self {
        let named = |names: &[Name], place: usize| {
            names.iter().any(|name| **name == job.leases[place].node)
        };
        let allowed = (first..job.leases.len()).filter(|&at| {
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
            overcommits: asked.overcommits || slurm.options.contains_key("overcommit"),
            gpus,
            allowed,
        }
    }

    /// Spreads the tasks evenly, over the first nodes that have room.
    fn place(&self, job: &Job, slots: &StepSlots) -> Option<Vec<NodeShare>> {
        let mut places = self.allowed.iter();
        let share = |node| {
            let tasks = self.tasks / self.nodes + u32::from(node < self.tasks % self.nodes);
            places.find_map(|&place| self.take(place, tasks, job, slots))
        };
        (0..self.nodes).map(share).collect()
    }

    /// Claims what `tasks` need on one node. A step that asks for no GPUs sees them all, and claims none.
    fn take(&self, place: usize, tasks: u32, job: &Job, slots: &StepSlots) -> Option<NodeShare> {
        let lease = job.leases.get(place).filter(|_| tasks <= MAX_TASKS_PER_NODE)?;
        let leased_cpus = lease.millicores.div_ceil(Cores::ONE.0).max(1) as u32;
        let cpus = tasks.checked_mul(self.cpus_per_task.unwrap_or(1))?;
        let cpus = if self.overcommits { cpus.min(leased_cpus) } else { cpus };
        slots.take(place, SlotKind::Cpu, cpus, leased_cpus)?;

        let GpuCounts { total, per_node, per_task } = self.gpus;
        let gpus = per_task
            .map(|each| each.saturating_mul(tasks))
            .or(per_node)
            .or(total.map(|all| all.div_ceil(self.nodes)));
        let leased_cards = lease.gpus.len() as u32;
        let cards = match gpus {
            Some(count) => slots.take(place, SlotKind::Gpu, count, leased_cards),
            None => Some((0..leased_cards).collect()),
        };
        if cards.is_none() {
            slots.give_back(place, SlotKind::Cpu);
        }
        Some(NodeShare { place, tasks, cpus, cards: cards?, ranks: Vec::new() })
    }

    /// Refuses a step for which the job would be too small even if it were idle.
    fn check(&self, asked: &SlurmRequest, job: &Job) -> Result<(), String> {
        let first = job.leases.first().cloned().unwrap_or_default();
        asked.check_within(&first)?;
        let is_ours = |name: &&Name| job.leases.iter().any(|lease| lease.node == ***name);
        if let Some(stranger) = asked.only.iter().find(|name| !is_ours(name)) {
            return Err(format!("{stranger} is not one of its nodes"));
        }
        if self.place(job, &StepSlots::UNLIMITED).is_none() {
            return Err(format!(
                "-N{} -n{} -c{}{} does not fit in {} nodes of {} CPUs and {} GPUs; ask for less",
                self.nodes,
                self.tasks,
                self.cpus_per_task.unwrap_or(1),
                if self.gpus.is_unset() { "" } else { " with those GPUs" },
                self.allowed.len(),
                Cores(first.millicores),
                first.gpus.len()
            ));
        }
        Ok(())
    }
}

impl StepLayout {
    /// Waits for other steps to leave it room, unless the job is too small for it.
    pub async fn wait_for(
        asked: &SlurmRequest,
        args: &ParsedArgs,
        job: &Job,
        slots: &StepSlots,
    ) -> Outcome<Self> {
        let first = args.read("relative", |name, text| {
            text.parse().map_err(|_| bad(name, text, "a node's number, from 0"))
        })?;
        let demand = StepDemand::of(asked, first.unwrap_or(0), job);
        let unable =
            |why: &str| Quit::error(format!("Unable to create step for job {}: {why}", job.id));
        demand.check(asked, job).map_err(|why| unable(&why))?;
        let patience = values::immediate(args)?.unwrap_or(Duration::MAX);
        let began = Instant::now();
        let mut has_said_why = args.has("quiet");
        let nodes = loop {
            if let Some(nodes) = slots.choosing(|slots| demand.place(job, slots)) {
                break nodes;
            }
            let waited = began.elapsed();
            if waited >= patience {
                return Err(unable("other steps have its CPUs or GPUs; wait, or add --overlap"));
            }
            if waited > QUIET_WAIT && !std::mem::replace(&mut has_said_why, true) {
                remark(format_args!(
                    "srun: job {}: waiting for other steps to end; --overlap would share their CPUs",
                    job.id
                ));
            }
            tokio::time::sleep(Duration::from_millis(if waited < QUIET_WAIT { 50 } else { 250 }))
                .await;
        };
        let by_count = demand
            .gpus
            .per_task
            .filter(|&each| each > 0)
            .map(|each| GpuBinding::PerTask(each as usize));
        let binding = GpuBinding::read(args)?.or(by_count).unwrap_or(GpuBinding::All);
        Self::new(nodes, is_cyclic(args)?, &binding, demand.cpus_per_task).ok_or_else(|| {
            unable("--gpu-bind names a GPU that the step does not have; count from 0 among its own")
        })
    }

    /// Gives each task its rank and its cards.
    fn new(
        mut nodes: Vec<NodeShare>,
        is_cyclic: bool,
        binding: &GpuBinding,
        cpus_per_task: Option<u32>,
    ) -> Option<Self> {
        let mut seats = Vec::new();
        for (node, share) in nodes.iter().enumerate() {
            seats.extend((0..share.tasks as usize).map(|local| (node, local)));
        }
        if is_cyclic {
            seats.sort_by_key(|&(_, local)| local);
        }
        let mut tasks = Vec::new();
        for (rank, (node, local)) in (0..).zip(seats) {
            let share = &mut nodes[node];
            share.ranks.push(rank);
            let gpus = if share.cards.is_empty() {
                vec![NO_GPU]
            } else {
                binding.cards_of(local, &share.cards)?
            };
            tasks.push(TaskPlacement { node, gpus });
        }
        Some(Self { nodes, tasks, is_cyclic, cpus_per_task })
    }

    pub fn parts(&self, job: &Job) -> Vec<StepPart> {
        let part = |share: &NodeShare| StepPart {
            node: job.leases[share.place].node.clone(),
            tasks: share.tasks,
            cpus: share.cpus,
            gpus: share.cards.len() as u32,
        };
        self.nodes.iter().map(part).collect()
    }

    pub fn ranks_by_node(&self, job: &Job) -> Vec<NodeTasks> {
        let node = |share: &NodeShare| NodeTasks {
            name: job.leases[share.place].node.clone(),
            ranks: share.ranks.clone(),
        };
        self.nodes.iter().map(node).collect()
    }

    /// Returns the variables that are the same for every task of the step. With `preserve_env`, the job's own
    /// counts of tasks and nodes stay as they are.
    pub fn variables(
        &self,
        job: &Job,
        number: u32,
        preserve_env: bool,
    ) -> impl Iterator<Item = String> {
        let tasks = self.tasks.len().to_string();
        let counts = repeats(self.nodes.iter().map(|share| share.tasks.into()));
        let job_nodes = job.leases.iter().map(|lease| &*lease.node).collect::<Vec<_>>().join(",");
        let mut all = vec![
            ("JOB_ID", job.number().to_string()),
            ("JOBID", job.number().to_string()),
            ("JOB_NODELIST", job_nodes.clone()),
            ("NODELIST", job_nodes),
            ("JOB_NUM_NODES", job.leases.len().to_string()),
            ("STEP_ID", number.to_string()),
            ("STEPID", number.to_string()),
            ("STEP_NUM_TASKS", tasks.clone()),
            ("STEP_NUM_NODES", self.nodes.len().to_string()),
            (
                "STEP_NODELIST",
                compress_hosts(self.nodes.iter().map(|share| &*job.leases[share.place].node)),
            ),
            ("STEP_TASKS_PER_NODE", counts.clone()),
            ("LAUNCH_NODE_IPADDR", own_address().to_string()),
            ("SRUN_COMM_HOST", own_address().to_string()),
        ];
        if !preserve_env {
            all.extend([
                ("NTASKS", tasks.clone()),
                ("NPROCS", tasks),
                ("NNODES", self.nodes.len().to_string()),
                ("TASKS_PER_NODE", counts),
            ]);
        }
        all.extend(self.cpus_per_task.map(|count| ("CPUS_PER_TASK", count.to_string())));
        all.into_iter().map(|(name, value)| format!("SLURM_{name}={value}"))
    }

    /// Returns the variables that tell one task its place in the step.
    pub fn variables_of(&self, job: &Job, rank: usize) -> impl Iterator<Item = String> {
        let node = self.tasks[rank].node;
        let share = &self.nodes[node];
        let list = |numbers: &mut dyn Iterator<Item = u32>| {
            numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
        };
        let mut all = vec![
            ("PROCID", rank.to_string()),
            ("LOCALID", share.ranks.partition_point(|&other| (other as usize) < rank).to_string()),
            ("NODEID", node.to_string()),
            ("GTIDS", list(&mut share.ranks.iter().copied())),
        ];
        if !share.cards.is_empty() {
            let leased = &job.leases[share.place].gpus;
            all.push((
                "STEP_GPUS",
                list(&mut share.cards.iter().map(|&card| leased[card as usize].index)),
            ));
        }
        all.into_iter().map(|(name, value)| format!("SLURM_{name}={value}"))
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
