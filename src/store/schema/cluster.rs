//! Nodes, what is known of their agents, and advance reservations.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{self, Cores, Digest, Label, Memory, Name, NodeId, Purpose, Time};

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub spec: NodeSpec,
    pub retired: bool,
}

#[derive(Serialize, Deserialize)]
pub struct NodeSpec {
    name: Name,
    cores: Cores,
    memory: Memory,
    gpus: Vec<Gpu>,
    devices: BTreeMap<Label, u32>,
    tags: BTreeSet<Label>,
    pool: Option<Name>,
    owner: Option<Name>,
}

#[derive(Serialize, Deserialize)]
struct Gpu {
    kind: Label,
    uuid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    memory: Option<Memory>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    link_group: Option<u16>,
}

impl From<model::NodeSpec> for NodeSpec {
    fn from(spec: model::NodeSpec) -> Self {
        let gpus = spec.gpus.into_iter().map(|gpu| Gpu {
            kind: gpu.kind,
            uuid: gpu.uuid,
            memory: gpu.memory,
            link_group: gpu.link_group,
        });
        Self {
            name: spec.name,
            cores: spec.cores,
            memory: spec.memory,
            gpus: gpus.collect(),
            devices: spec.devices,
            tags: spec.tags,
            pool: spec.pool,
            owner: spec.owner,
        }
    }
}

impl From<NodeSpec> for model::NodeSpec {
    fn from(spec: NodeSpec) -> Self {
        let gpus = spec.gpus.into_iter().map(|gpu| model::Gpu {
            kind: gpu.kind,
            uuid: gpu.uuid,
            memory: gpu.memory,
            link_group: gpu.link_group,
        });
        Self {
            name: spec.name,
            cores: spec.cores,
            memory: spec.memory,
            gpus: gpus.collect(),
            devices: spec.devices,
            tags: spec.tags,
            pool: spec.pool,
            owner: spec.owner,
        }
    }
}

/// What the controller knows of a node beside its hardware.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Which agent state directory the node's attempts were sent to.
    pub agent: Option<String>,
    /// The kernel's id for the boot in which that agent last attached.
    pub boot: String,
    /// Why it takes no new work.
    pub drained: Option<String>,
    /// Present if the drain ends by itself once this is over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passing_fault: Option<PassingFault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Time>,
    /// Absent if it was drained for a fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_by: Option<Name>,
}

/// A fault of a node whose end its agent can see.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum PassingFault {
    RefusesLaunches,
    FailsHealthHook,
}

/// A node that has joined over TLS.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node: Name,
    /// The fingerprint of its public key.
    pub key: Digest,
    /// If its agent is not root, the one user that it may speak for.
    pub only_user: Option<Name>,
}

/// The private key and the certificate of the controller's certificate authority, in DER.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredAuthority {
    #[serde(with = "serde_bytes")]
    pub key: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub certificate: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct AdvanceReservation {
    name: Name,
    /// Empty for a maintenance window.
    account: Name,
    by: Name,
    nodes: Vec<NodeId>,
    part: Option<ReservedPart>,
    from: Time,
    until: Time,
    /// The reason for a maintenance window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    maintenance: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct ReservedPart {
    cores: Cores,
    devices: BTreeMap<Label, u32>,
}

impl From<model::AdvanceReservation> for AdvanceReservation {
    fn from(reservation: model::AdvanceReservation) -> Self {
        Self {
            account: reservation.account().cloned().unwrap_or_default(),
            maintenance: match reservation.purpose {
                Purpose::Account(_) => None,
                Purpose::Maintenance { reason } => Some(reason),
            },
            name: reservation.name,
            by: reservation.by,
            nodes: reservation.nodes,
            part: reservation
                .part
                .map(|part| ReservedPart { cores: part.cores, devices: part.devices }),
            from: reservation.from,
            until: reservation.until,
        }
    }
}

impl From<AdvanceReservation> for model::AdvanceReservation {
    fn from(reservation: AdvanceReservation) -> Self {
        let part =
            |part: ReservedPart| model::ReservedPart { cores: part.cores, devices: part.devices };
        Self {
            name: reservation.name,
            purpose: match reservation.maintenance {
                None => Purpose::Account(reservation.account),
                Some(reason) => Purpose::Maintenance { reason },
            },
            by: reservation.by,
            nodes: reservation.nodes,
            part: reservation.part.map(part),
            from: reservation.from,
            until: reservation.until,
        }
    }
}
