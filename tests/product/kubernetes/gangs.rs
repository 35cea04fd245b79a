//! All of a gang's pods are bound, or none stays bound.

use nix::sys::signal::Signal;
use serde_json::json;

use super::cluster::{Cluster, T4, gang, pod, priority_class, wishing, with};
use crate::harness::until;

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_gang_waits_whole_under_either_label() {
    let mut cluster = Cluster::with_nodes(&[("n1", 4, T4), ("n2", 4, T4)]);
    cluster.start_ttccd("");
    cluster.create([pod("b/first", 3)]);
    cluster.node_of("b/first");

    let mut members = gang("a/wide", 7);
    let last = members.pop().unwrap();
    cluster.create(members);
    cluster.is_told("a/wide-0", "has 6 of its 7 pods");
    cluster.create([last]);
    cluster.is_told("a/wide-6", "waiting for resources");
    assert!(cluster.placed("a/").is_empty());
    cluster.set_phase("b/first", "Succeeded");
    until("the gang is bound", || cluster.placed("a/wide").len() == 7);
    let whole = cluster.lab.reach("a/wide", "RUNNING");

    let member = |name| with(pod(name, 1), "metadata labels scheduling.x-k8s.io/pod-group", "pair");
    cluster.create([member("b/pair-0"), member("b/pair-1"), member("b/pair-2")]);
    cluster.is_told("b/pair-0", "PodGroup 'b/pair' does not exist");
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    cluster.create([json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "podgroups.scheduling.x-k8s.io",
            "annotations": { "api-approved.kubernetes.io": "unapproved" },
        },
        "spec": {
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": { "plural": "podgroups", "kind": "PodGroup" },
            "versions": [{ "name": "v1alpha1", "served": true, "storage": true, "schema": schema }],
        },
    })]);
    cluster.kubectl("wait --for condition=established crd/podgroups.scheduling.x-k8s.io");
    cluster.create([json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": { "name": "pair", "namespace": "b" },
        "spec": { "minMember": 2 },
    })]);
    cluster.is_told("b/pair-0", "waiting for resources");

    // A gang gives up its room pod by pod, and a pod beyond the least number joins its gang alone.
    cluster.set_phase("a/wide-0", "Succeeded");
    until("two are bound", || cluster.placed("b/pair").len() == 2);
    cluster.set_phase("a/wide-1", "Succeeded");
    until("the third is bound", || cluster.placed("b/pair").len() == 3);
    let shrunk = cluster.lab.job("a/wide");
    let [before, after] = [&whole, &shrunk].map(|job| job["start"].as_f64().unwrap());
    assert!((after - before).abs() < 0.01, "{whole} became {shrunk}");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_gang_that_is_cut_short_is_made_whole_or_else_evicted_even_after_a_crash() {
    let mut cluster = Cluster::with_nodes(&[("n1", 8, T4)]);
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"] });
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": { "name": "no-third" },
        "spec": {
            "matchConstraints": { "resourceRules": [rule] },
            "validations": [{ "expression": "!request.name.endsWith('-2')", "message": "not that one" }],
        },
    });
    let in_force = |name, namespace| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingAdmissionPolicyBinding",
            "metadata": { "name": name },
            "spec": {
                "policyName": "no-third",
                "validationActions": ["Deny"],
                "matchResources": { "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } } },
            },
        })
    };
    cluster.create([policy, in_force("in-a", "a"), in_force("in-b", "b")]);
    cluster.create(gang("a/doomed", 3).into_iter().chain(gang("b/mended", 3)));
    cluster.lab.write(
        "probe.json",
        json!({ "metadata": { "name": "mended-2" }, "target": { "name": "n1" } }).to_string(),
    );
    until("the policy is in force", || {
        let probe =
            "create --raw /api/v1/namespaces/b/pods/mended-2/binding?dryRun=All -f probe.json";
        cluster.try_kubectl(probe).err.contains("not that one")
    });
    cluster.start_ttccd("");
    cluster.is_told("a/doomed-2", "not that one");
    cluster.is_told("b/mended-2", "not that one");
    assert_eq!(cluster.placed("").len(), 4);

    cluster.lab.stop(Signal::SIGKILL);
    cluster.kubectl("delete validatingadmissionpolicybinding in-b");
    cluster.lab.start();
    cluster.node_of("b/mended-2");
    until("the part that is bound is evicted", || {
        ["a/doomed-0", "a/doomed-1"].iter().all(|pod| cluster.is_leaving(pod))
    });
    cluster.remove("a/doomed-0");
    cluster.remove("a/doomed-1");
    cluster.is_told("a/doomed-2", "has 1 of its 3 pods");
    assert!(!cluster.is_leaving("b/mended-0"));
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_gang_is_preempted_whole_and_its_replacements_start_afresh_once_it_has_gone() {
    let mut cluster = Cluster::with_nodes(&[("n1", 4, T4)]);
    cluster.create([priority_class("high", "PreemptLowerPriority")]);
    cluster.start_ttccd("");
    let preemptible =
        || gang("a/guest", 2).into_iter().map(|pod| wishing(pod, "preemptible", "true"));
    cluster.create(preemptible());
    cluster.node_of("a/guest-1");
    let first_run = cluster.lab.job("a/guest")["id"].as_str().unwrap().to_owned();

    cluster.create([with(pod("b/urgent", 3), "spec priorityClassName", "high")]);
    until("both are evicted", || {
        cluster.is_leaving("a/guest-0") && cluster.is_leaving("a/guest-1")
    });
    cluster.create(
        preemptible()
            .zip(["again-0", "again-1"])
            .map(|(pod, name)| with(pod, "metadata name", name)),
    );
    cluster.is_told("a/again-0", "earlier pods to go");
    cluster.remove("a/guest-0");
    cluster.remove("a/guest-1");
    cluster.node_of("b/urgent");
    assert_eq!(cluster.lab.state(&first_run), "PREEMPTED");

    cluster.set_phase("b/urgent", "Succeeded");
    until("the replacements are bound", || cluster.placed("a/again").len() == 2);
    assert_ne!(cluster.lab.job("a/guest")["id"], *first_run);
}
