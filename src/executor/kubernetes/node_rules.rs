//! Which nodes a pod will take, and which will take it: selectors, affinity to nodes, and taints.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};

use super::node::Node;

#[derive(Default, PartialEq)]
pub struct NodeRules {
    selector: BTreeMap<String, String>,
    /// If present, any one of the terms must hold.
    affinity: Option<Vec<NodeSelectorTerm>>,
    tolerations: Vec<Toleration>,
}

impl NodeRules {
    pub fn of(spec: &PodSpec) -> Self {
        let affinity = spec.affinity.as_ref().and_then(|affinity| {
            affinity
                .node_affinity
                .as_ref()?
                .required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        Self {
            selector: spec.node_selector.clone().unwrap_or_default(),
            affinity: affinity.map(|selector| selector.node_selector_terms.clone()),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
        }
    }

    /// What rules the node out, if anything.
    pub fn objection_to(&self, node: &Node) -> Option<&'static str> {
        let is_tolerated = |taint| self.tolerations.iter().any(|it| tolerates(it, taint));
        if self.selector.iter().any(|(key, value)| node.labels.get(key) != Some(value)) {
            Some("its nodeSelector")
        } else if self
            .affinity
            .as_ref()
            .is_some_and(|terms| !terms.iter().any(|it| holds(it, node)))
        {
            Some("its nodeAffinity")
        } else if !node.taints.iter().all(is_tolerated) {
            Some("a taint that it does not tolerate")
        } else {
            None
        }
    }
}

/// An empty term holds for no node.
fn holds(term: &NodeSelectorTerm, node: &Node) -> bool {
    let label = |key| node.labels.get(key).map(String::as_str);
    let on_labels = term.match_expressions.iter().flatten().map(|it| is_met(it, label(&it.key)));
    // The only field that may be named is `metadata.name`.
    let on_name = term.match_fields.iter().flatten().map(|it| is_met(it, Some(&node.name)));
    on_labels.chain(on_name).reduce(|a, b| a && b).unwrap_or(false)
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let listed = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || listed.iter().any(|it| Some(it.as_str()) == value);
    let numbers = || Some((value?.parse::<i64>().ok()?, listed.first()?.parse::<i64>().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

/// A toleration with no key or no effect is for any.
fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let has_value = match text(&toleration.operator) {
        "Exists" => true,
        "Equal" | "" => text(&toleration.value) == text(&taint.value),
        _ => false,
    };
    has_value
        && ["", &taint.key].contains(&text(&toleration.key))
        && ["", &taint.effect].contains(&text(&toleration.effect))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn admits(mut spec: Value, taints: Value) -> bool {
        let metadata = json!({ "name": "n1", "labels": { "zone": "a", "rack": "7" } });
        let node = from_value(json!({ "metadata": metadata, "spec": { "taints": taints } }));
        spec["containers"] = json!([]);
        let rules = NodeRules::of(&from_value(spec).unwrap());
        rules.objection_to(&Node::read(node.unwrap()).unwrap()).is_none()
    }

    #[test]
    fn one_term_of_an_affinity_must_hold_whole() {
        let rule =
            |key, operator, value| json!({ "key": key, "operator": operator, "values": [value] });
        let term = |rules: &[Value]| json!({ "matchExpressions": rules });
        let cases = [
            (json!([term(&[rule("zone", "In", "a")])]), true),
            (json!([term(&[rule("zone", "In", "a"), rule("rack", "Gt", "7")])]), false),
            (json!([term(&[rule("zone", "In", "b")]), term(&[rule("rack", "Lt", "10")])]), true),
            (json!([term(&[rule("absent", "NotIn", "a")])]), true),
            (json!([term(&[rule("zone", "Gt", "1")])]), false),
            (json!([term(&[rule("zone", "DoesNotExist", "")])]), false),
            (json!([{ "matchFields": [rule("metadata.name", "NotIn", "n1")] }]), false),
            (json!([{}]), false),
        ];
        for (terms, expected) in cases {
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
            let spec = json!({ "affinity": { "nodeAffinity": required } });
            assert_eq!(admits(spec, json!([])), expected, "{terms}");
        }
    }

    #[test]
    fn a_hard_taint_needs_a_toleration_that_matches_it() {
        let taint = |effect| json!([{ "key": "gpu", "value": "yes", "effect": effect }]);
        let cases = [
            (json!([]), "PreferNoSchedule", true),
            (json!([]), "NoExecute", false),
            (json!([{ "operator": "Exists" }]), "NoSchedule", true),
            (json!([{ "key": "gpu", "value": "yes" }]), "NoSchedule", true),
            (json!([{ "key": "gpu" }]), "NoSchedule", false),
            (
                json!([{ "key": "gpu", "operator": "Exists", "effect": "NoExecute" }]),
                "NoSchedule",
                false,
            ),
        ];
        for (tolerations, effect, expected) in cases {
            let spec = json!({ "tolerations": tolerations });
            assert_eq!(admits(spec, taint(effect)), expected, "{tolerations} for {effect}");
        }
    }
}
