//! Bede's pods: machines that each give part of their memory to a pool that they share.

use std::sync::Arc;

use super::Scenario;
use crate::model::{Memory, Name, Settings};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pods {
    /// Machines to a pool. A short last pod has a smaller pool.
    pub size: usize,
    /// The share of its memory that a machine keeps.
    pub local_share: f64,
}

impl Pods {
    pub const BEDES: Self = Self { size: 16, local_share: 0.85 };
}

impl Scenario {
    /// The same machines and the same memory in all, in pods. They must have no pools yet.
    pub fn in_pods(&self, pods: Pods) -> Self {
        let mut nodes = self.nodes.to_vec();
        let mut settings = Settings::clone(&self.settings);
        for (number, pod) in (1..).zip(nodes.chunks_mut(pods.size)) {
            let name = Name::from(format!("pod{number}").as_str());
            for node in pod {
                let kept = Memory((node.memory.0 as f64 * pods.local_share).round() as u64);
                *settings.pools.entry(name.clone()).or_default() += node.memory - kept;
                node.memory = kept;
                node.pool = Some(name.clone());
            }
        }
        Self { nodes: nodes.into(), settings: Arc::new(settings), ..self.clone() }
    }
}
