//! Slurm's lists of resources.

use crate::executor::mirror::{Holding, Resources};
use crate::model::{Cores, Gpus, Label, Memory, Name};

/// So many GPUs of one type, or of any.
#[derive(Debug, Clone, PartialEq)]
pub struct GpuCount {
    pub gpu_type: Option<Label>,
    pub count: u64,
}

/// The GPUs in a list such as `gpu:a100:2(S:0,1),shard:8`, `gres:gpu:2` or `cpu=1,gres/gpu:t4=2`.
pub fn gpus_in(list: &str) -> impl Iterator<Item = GpuCount> {
    list.split(',').filter_map(|entry| {
        let entry = entry.split('(').next()?;
        let mut words = entry.split([':', '/', '=']).skip_while(|&word| word == "gres");
        words.next().filter(|&name| name == "gpu")?;
        let mut words: Vec<_> = words.collect();
        let count = words.last().and_then(|word| word.parse::<u32>().ok());
        words.pop_if(|_| count.is_some());
        let gpu_type = words.first().and_then(|word| word.parse().ok());
        Some(GpuCount { gpu_type, count: count.unwrap_or(1).into() })
    })
}

/// What a job asks for or holds, on all its nodes together.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Totals {
    pub cores: u64,
    pub memory: Memory,
    pub gpus: u64,
    /// Absent if it has several types, or Slurm does not say.
    pub gpu_type: Option<Label>,
}

impl Totals {
    /// Reads a list such as `cpu=4,mem=1G,gres/gpu=2,gres/gpu:t4=2`. It has GPUs only if the site accounts for them.
    pub fn read(list: &str) -> Self {
        let value = |name| list.split(',').find_map(|entry| entry.strip_prefix(name));
        let (typed, untyped): (Vec<_>, Vec<_>) =
            gpus_in(list).partition(|it| it.gpu_type.is_some());
        let sum = |counts: &[GpuCount]| counts.iter().map(|it| it.count).sum::<u64>();
        Self {
            cores: value("cpu=").and_then(|text| text.parse::<u32>().ok()).unwrap_or(1).into(),
            memory: value("mem=")
                .and_then(|text| Memory::parse_in(text, Memory(1)).ok())
                .unwrap_or_default(),
            gpus: sum(&typed).max(sum(&untyped)),
            gpu_type: if let [only] = &typed[..] { only.gpu_type.clone() } else { None },
        }
    }

    /// Slurm does not list the part on each node, so it is taken to be even. The first gets the most.
    pub fn on_node(&self, position: u64, nodes: u64) -> Resources {
        let part = |total: u64| total / nodes + u64::from(position < total % nodes);
        Resources {
            cores: Cores::whole(part(self.cores)),
            memory: Memory(part(self.memory.0)),
            gpus: Gpus::whole(part(self.gpus)),
            ..Resources::default()
        }
    }

    pub fn held_on(&self, nodes: &[Name]) -> Vec<Holding> {
        let holding = |(position, node): (u64, &Name)| Holding {
            node: node.clone(),
            resources: self.on_node(position, nodes.len() as u64),
            gpu_type: self.gpu_type.clone(),
        };
        (0..).zip(nodes).map(holding).collect()
    }
}

#[test]
fn gpus_are_found_in_every_form_of_list() {
    let cases = [
        ("gpu:a100:2(S:0,1),shard:8,gpu:T4:1", "a100:2 t4:1"),
        ("gres:gpu:2", ":2"),
        ("gres:gpu", ":1"),
        ("gres:gpu:a100", "a100:1"),
        ("gres/gpu:a100_1g.5gb:3", "a100_1g.5gb:3"),
        ("cpu=1,gres/gpu=2,gres/gpu:t4=2,gres/gpumem=0", ":2 t4:2"),
        ("", ""),
    ];
    for (list, expected) in cases {
        let word = |it: GpuCount| format!("{}:{}", it.gpu_type.unwrap_or_default(), it.count);
        assert_eq!(gpus_in(list).map(word).collect::<Vec<_>>().join(" "), expected);
    }
}
