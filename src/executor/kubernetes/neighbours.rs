//! How a pod that has a node keeps others away: by its host ports, and by its anti-affinity.

use k8s_openapi::api::core::v1::{ContainerPort, PodAffinityTerm, PodSpec};
use kube::core::{Selector, SelectorExt};

use super::pod::Pod;
use super::requests::is_sidecar;
use crate::model::Name;

pub struct HostPort {
    number: i32,
    protocol: String,
    /// Absent for every address of the node.
    address: Option<String>,
}

impl HostPort {
    pub fn all_of(spec: &PodSpec) -> Vec<Self> {
        let sidecars = spec.init_containers.iter().flatten().filter(|it| is_sidecar(it));
        let ports = spec.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
        ports.filter_map(Self::read).collect()
    }

    fn read(port: &ContainerPort) -> Option<Self> {
        Some(Self {
            number: port.host_port.filter(|&number| number > 0)?,
            protocol: port.protocol.clone().unwrap_or("TCP".into()),
            address: port
                .host_ip
                .clone()
                .filter(|it| !["", "0.0.0.0", "::"].contains(&it.as_str())),
        })
    }

    pub fn clashes_with(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// One required term of a pod's anti-affinity.
pub struct AntiAffinity {
    selector: Selector,
    /// Absent for all. We do not read namespaces' labels, so a term that selects by those counts for all.
    namespaces: Option<Vec<String>>,
    /// The pods that it selects must keep off all the nodes that have the same value of this label.
    pub topology_key: String,
}

impl AntiAffinity {
    pub fn all_of(spec: &PodSpec, namespace: &Name) -> Vec<Self> {
        let terms = spec.affinity.as_ref().and_then(|affinity| {
            affinity
                .pod_anti_affinity
                .as_ref()?
                .required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        terms.into_iter().flatten().filter_map(|term| Self::read(term, namespace)).collect()
    }

    fn read(term: &PodAffinityTerm, own_namespace: &Name) -> Option<Self> {
        let listed = term.namespaces.clone().filter(|names| !names.is_empty());
        let namespaces = listed.unwrap_or_else(|| vec![own_namespace.as_str().into()]);
        Some(Self {
            selector: term.label_selector.clone()?.try_into().ok()?,
            namespaces: term.namespace_selector.is_none().then_some(namespaces),
            topology_key: term.topology_key.clone(),
        })
    }

    pub fn repels(&self, pod: &Pod) -> bool {
        let is_its_namespace = |name: &String| name == pod.id.namespace.as_str();
        self.namespaces.as_ref().is_none_or(|names| names.iter().any(is_its_namespace))
            && self.selector.matches(&pod.labels)
    }
}
