//! Slurm's nodes, from `sinfo`.

use std::collections::{BTreeMap, BTreeSet};

use super::commands::{Row, table};
use super::tres::gpus_in;
use crate::executor::mirror::Availability;
use crate::model::{Cores, Gpu, Gpus, Invalid, Label, Memory, Name, NodeSpec};

const FIELDS: &[&str] =
    &["NodeList", "PartitionName", "CPUs", "Memory", "Gres", "Features", "StateLong", "Reason"];

#[derive(Debug, Clone, PartialEq)]
pub struct SlurmNode {
    /// Its features are its tags.
    pub spec: NodeSpec,
    /// As Slurm spells them, since a tag is in lower case.
    features: Vec<String>,
    pub partitions: BTreeSet<Name>,
    pub availability: Availability,
}

pub type Nodes = BTreeMap<Name, SlurmNode>;

pub async fn read_nodes() -> Result<Nodes, Invalid> {
    let mut nodes = Nodes::new();
    // There is a row for each of a node's partitions.
    for row in table("sinfo", &["--Node"], FIELDS, SlurmNode::read).await? {
        let partitions = row.partitions.clone();
        nodes.entry(row.spec.name.clone()).or_insert(row).partitions.extend(partitions);
    }
    Ok(nodes)
}

impl SlurmNode {
    fn read(row: Row) -> Option<Self> {
        let cards = gpus_in(row.get("Gres")).flat_map(|gpus| {
            let card = Gpu::of_type(gpus.gpu_type.unwrap_or(Label::literal("gpu")));
            std::iter::repeat_n(card, gpus.count as usize)
        });
        let features = row.get("Features").split(',');
        let spec = NodeSpec {
            name: row.get("NodeList").parse().ok()?,
            cores: Cores::whole(row.get("CPUs").parse::<u32>().ok()?.into()),
            memory: Memory(row.get("Memory").parse().ok()?),
            gpus: cards.take(Gpus::MAX.cards() as usize).collect(),
            tags: features.clone().filter_map(|feature| feature.parse().ok()).collect(),
            ..NodeSpec::default()
        };
        let is = |words: &[&str]| words.iter().any(|word| row.get("StateLong").contains(word));
        let availability = if is(&["down", "*", "future", "inval", "unknown"]) {
            Availability::Down
        } else if is(&["drain", "fail", "maint"]) {
            Availability::Drained(format!("in Slurm, for the reason: {}", row.get("Reason")))
        } else {
            Availability::Up
        };
        Some(Self {
            spec,
            features: features.map(String::from).collect(),
            partitions: [row.get("PartitionName").into()].into(),
            availability,
        })
    }

    /// The feature by which a job is steered to this node's GPUs. There is none if they are of several
    /// types, since Slurm would still choose among those.
    pub fn feature_of_its_gpus(&self) -> Option<&str> {
        let gpu_type = &self.spec.gpus.first()?.kind;
        let feature = self.features.iter().find(|name| name.eq_ignore_ascii_case(gpu_type))?;
        self.spec.gpus.iter().all(|card| card.kind == *gpu_type).then_some(feature)
    }
}
