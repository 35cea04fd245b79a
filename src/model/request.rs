//! What a job asks for.

use std::collections::BTreeMap;

use super::{
    Constraint, Cores, Gpus, Invalid, Label, MAX_NODES, Memory, Name, NodeId, Ranking, Speed,
    Speeds, invalid, quoted,
};

/// The resources that a job wants. Amounts are per node.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub nodes: u32,
    pub tasks_per_node: u32,
    /// If absent: a core per task, or the GPUs' share of the node's cores.
    pub cores: Option<Cores>,
    /// It can run on as few as this, for longer in proportion.
    pub min_cores: Option<Cores>,
    /// If absent: the cores' share of the node's memory.
    pub memory: Option<Memory>,
    pub gpus: Gpus,
    pub gpu_type: Option<Label>,
    /// The least memory that each of its cards must have.
    pub gpu_memory: Option<Memory>,
    /// Whether the GPUs may be of several types, or of several sizes.
    pub mix_gpus: bool,
    pub devices: BTreeMap<Label, u32>,
    pub constraint: Constraint,
    pub prefer: Ranking,
    /// If there are any, they take the place of `prefer`.
    pub speeds: Speeds,
    /// Whether memory may come from the node's pool.
    pub pool_memory: bool,
    /// It takes every core of its nodes.
    pub exclusive: bool,
    /// It takes all the memory of its nodes.
    pub all_memory: bool,
    /// It runs in any of these. Empty on a cluster that declares none.
    pub partitions: Vec<Name>,
    /// If there are any, it runs on no others.
    pub only_nodes: Vec<Name>,
    pub excluded_nodes: Vec<Name>,
    /// Nodes that have turned its user away.
    pub rejected_nodes: Vec<NodeId>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            nodes: 1,
            tasks_per_node: 1,
            cores: None,
            min_cores: None,
            memory: None,
            gpus: Gpus::ZERO,
            gpu_type: None,
            gpu_memory: None,
            mix_gpus: false,
            devices: BTreeMap::new(),
            constraint: Constraint::default(),
            prefer: Ranking::default(),
            speeds: Speeds::default(),
            pool_memory: true,
            exclusive: false,
            all_memory: false,
            partitions: Vec::new(),
            only_nodes: Vec::new(),
            excluded_nodes: Vec::new(),
            rejected_nodes: Vec::new(),
        }
    }
}

impl Request {
    const MAX_TASKS_PER_NODE: u32 = 65_536;
    pub const MAX_DEVICE_KINDS: usize = 32;

    /// Refuses what makes no sense on any cluster.
    pub fn validate(&self) -> Result<(), Invalid> {
        if !(1..=MAX_NODES).contains(&(self.nodes as usize)) {
            return Err(invalid!("a job cannot have {} nodes: use 1 to {MAX_NODES}", self.nodes));
        }
        if !(1..=Self::MAX_TASKS_PER_NODE).contains(&self.tasks_per_node) {
            let (tasks, most) = (self.tasks_per_node, Self::MAX_TASKS_PER_NODE);
            return Err(invalid!("a job cannot have {tasks} tasks per node: use 1 to {most}"));
        }
        if self.gpus > Gpus::ONE && Gpus::whole(self.gpus.cards()) != self.gpus {
            return Err(invalid!(
                "{} GPUs would split a share over cards: ask for whole GPUs, or for less than one",
                self.gpus
            ));
        }
        if self.gpus == Gpus::ZERO && !self.speeds.is_empty() {
            return Err(invalid!(
                "speeds are for types of GPU, and the job asks for none: add GPUs, or leave the speeds out"
            ));
        }
        if self.gpus == Gpus::ZERO && self.gpu_memory.is_some() {
            return Err(invalid!(
                "it names a size of GPU, and asks for none: add GPUs, or leave the size out"
            ));
        }
        if let Some(least) =
            self.min_cores.filter(|&least| least == Cores::ZERO || Some(least) > self.cores)
        {
            return Err(invalid!(
                "a job cannot shrink to {least} cores: say how many it asks for, and give a \
                 minimum above zero and no more than that"
            ));
        }
        if self.cores > Some(Cores::MAX) || self.memory > Some(Memory::MAX) || self.gpus > Gpus::MAX
        {
            return Err(invalid!(
                "it asks too much of one node: use at most {} cores, {} and {} GPUs",
                Cores::MAX,
                Memory::MAX,
                Gpus::MAX
            ));
        }
        if self.partitions.len() + self.only_nodes.len() + self.excluded_nodes.len() > MAX_NODES {
            return Err(invalid!("name at most {MAX_NODES} nodes and partitions"));
        }
        if self.devices.len() > Self::MAX_DEVICE_KINDS {
            return Err(invalid!("ask for at most {} kinds of device", Self::MAX_DEVICE_KINDS));
        }
        Ok(())
    }

    /// The lowest of its own speeds that it may run at, or 1 if it gives none.
    pub fn slowest_speed(&self) -> Speed {
        let of_its_one_type = self.gpu_type.as_ref().and_then(|gpu_type| self.speeds.on(gpu_type));
        of_its_one_type.unwrap_or_else(|| self.speeds.slowest())
    }

    /// The GPUs of all its nodes.
    pub fn total_gpus(&self) -> Gpus {
        self.gpus * self.nodes
    }
}

/// Reads `[TYPE:]N`.
pub fn parse_gpu_request(text: &str) -> Result<(Option<Label>, Gpus), Invalid> {
    match text.rsplit_once(':') {
        Some((kind, count)) => Ok((Some(kind.parse()?), count.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}

/// Reads `NAME[:N]`.
pub fn parse_device(text: &str) -> Result<(Label, u32), Invalid> {
    let (name, count) = text.split_once(':').unwrap_or((text, "1"));
    match count.trim().parse() {
        Ok(count) if count > 0 => Ok((name.parse()?, count)),
        _ => Err(invalid!("{} is not a device request: use NAME:N, as in sdr:1", quoted(text))),
    }
}
