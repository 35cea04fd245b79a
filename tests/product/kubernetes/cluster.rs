//! A real API server on loopback. It has no kubelet, so the test plays that part.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Lab, Ran, leave_the_network, repo, run, until};

pub const A100: &str = "NVIDIA-A100-SXM4-40GB";
pub const T4: &str = "Tesla-T4";

pub struct Cluster {
    pub lab: Lab,
}

/// One of ours that asks for so many GPUs. `name` reads as `namespace/pod`.
pub fn pod(name: &str, gpus: u32) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    let resources = json!({ "limits": { "nvidia.com/gpu": gpus.to_string() } });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "namespace": namespace, "name": name },
        "spec": {
            "schedulerName": "ttcc",
            "containers": [{ "name": "main", "image": "none", "resources": resources }],
        },
    })
}

/// The object with `value` at a path such as `spec nodeSelector zone`.
pub fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    let place = path.split(' ').fold(&mut object, |place, key| match key.parse::<usize>() {
        Ok(index) => &mut place[index],
        Err(_) => &mut place[key],
    });
    *place = value.into();
    object
}

pub fn wishing(pod: Value, option: &str, value: &str) -> Value {
    with(pod, &format!("metadata annotations ttcc/{option}"), value)
}

/// One that ranks above the default.
pub fn priority_class(name: &str, preemption_policy: &str) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": { "name": name },
        "value": 10,
        "preemptionPolicy": preemption_policy,
    })
}

/// Pods such as `a/big-0`, with one GPU each, that are a gang by Kueue's label.
pub fn gang(name: &str, size: u32) -> Vec<Value> {
    let member = |number| {
        let pod = pod(&format!("{name}-{number}"), 1);
        let pod = with(
            pod,
            "metadata labels kueue.x-k8s.io/pod-group-name",
            name.split_once('/').unwrap().1,
        );
        with(pod, "metadata annotations kueue.x-k8s.io/pod-group-total-count", size.to_string())
    };
    (0..size).map(member).collect()
}

impl Cluster {
    /// Each node has a name, a count of GPUs and their product. There are namespaces `a` and `b`.
    pub fn with_nodes(nodes: &[(&str, u32, &str)]) -> Self {
        leave_the_network();
        let cluster = Self { lab: Lab::empty() };
        cluster.start_api_server();
        for (name, gpus, product) in nodes {
            run(cluster.launcher("node").args([name, &*gpus.to_string(), product])).ok();
        }
        cluster.kubectl(&format!("apply -f {}", repo("packaging/kubernetes.yaml")));
        cluster.create(["a", "b"].map(
            |name| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
        ));

        let mut config: Value =
            serde_json::from_str(&cluster.kubectl("config view --raw -o json")).unwrap();
        config["users"][0]["user"] =
            json!({ "token": cluster.kubectl("create token ttcc -n ttcc").trim() });
        cluster.lab.write("ttcc.kubeconfig", config.to_string());
        cluster
    }

    /// It has only the rights that the manifest gives it.
    pub fn start_ttccd(&mut self, config: &str) {
        self.lab.write("cluster.toml", config);
        let options =
            "--kubernetes --kubeconfig ttcc.kubeconfig --config cluster.toml --http 127.0.0.1:0";
        self.lab.launch(&options.split(' ').collect::<Vec<_>>());
    }

    fn command(&self, program: &str) -> Command {
        let programs = std::env::var("TTCC_KUBERNETES").expect("TTCC_KUBERNETES: see .ci/run");
        let mut command = self.lab.command(program);
        command.env("PATH", format!("{programs}/bin:{}", std::env::var("PATH").unwrap()));
        command.env("KUBECONFIG", "k/kubeconfig").env("KUBECACHEDIR", "k/cache");
        command
    }

    fn launcher(&self, verb: &str) -> Command {
        let mut command = self.command(&repo("tests/kubernetes/kube-local"));
        command.args([verb, "k"]).env("KUBE_LOCAL_CONTROLLERS", "1");
        command
    }

    pub fn start_api_server(&self) {
        run(&mut self.launcher("up")).ok();
    }

    pub fn stop_api_server(&self) -> Ran {
        run(&mut self.launcher("down"))
    }

    /// `words` are split at spaces.
    pub fn try_kubectl(&self, words: &str) -> Ran {
        run(self.command("kubectl").args(words.split(' ')))
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words).ok()
    }

    #[track_caller]
    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) });
        self.lab.write("objects.json", list.to_string());
        self.kubectl("create --validate=false -f objects.json");
    }

    /// By `namespace/name`. Only a test ends a pod, so a node that was ever overdrawn still is, and this checks that none is.
    #[track_caller]
    pub fn pods(&self) -> BTreeMap<String, Value> {
        let list: Value = serde_json::from_str(&self.kubectl("get pods,nodes -A -o json")).unwrap();
        let gpus = |amounts: &Value| {
            amounts["nvidia.com/gpu"].as_str().map_or(0, |text| text.parse::<i32>().unwrap())
        };
        let mut free = BTreeMap::<_, i32>::new();
        let mut pods = BTreeMap::new();
        for object in list["items"].as_array().unwrap() {
            let name = object["metadata"]["name"].as_str().unwrap();
            let Some(namespace) = object["metadata"]["namespace"].as_str() else {
                *free.entry(name).or_default() += gpus(&object["status"]["allocatable"]);
                continue;
            };
            if let Some(node) = object["spec"]["nodeName"].as_str()
                && object["status"]["phase"] != "Succeeded"
            {
                *free.entry(node).or_default() -=
                    gpus(&object["spec"]["containers"][0]["resources"]["requests"]);
            }
            pods.insert(format!("{namespace}/{name}"), object.clone());
        }
        assert!(free.values().all(|&left| left >= 0), "a node is overdrawn: {free:?}");
        pods
    }

    /// The pods that have a node and have not ended, among those whose names start so.
    #[track_caller]
    pub fn placed(&self, start: &str) -> BTreeMap<String, String> {
        let placed = |(name, pod): (String, Value)| {
            let counts = name.starts_with(start) && pod["status"]["phase"] != "Succeeded";
            Some((name, pod["spec"]["nodeName"].as_str().filter(|_| counts)?.into()))
        };
        self.pods().into_iter().filter_map(placed).collect()
    }

    /// Waits for the pod to be bound.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> String {
        until(&format!("{pod} is bound"), || self.placed(pod).contains_key(pod));
        self.placed(pod).remove(pod).unwrap()
    }

    /// Waits for the pod's `PodScheduled` condition to have the words.
    #[track_caller]
    pub fn is_told(&self, pod: &str, words: &str) {
        until(&format!("{pod} is told {words:?}"), || {
            let found = self.pods().remove(pod).unwrap();
            assert_eq!(found["spec"]["nodeName"], Value::Null, "{pod} is bound");
            let condition = &found["status"]["conditions"][0];
            condition["status"] == "False" && condition["message"].as_str().unwrap().contains(words)
        });
    }

    #[track_caller]
    fn about_pod(&self, verb: &str, pod: &str, options: &str) {
        self.pods();
        let (namespace, name) = pod.split_once('/').unwrap();
        self.kubectl(&format!("{verb} pod {name} -n {namespace} {options}"));
    }

    #[track_caller]
    pub fn set_phase(&self, pod: &str, phase: &str) {
        let status = json!({ "status": { "phase": phase, "conditions": [{ "type": "Ready", "status": "True" }] } });
        self.about_pod("patch", pod, &format!("--subresource=status -p {status}"));
    }

    /// As the kubelet does once the pod's processes have gone.
    #[track_caller]
    pub fn remove(&self, pod: &str) {
        self.about_pod("delete", pod, "--grace-period=0 --force");
    }

    #[track_caller]
    pub fn is_leaving(&self, pod: &str) -> bool {
        self.pods()[pod]["metadata"]["deletionTimestamp"].is_string()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stop_api_server();
    }
}
