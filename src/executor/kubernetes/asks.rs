//! What one of our pods asks of its scheduler, beside resources.

use k8s_openapi::api::core::v1::{PodSpec, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::node_rules::NodeRules;
use super::pod::LAST_OF_GANG;
use super::requests::Amounts;
use crate::executor::mirror::Wishes;
use crate::model::{Invalid, Millis, Name, invalid, quoted};

const COSCHEDULING_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const KUEUE_LABEL: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
const VOLCANO_ANNOTATION: &str = "scheduling.k8s.io/group-name";

#[derive(Default)]
pub struct Asks {
    pub rules: NodeRules,
    pub wishes: Wishes,
    pub priority: i32,
    pub never_preempts: bool,
    /// The kubelet ends the pod after this long.
    pub active_deadline: Option<Millis>,
    /// The names of its volume claims.
    pub claims: Vec<String>,
    pub gang: Option<GangLabel>,
    /// The first thing that is malformed, or that we do not support.
    pub fault: Option<Invalid>,
}

pub struct GangLabel {
    pub name: Name,
    /// Absent if a `PodGroup` is to give it.
    pub size: Option<usize>,
}

impl Asks {
    pub fn read(metadata: &ObjectMeta, spec: &PodSpec, amounts: &Amounts) -> Self {
        let wishes = read_wishes(metadata);
        let gang = GangLabel::read(metadata);
        let faults = [
            wishes.as_ref().err().cloned(),
            gang.as_ref().err().cloned(),
            amounts.check_names().err(),
            unsupported(metadata, spec).map(|what| {
                invalid!("ttcc does not support {what}: leave it out, or use another scheduler")
            }),
        ];
        let pod_name = metadata.name.as_deref().unwrap_or_default();
        let claim = |volume: &Volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{pod_name}-{}", volume.name)),
        };
        let active_deadline = spec.active_deadline_seconds;
        Self {
            rules: NodeRules::of(spec),
            wishes: wishes.unwrap_or_default(),
            priority: spec.priority.unwrap_or(0),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            active_deadline: active_deadline.map(|seconds| Millis::secs(seconds).min(Millis::MAX)),
            claims: spec.volumes.iter().flatten().filter_map(claim).collect(),
            gang: gang.ok().flatten(),
            fault: faults.into_iter().flatten().next(),
        }
    }
}

fn read_wishes(metadata: &ObjectMeta) -> Result<Wishes, Invalid> {
    let mut wishes = Wishes::default();
    for (key, value) in metadata.annotations.iter().flatten() {
        if let Some(option) = key.strip_prefix("ttcc/").filter(|_| key != LAST_OF_GANG) {
            wishes.set(option, value).map_err(|why| invalid!("annotation {key}: {why}"))?;
        }
    }
    Ok(wishes)
}

impl GangLabel {
    fn read(metadata: &ObjectMeta) -> Result<Option<Self>, Invalid> {
        let label = |key| Some(Name::from(metadata.labels.as_ref()?.get(key)?.as_str()));
        let Some(name) = label(KUEUE_LABEL) else {
            return Ok(label(COSCHEDULING_LABEL).map(|name| Self { name, size: None }));
        };
        let text = metadata.annotations.as_ref().and_then(|all| all.get(KUEUE_SIZE));
        let text = text.map_or("", String::as_str);
        match text.parse() {
            Ok(size @ 1..) => Ok(Some(Self { name, size: Some(size) })),
            _ => Err(invalid!(
                "annotation {KUEUE_SIZE}: {} is not a gang's size: give the number of its pods",
                quoted(text)
            )),
        }
    }
}

/// A requirement that we could not keep to. Mere preferences are ignored.
fn unsupported(metadata: &ObjectMeta, spec: &PodSpec) -> Option<&'static str> {
    let affinity = spec.affinity.clone().unwrap_or_default();
    let near = affinity.pod_affinity.unwrap_or_default();
    let apart = affinity.pod_anti_affinity.unwrap_or_default();
    let has_any = |terms: Option<Vec<_>>| terms.is_some_and(|terms| !terms.is_empty());
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    let features = [
        ("required podAffinity", has_any(near.required_during_scheduling_ignored_during_execution)),
        (
            "required podAntiAffinity",
            has_any(apart.required_during_scheduling_ignored_during_execution),
        ),
        (
            "topologySpreadConstraints with DoNotSchedule",
            spreads.any(|spread| spread.when_unsatisfiable == "DoNotSchedule"),
        ),
        ("resourceClaims", spec.resource_claims.iter().flatten().next().is_some()),
        (
            "Volcano's annotation scheduling.k8s.io/group-name",
            metadata.annotations.as_ref().is_some_and(|all| all.contains_key(VOLCANO_ANNOTATION)),
        ),
    ];
    features.into_iter().find(|&(_, is_used)| is_used).map(|(name, _)| name)
}
