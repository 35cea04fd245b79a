//! As much of a pod as scheduling needs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::asks::Asks;
use super::neighbours::{AntiAffinity, HostPort};
use super::requests::Amounts;
use crate::executor::mirror::{Outcome, Resources};
use crate::model::{ExitStatus, Name, Time};

/// What a pod gives as its `schedulerName`.
pub const SCHEDULER_NAME: &str = "ttcc";
/// Each binding of a gang leaves this annotation on its pod, with the uid of the pod that is bound last.
pub const LAST_OF_GANG: &str = "ttcc/last-of-gang";

/// Unlike its name, a pod's uid is never used again.
pub type Uid = Name;

/// What the API server needs in order to find a pod.
#[derive(Debug, Clone)]
pub struct PodRef {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
}

pub struct Pod {
    pub id: PodRef,
    pub resource_version: String,
    pub created: Time,
    pub labels: BTreeMap<String, String>,
    /// Whether it names our scheduler.
    pub is_ours: bool,
    pub resources: Resources,
    pub ports: Vec<HostPort>,
    pub anti_affinity: Vec<AntiAffinity>,
    pub asks: Asks,
    /// Absent while it waits.
    pub bound: Option<Bound>,
    /// A binding of ours that the watch has not yet shown.
    pub binding: Option<Binding>,
    /// It is being deleted, and keeps its place until it has gone.
    pub is_leaving: bool,
    pub end: Option<End>,
    /// The message of its `PodScheduled` condition.
    pub told: Option<String>,
    pub last_of_gang: Option<Uid>,
}

pub struct Bound {
    pub node: Name,
    pub since: Time,
}

#[derive(Clone)]
pub struct Binding {
    pub node: Name,
    pub is_sent: bool,
}

pub struct End {
    pub at: Time,
    pub outcome: Outcome,
}

fn time(stamp: &meta::Time) -> Time {
    Time(stamp.0.as_millisecond())
}

impl Pod {
    /// Absent for a pod that has no node, and is not for us to give one.
    pub fn read(pod: v1::Pod) -> Option<Self> {
        let metadata = pod.metadata;
        let spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let is_ours = spec.scheduler_name.as_deref() == Some(SCHEDULER_NAME);
        let is_leaving = metadata.deletion_timestamp.is_some();
        let is_gated = spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty());
        let created = time(metadata.creation_timestamp.as_ref()?);
        let scheduled = scheduled_condition(&status);
        let node = spec.node_name.as_deref().filter(|name| !name.is_empty());
        let since = scheduled.and_then(|it| it.last_transition_time.as_ref()).map_or(created, time);
        let end = End::of(&status, since);
        if node.is_none() && (!is_ours || is_gated || is_leaving || end.is_some()) {
            return None;
        }

        let amounts = Amounts::requested_by(&spec, &status);
        let namespace = Name::from(metadata.namespace.as_deref()?);
        let last_of_gang = metadata.annotations.as_ref().and_then(|it| it.get(LAST_OF_GANG));
        Some(Self {
            resources: amounts.rounded_up(),
            ports: HostPort::all_of(&spec),
            anti_affinity: AntiAffinity::all_of(&spec, &namespace),
            asks: if is_ours { Asks::read(&metadata, &spec, &amounts) } else { Asks::default() },
            bound: node.map(|node| Bound { node: node.into(), since }),
            binding: None,
            told: scheduled.and_then(|condition| condition.message.clone()),
            last_of_gang: last_of_gang.map(|uid| uid.as_str().into()),
            id: PodRef {
                namespace,
                name: metadata.name.as_deref()?.into(),
                uid: metadata.uid.as_deref()?.into(),
            },
            resource_version: metadata.resource_version?,
            labels: metadata.labels.unwrap_or_default(),
            created,
            is_ours,
            is_leaving,
            end,
        })
    }

    /// Where it takes up room, or is about to.
    pub fn node(&self) -> Option<&Name> {
        let bound = self.bound.as_ref().map(|bound| &bound.node);
        bound.or(self.binding.as_ref().map(|binding| &binding.node)).filter(|_| self.end.is_none())
    }

    pub fn is_waiting(&self) -> bool {
        self.bound.is_none() && self.binding.is_none()
    }

    pub fn has_succeeded(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.outcome == Outcome::Exited(ExitStatus::Code(0)))
    }
}

fn scheduled_condition(status: &PodStatus) -> Option<&PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled")
}

impl End {
    fn of(status: &PodStatus, bound: Time) -> Option<Self> {
        let states = status.container_statuses.iter().flatten();
        let ends: Vec<_> = states.filter_map(|it| it.state.as_ref()?.terminated.as_ref()).collect();
        let failure = ends.iter().find(|end| end.exit_code != 0);
        let outcome = match status.phase.as_deref()? {
            "Succeeded" => Outcome::Exited(ExitStatus::Code(0)),
            "Failed" if status.reason.as_deref() == Some("DeadlineExceeded") => Outcome::TimedOut,
            "Failed" => match failure {
                Some(end) if end.reason.as_deref() == Some("OOMKilled") => Outcome::OutOfMemory,
                _ => Outcome::Exited(ExitStatus::Code(failure.map_or(1, |end| end.exit_code))),
            },
            _ => return None,
        };
        let at = ends.iter().filter_map(|end| end.finished_at.as_ref()).map(time).max();
        Some(Self { at: at.unwrap_or(bound), outcome })
    }
}
