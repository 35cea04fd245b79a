//! No node is overdrawn, whatever fails. Every look at the pods checks that.

use nix::sys::signal::Signal;

use super::cluster::{A100, Cluster, T4, gang, pod, with};
use crate::harness::{has_all, until};

const GPUS: usize = 16;

fn others_pod(name: &str, node: &str) -> serde_json::Value {
    with(with(pod(name, 1), "spec nodeName", node), "spec schedulerName", "another")
}

/// Every pod here has one GPU.
fn fills_up(cluster: &Cluster, gpus: usize) {
    until("every GPU is taken", || cluster.placed("").len() == gpus);
}

/// Ends some of our lone pods, and returns the nodes that they had.
fn end_some(cluster: &Cluster, count: usize) -> Vec<String> {
    let end = |(pod, node): (String, String)| {
        cluster.set_phase(&pod, "Succeeded");
        node
    };
    cluster.placed("a/").into_iter().take(count).map(end).collect()
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn no_node_is_overdrawn_through_crashes_and_another_schedulers_pods() {
    let mut cluster =
        Cluster::with_nodes(&[("n1", 4, T4), ("n2", 4, T4), ("n3", 4, A100), ("n4", 4, A100)]);
    cluster.create([others_pod("default/theirs-0", "n1"), others_pod("default/theirs-1", "n3")]);
    cluster.create((0..60).map(|number| pod(&format!("a/p{number}"), 1)).chain(gang("b/gang", 5)));
    cluster.start_ttccd("");
    cluster.lab.stop(Signal::SIGKILL);
    cluster.lab.start();
    fills_up(&cluster, GPUS);
    assert_eq!(cluster.placed("b/gang").len(), 5);

    cluster.lab.stop(Signal::SIGKILL);
    let freed = end_some(&cluster, 3);
    cluster.create([others_pod("default/theirs-2", &freed[0])]);
    cluster.lab.start();
    fills_up(&cluster, GPUS);

    // It sleeps through a restart of the API server, and through what another scheduler does then.
    cluster.lab.signal_controller(Signal::SIGSTOP);
    cluster.stop_api_server().ok();
    cluster.start_api_server();
    let freed = end_some(&cluster, 3);
    cluster.create([
        others_pod("default/theirs-3", &freed[0]),
        others_pod("default/theirs-4", &freed[1]),
    ]);
    cluster.lab.signal_controller(Signal::SIGCONT);
    fills_up(&cluster, GPUS);

    cluster.stop_api_server().ok();
    until("it says so", || cluster.lab.tell("queue").contains("cannot watch"));
    cluster.start_api_server();
    end_some(&cluster, 2);
    cluster.remove("default/theirs-0");
    fills_up(&cluster, GPUS);
    has_all(&cluster.lab.read("log"), &["no pod is bound until", "has been read again"]);

    let grown =
        r#"{"status":{"capacity":{"nvidia.com/gpu":"6"},"allocatable":{"nvidia.com/gpu":"6"}}}"#;
    cluster.kubectl(&format!("patch node n2 --subresource=status -p {grown}"));
    fills_up(&cluster, GPUS + 2);
    cluster.is_told("a/p59", "waiting");
    assert_eq!(cluster.placed("").len(), GPUS + 2);
}
