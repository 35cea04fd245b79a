//! `ttccd --kubernetes`, against a real API server.

mod cluster;
mod faults;
mod gangs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{has_all, run, until};
use cluster::{A100, Cluster, T4, pod, priority_class, wishing, with};

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_get_the_types_that_they_rank_first_and_ttctl_knows_them() {
    let mut cluster = Cluster::with_nodes(&[("fast", 2, A100), ("slow", 2, T4)]);
    cluster.start_ttccd("");
    cluster.create([
        wishing(pod("a/small", 1), "prefer", "t4,a100"),
        wishing(pod("a/large", 1), "prefer", "a100,t4"),
        wishing(pod("b/timed", 1), "speed", "a100=1,t4=0.3"),
        wishing(pod("b/odd", 1), "speed", "a100=0.5,t4=1"),
    ]);
    let nodes = ["a/small", "a/large", "b/timed", "b/odd"].map(|pod| cluster.node_of(pod));
    assert_eq!(nodes, ["slow", "fast", "fast", "slow"]);

    cluster.create([pod("a/late", 1)]);
    cluster.is_told("a/late", "waiting for resources");
    until("it has an event", || {
        cluster.kubectl("events -n a --for pod/late").contains("waiting for resources")
    });
    let lab = &cluster.lab;
    has_all(&lab.tell("queue"), &["a/small", "RUNNING", "a/late", "PENDING"]);
    has_all(&lab.tell("nodes"), &["fast", "a100", "slow", "t4"]);
    has_all(&lab.tell("why a/late"), &["'a/late' is waiting", "GPU"]);
    has_all(&lab.page("/"), &["a/late", "fast"]);
    lab.ask("submit -- true").fails(1, &["belong to Kubernetes", "kubectl create"]);
    lab.ask("cancel 1").fails(1, &["kubectl delete"]);
    lab.ask("logs 1").fails(1, &["kubectl logs"]);
    lab.ask("drain fast").fails(1, &["kubectl cordon"]);

    cluster.set_phase("a/small", "Succeeded");
    assert_eq!(cluster.node_of("a/late"), "slow");
    assert_eq!(cluster.lab.state("a/small"), "COMPLETED");
    assert!(!cluster.lab.read("log").contains("WARN"));

    cluster.lab.stop(Signal::SIGTERM);
    let without_rights = ["--kubernetes", "--kubeconfig", "k/tester.kubeconfig"];
    run(cluster.lab.ttccd().args(without_rights))
        .fails(1, &["is forbidden", "packaging/kubernetes.yaml"]);
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_goes_only_where_its_spec_allows_and_is_told_by_name_what_is_not_supported() {
    let mut cluster = Cluster::with_nodes(&[("n1", 4, T4), ("n2", 4, T4), ("n3", 4, T4)]);
    cluster.kubectl("label node n2 zone=east");
    cluster.kubectl("taint node n1 kept=yes:NoSchedule");
    let web = json!([{ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "kubernetes.io/hostname" }]);
    let apart = "spec affinity podAntiAffinity requiredDuringSchedulingIgnoredDuringExecution";
    let recluse = with(with(pod("a/recluse", 0), "spec nodeName", "n2"), apart, web.clone());
    cluster.create([with(recluse, "spec schedulerName", "another")]);
    cluster.start_ttccd("");

    let port = json!([{ "containerPort": 80, "hostPort": 80 }]);
    let claim = json!([{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }]);
    let on_n1 = |name| with(pod(name, 1), "spec nodeSelector kubernetes.io/hostname", "n1");
    cluster.create([
        with(pod("a/east", 1), "spec nodeSelector zone", "east"),
        with(
            on_n1("a/tolerant"),
            "spec tolerations",
            json!([{ "key": "kept", "operator": "Exists" }]),
        ),
        with(pod("a/web", 0), "metadata labels app", "web"),
        on_n1("a/intolerant"),
        with(pod("a/apart", 0), apart, web),
        with(pod("a/claim", 0), "spec volumes", claim),
        with(pod("a/gated", 0), "spec schedulingGates", json!([{ "name": "wait" }])),
        with(pod("a/hungry", 0), "spec containers 0 resources requests cpu", "65"),
        wishing(pod("a/typo", 1), "speed", "t4:fast"),
        wishing(pod("a/gold", 1), "qos", "gold"),
    ]);
    cluster.create((0..3).map(|number| {
        with(pod(&format!("b/port-{number}"), 0), "spec containers 0 ports", port.clone())
    }));
    assert_eq!(
        ["a/east", "a/tolerant", "a/web"].map(|pod| cluster.node_of(pod)),
        ["n2", "n1", "n3"]
    );
    cluster
        .is_told("a/intolerant", "1 by a taint that it does not tolerate, 2 by its nodeSelector");
    cluster.is_told("a/apart", "does not support required podAntiAffinity");
    cluster.is_told("a/claim", "persistentVolumeClaim 'data' is not bound");
    cluster.is_told("a/hungry", "65 cores");
    cluster.is_told("a/typo", "annotation ttcc/speed: ");
    cluster.is_told("a/gold", "gold");
    has_all(&cluster.lab.tell("why a/apart"), &["is waiting", "podAntiAffinity"]);

    until("two pods have the port", || cluster.placed("b/port").len() == 2);
    let holders = cluster.placed("b/port");
    let third = (0..3)
        .map(|number| format!("b/port-{number}"))
        .find(|pod| !holders.contains_key(pod))
        .unwrap();
    cluster.is_told(&third, "2 by a host port that is taken");
    assert_ne!(holders.values().next(), holders.values().last());
    assert!(cluster.placed("a/gated").is_empty());

    cluster.kubectl("taint node n1 kept-");
    cluster.kubectl("annotate pod typo -n a --overwrite ttcc/speed=t4=1");
    assert_eq!([&*third, "a/intolerant"].map(|pod| cluster.node_of(pod)), ["n1", "n1"]);
    cluster.node_of("a/typo");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn shares_hold_between_two_namespaces_and_a_priority_goes_before_them() {
    let mut cluster = Cluster::with_nodes(&[("n1", 4, T4), ("n2", 4, T4)]);
    cluster.create(
        ["b", "a"]
            .iter()
            .flat_map(|name| (0..24).map(move |number| pod(&format!("{name}/p{number}"), 1))),
    );
    cluster.start_ttccd("[account.a]\nshares = 3\n");
    let held = |cluster: &Cluster| {
        until("every GPU is taken", || cluster.placed("").len() == 8);
        ["a/", "b/"].map(|namespace| cluster.placed(namespace).len())
    };
    assert_eq!(held(&cluster), [6, 2]);
    for pod in cluster.placed("").keys() {
        cluster.set_phase(pod, "Succeeded");
        held(&cluster);
    }
    assert_eq!(held(&cluster), [6, 2]);
    let shares = cluster.lab.ask("share --json").json();
    let of_a = shares.as_array().unwrap().iter().find(|row| row["account"] == "a").unwrap();
    assert_eq!((&of_a["shares"], &of_a["gpus"]), (&json!(3.0), &json!(6)));

    cluster.create([priority_class("high", "Never")]);
    cluster.create([with(pod("b/urgent", 1), "spec priorityClassName", "high")]);
    cluster.is_told("b/urgent", "waiting");
    cluster.set_phase(cluster.placed("a/").keys().next().unwrap(), "Succeeded");
    cluster.node_of("b/urgent");
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_preemptible_pod_gives_way_within_its_budget_and_any_pod_at_its_limit() {
    let mut cluster = Cluster::with_nodes(&[("n1", 2, T4), ("n2", 1, T4)]);
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": { "name": "keep", "namespace": "a" },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "kept" } } },
    });
    cluster.create([
        priority_class("high", "PreemptLowerPriority"),
        priority_class("polite", "Never"),
        budget,
    ]);
    cluster.start_ttccd("");
    let on = |node, name| with(pod(name, 1), "spec nodeSelector kubernetes.io/hostname", node);
    let preemptible = |node, name| wishing(on(node, name), "preemptible", "true");
    // The later pod has the least work to lose, so it is the first choice of victim.
    for pod in [
        preemptible("n1", "a/free"),
        with(preemptible("n1", "a/kept"), "metadata labels app", "kept"),
        preemptible("n2", "a/other"),
    ] {
        let name = format!("a/{}", pod["metadata"]["name"].as_str().unwrap());
        cluster.create([pod]);
        cluster.node_of(&name);
        cluster.set_phase(&name, "Running");
    }

    cluster.create([with(on("n2", "b/polite"), "spec priorityClassName", "polite")]);
    cluster.is_told("b/polite", "waiting for resources");
    cluster.create([with(on("n1", "b/urgent"), "spec priorityClassName", "high")]);
    until("the pod with no budget is evicted", || cluster.is_leaving("a/free"));
    cluster.is_told("b/urgent", "being handed over");
    has_all(&cluster.lab.read("log"), &["pod a/kept stays for now", "disruption budget"]);
    cluster.remove("a/free");
    assert_eq!(cluster.node_of("b/urgent"), "n1");
    assert_eq!(cluster.lab.state("a/free"), "PREEMPTED");
    assert!(!cluster.is_leaving("a/kept") && !cluster.is_leaving("a/other"));

    cluster.create([wishing(pod("a/brief", 0), "time-limit", "1s")]);
    cluster.node_of("a/brief");
    until("it is evicted", || cluster.is_leaving("a/brief"));
    cluster.remove("a/brief");
    cluster.lab.reach("a/brief", "TIMEOUT");
}
