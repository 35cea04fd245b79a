//! As much of a Kubernetes node as scheduling needs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, Taint};

use super::requests::Amounts;
use crate::agent::{gpu_type, mig_type};
use crate::executor::mirror::{Availability, Resources};
use crate::model::{Gpu, Gpus, Label, Name, NodeSpec};

const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: Name,
    pub labels: BTreeMap<String, String>,
    /// Only those that keep pods out.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub availability: Availability,
}

impl Node {
    pub fn read(node: v1::Node) -> Option<Self> {
        let spec = node.spec.unwrap_or_default();
        let status = node.status.unwrap_or_default();
        let mut conditions = status.conditions.iter().flatten();
        let availability = if conditions.any(|it| it.type_ == "Ready" && it.status != "True") {
            Availability::Down
        } else if spec.unschedulable == Some(true) {
            Availability::Drained("cordoned".into())
        } else {
            Availability::Up
        };
        let mut taints = spec.taints.unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        let mut allocatable = Amounts::of(status.allocatable.as_ref()).rounded_down();
        allocatable.gpus = allocatable.gpus.min(Gpus::MAX);
        Some(Self {
            name: node.metadata.name?.as_str().into(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints,
            allocatable,
            availability,
        })
    }

    pub fn spec(&self) -> NodeSpec {
        let Resources { cores, memory, gpus, devices } = self.allocatable.clone();
        let gpus = vec![Gpu::of_type(self.gpu_type()); gpus.cards() as usize];
        NodeSpec { name: self.name.clone(), cores, memory, gpus, devices, ..NodeSpec::default() }
    }

    /// A slice of a card gets a type of its own, so that it never passes for a whole one.
    fn gpu_type(&self) -> Label {
        let product = self.labels.get(PRODUCT_LABEL).map_or("", String::as_str);
        let of_card = gpu_type(product);
        match product.split_once("-MIG-") {
            Some((_, profile)) => mig_type(&of_card, &format!("MIG {profile}")),
            None => of_card,
        }
    }
}
