//! What a pod requests and what a node can allocate, in the engine's units.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::quantity::{self, Thousandths};
use crate::executor::mirror::Resources;
use crate::model::{Cores, Gpus, Invalid, Label, Memory, invalid, quoted};

const GPU: &str = "nvidia.com/gpu";
const ONE: Thousandths = 1000;
const MIB: Thousandths = ONE << 20;

/// Amounts by the name of the resource, before any rounding.
#[derive(Clone, Default)]
pub struct Amounts(BTreeMap<String, Thousandths>);

impl Amounts {
    /// The API server has checked the quantities, so one that cannot be read is vast.
    pub fn of(list: Option<&BTreeMap<String, Quantity>>) -> Self {
        let read = |(name, text): (&String, &Quantity)| {
            (name.clone(), quantity::parse(&text.0).unwrap_or(Thousandths::MAX))
        };
        Self(list.into_iter().flatten().map(read).collect())
    }

    /// The most that the pod needs at any time of its life, and its own place among the node's pods.
    pub fn requested_by(spec: &PodSpec, status: &PodStatus) -> Self {
        // A container that is being made smaller keeps its old size until the kubelet has done so.
        let of_container = |container: &Container| {
            let mut statuses = status.container_statuses.iter().flatten();
            let present = statuses.find(|status| status.name == container.name);
            let allocated = Self::of(present.and_then(|it| it.allocated_resources.as_ref()));
            let requests = container.resources.as_ref().and_then(|it| it.requests.as_ref());
            Self::of(requests).max(&allocated)
        };
        let mut running = Self::default();
        let mut peak = Self::default();
        for container in spec.init_containers.iter().flatten() {
            let meanwhile = running.clone().plus(&of_container(container));
            peak = peak.max(&meanwhile);
            if is_sidecar(container) {
                running = meanwhile;
            }
        }
        for container in &spec.containers {
            running = running.plus(&of_container(container));
        }
        let mut total = peak.max(&running);
        total.0.extend(Self::of(spec.resources.as_ref().and_then(|it| it.requests.as_ref())).0);
        total.0.insert("pods".into(), ONE);
        total.plus(&Self::of(spec.overhead.as_ref()))
    }

    fn plus(self, other: &Self) -> Self {
        self.combined(other, Thousandths::saturating_add)
    }

    fn max(self, other: &Self) -> Self {
        self.combined(other, Thousandths::max)
    }

    fn combined(mut self, other: &Self, by: fn(Thousandths, Thousandths) -> Thousandths) -> Self {
        for (name, &amount) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            *own = by(*own, amount);
        }
        self
    }

    /// For a request.
    pub fn rounded_up(&self) -> Resources {
        self.rounded(Thousandths::div_ceil)
    }

    /// For a node.
    pub fn rounded_down(&self) -> Resources {
        self.rounded(Thousandths::saturating_div)
    }

    /// Any resource but cores, memory and NVIDIA's GPUs becomes a device.
    fn rounded(&self, divide: fn(Thousandths, Thousandths) -> Thousandths) -> Resources {
        let mut resources = Resources::default();
        for (name, &amount) in &self.0 {
            let count = |unit| u32::try_from(divide(amount, unit)).unwrap_or(u32::MAX);
            match name.as_str() {
                "cpu" => resources.cores = Cores(count(1).into()),
                "memory" => resources.memory = Memory(count(MIB).into()),
                GPU => resources.gpus = Gpus::whole(count(ONE).into()),
                _ => {
                    let is_bytes = name == "ephemeral-storage" || name.starts_with("hugepages-");
                    let count = count(if is_bytes { MIB } else { ONE });
                    let device = name.parse().ok().filter(|_| count > 0);
                    resources.devices.extend(device.map(|device| (device, count)));
                }
            }
        }
        resources
    }

    /// Fails if the engine could not count one of the resources.
    pub fn check_names(&self) -> Result<(), Invalid> {
        match self.0.keys().find(|name| name.parse::<Label>().is_err()) {
            Some(name) => Err(invalid!(
                "ttcc does not support the resource {}, whose name has over 64 bytes: use another scheduler",
                quoted(name)
            )),
            None => Ok(()),
        }
    }
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

impl Resources {
    pub fn plus(mut self, other: &Self) -> Self {
        self.cores += other.cores;
        self.memory += other.memory;
        self.gpus += other.gpus;
        for (name, &count) in &other.devices {
            let own = self.devices.entry(name.clone()).or_default();
            *own = own.saturating_add(count);
        }
        self
    }

    pub fn max_each(mut self, other: &Self) -> Self {
        self.cores = self.cores.max(other.cores);
        self.memory = self.memory.max(other.memory);
        self.gpus = self.gpus.max(other.gpus);
        for (name, &count) in &other.devices {
            let own = self.devices.entry(name.clone()).or_default();
            *own = count.max(*own);
        }
        self
    }

    /// Whether there is room for `wanted` beside `used`. Being short of something that is not wanted does not matter.
    pub fn has_room_for(&self, wanted: &Self, used: &Self) -> bool {
        let count = |of: &Self, name| of.devices.get(name).copied().unwrap_or(0);
        wanted.cores <= self.cores - used.cores
            && wanted.memory <= self.memory - used.memory
            && wanted.gpus <= self.gpus - used.gpus
            && (wanted.devices.iter())
                .all(|(name, &n)| n <= count(self, name).saturating_sub(count(used, name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn container(cpu: &str) -> Value {
        json!({ "name": "c", "resources": { "requests": { "cpu": cpu } } })
    }

    fn request(spec: Value) -> Resources {
        let spec = serde_json::from_value(spec).unwrap();
        Amounts::requested_by(&spec, &PodStatus::default()).rounded_up()
    }

    #[test]
    fn a_request_is_the_peak_over_the_pods_life_and_its_overhead() {
        let mut sidecar = container("1");
        sidecar["restartPolicy"] = "Always".into();
        let cases = [
            (json!({ "containers": [container("1"), container("500m")] }), 1500),
            (json!({ "containers": [container("1")], "initContainers": [container("3")] }), 3000),
            (json!({ "containers": [container("2")], "initContainers": [sidecar] }), 3000),
            (json!({ "containers": [], "initContainers": [sidecar, container("3")] }), 4000),
            (json!({ "containers": [], "initContainers": [container("3"), sidecar] }), 3000),
            (json!({ "containers": [container("1")], "overhead": { "cpu": "250m" } }), 1250),
            (
                json!({ "containers": [container("1")], "resources": { "requests": { "cpu": "4" } } }),
                4000,
            ),
        ];
        for (spec, millicores) in cases {
            assert_eq!(request(spec.clone()).cores, Cores(millicores), "{spec}");
        }
    }

    #[test]
    fn a_request_rounds_up_and_a_node_down() {
        let list = json!({ "memory": "1e9", "ephemeral-storage": "1Gi", "a.org/x": "2", "hugepages-2Mi": "0" });
        let amounts = Amounts::of(Some(&serde_json::from_value(list).unwrap()));
        assert_eq!(amounts.rounded_up().memory, Memory(954));
        assert_eq!(amounts.rounded_down().memory, Memory(953));
        assert_eq!(amounts.rounded_up().devices.into_values().collect::<Vec<_>>(), [2, 1024]);
    }
}
