//! How fast a backlog of pods is bound, by ttcc and by kube-scheduler with its limit on requests lifted.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::config::Kubeconfig;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{from_value, json};
use tempfile::TempDir;
use tokio_stream::StreamExt;

use crate::daemon::{program, scratch};
use crate::measure::{Target, quantile, report, run};
use crate::peers::{HERE, isolate};

const NODES: usize = 200;
const PODS: usize = 2000;
const ROUNDS: usize = 3;
const MAX_TIME: Duration = Duration::from_secs(300);

/// A fresh API server, and the scheduler that has been started against it.
struct ControlPlane {
    dir: TempDir,
    scheduler: Option<Child>,
}

#[derive(Clone, Copy)]
enum Contestant {
    Ttcc,
    KubeScheduler,
}

struct Timing {
    /// From the first binding to the last.
    pods_a_second: f64,
    seconds_from_start: f64,
}

impl ControlPlane {
    fn up() -> Self {
        let plane = Self { dir: scratch(), scheduler: None };
        run(&mut plane.launcher("up"));
        plane
    }

    fn launcher(&self, verb: &str) -> Command {
        let mut command = Command::new(format!("{HERE}/../../tests/kubernetes/kube-local"));
        command.arg(verb).arg(self.dir.path());
        command
    }

    async fn client(&self) -> Client {
        let file = Kubeconfig::read_from(self.dir.path().join("kubeconfig")).unwrap();
        Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap().try_into().unwrap()
    }

    fn start(&mut self, contestant: Contestant) {
        let (program, options) = match contestant {
            Contestant::Ttcc => (program("ttccd"), "--kubernetes --socket=ttccd.sock"),
            Contestant::KubeScheduler => (
                "kube-scheduler".into(),
                "--secure-port=0 --leader-elect=false --kube-api-qps=5000 --kube-api-burst=10000",
            ),
        };
        let mut command = Command::new(program);
        command.args(options.split(' ')).arg("--kubeconfig=kubeconfig").current_dir(&self.dir);
        self.scheduler = Some(command.stderr(Stdio::null()).spawn().unwrap());
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        if let Some(mut scheduler) = self.scheduler.take() {
            _ = scheduler.kill();
            _ = scheduler.wait();
        }
        run(&mut self.launcher("down"));
    }
}

async fn fill(client: &Client, contestant: Contestant) {
    let nodes = Api::<Node>::all(client.clone());
    let capacity = json!({ "cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": (PODS / NODES).to_string() });
    for number in 0..NODES {
        let name = format!("n{number}");
        let node = json!({ "metadata": { "name": name }, "status": { "capacity": capacity } });
        nodes.create(&PostParams::default(), &from_value(node).unwrap()).await.unwrap();
        // Admission taints every new node, and no controller here would lift that.
        let untainted = Patch::Merge(json!({ "spec": { "taints": null } }));
        nodes.patch(&name, &PatchParams::default(), &untainted).await.unwrap();
    }
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let scheduler = match contestant {
        Contestant::Ttcc => "ttcc",
        Contestant::KubeScheduler => "default-scheduler",
    };
    let resources = json!({ "limits": { "cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1" } });
    let spec = json!({ "schedulerName": scheduler, "containers": [{ "name": "c", "image": "none", "resources": resources }] });
    for number in 0..PODS {
        let pod = json!({ "metadata": { "name": format!("p{number}") }, "spec": spec });
        pods.create(&PostParams::default(), &from_value(pod).unwrap()).await.unwrap();
    }
}

async fn time(contestant: Contestant) -> Timing {
    let mut plane = ControlPlane::up();
    let client = plane.client().await;
    fill(&client, contestant).await;
    let only_bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut pods = std::pin::pin!(watcher(Api::<Pod>::all(client), only_bound));
    while !matches!(pods.next().await, Some(Ok(Event::InitDone))) {}

    let began = Instant::now();
    plane.start(contestant);
    let mut first_binding = None;
    let mut bound = BTreeSet::new();
    while bound.len() < PODS {
        let next = tokio::time::timeout(MAX_TIME, pods.next()).await.expect("the pods are bound");
        if let Some(Ok(Event::Apply(pod) | Event::InitApply(pod))) = next {
            first_binding.get_or_insert_with(Instant::now);
            bound.insert(pod.name_any());
        }
    }
    Timing {
        pods_a_second: PODS as f64 / first_binding.unwrap().elapsed().as_secs_f64(),
        seconds_from_start: began.elapsed().as_secs_f64(),
    }
}

/// The runtime has no other threads, since only this one is in the private network.
fn take_turns() -> Vec<[Timing; 2]> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let round =
        |_| [Contestant::Ttcc, Contestant::KubeScheduler].map(|it| runtime.block_on(time(it)));
    (0..ROUNDS).map(round).collect()
}

pub fn compare() {
    let is_installed = Command::new("kube-scheduler").arg("--version").output().is_ok();
    if !is_installed || !isolate() {
        return println!("Left out: this needs root, and Kubernetes' programs on the PATH.");
    }
    let rounds = take_turns();
    let medians = |figure: fn(&Timing) -> f64| {
        [0, 1].map(|place| {
            quantile(&Vec::from_iter(rounds.iter().map(|round| figure(&round[place]))), 0.5)
        })
    };
    let [our_rate, their_rate] = medians(|timing| timing.pods_a_second);
    let [our_time, their_time] = medians(|timing| timing.seconds_from_start);
    report("Pods bound a second by ttcc", our_rate, Target::None);
    report("  By kube-scheduler", their_rate, Target::None);
    report("  The ratio", our_rate / their_rate, Target::AtLeast(1.0));
    report("From the start of ttcc to its last binding (s)", our_time, Target::None);
    report("  The same for kube-scheduler", their_time, Target::None);
}
