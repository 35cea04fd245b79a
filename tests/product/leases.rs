//! GPUs, against a stub of NVML, and what holds a job to its lease where there are no cgroups.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::json;

use crate::harness::{Daemon, Lab, repo, run, until};

/// Fills `$0` MiB, and keeps them until it is killed or a minute has passed.
pub const HOG: &str = "(head -c ${0}M /dev/zero; touch full; sleep 60) | tail -c ${0}M";

/// The directory of the stub. The guest cannot build it, and finds it built.
pub static NVML_STUB: LazyLock<String> = LazyLock::new(|| {
    let dir = format!("{}/nvml", env!("CARGO_TARGET_TMPDIR"));
    let draft = std::fs::create_dir_all(&dir).and_then(|()| tempfile::tempdir_in(&dir));
    if let Ok(draft) = draft {
        let (source, built) = (repo("tests/fixtures/nvml_stub.rs"), draft.path().join("stub"));
        run(Command::new("rustc")
            .args(["--edition=2024", "--crate-type=cdylib", &source, "-o"])
            .arg(&built))
        .ok();
        std::fs::rename(built, Path::new(&dir).join("libnvidia-ml.so.1")).unwrap();
    }
    dir
});

pub fn node_with_gpus(lab: &Lab, leases: &str) -> Daemon {
    let mut agent = lab.ttagent("n1");
    agent.env("LD_LIBRARY_PATH", &*NVML_STUB).env("NVML_STUB", lab.path(""));
    let agent = lab.spawn(agent.args(["--leases", leases]));
    until("the node is up", || lab.nodes()[0]["state"] == "UP");
    agent
}

#[test]
fn cards_are_found_through_nvml_and_numbered_in_the_order_of_the_bus() {
    let lab = Lab::with("[scheduler]\nnode_timeout = '10s'", &["--no-agent"]);
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["gpus"], json!({"a100": 1, "t4": 1}));
    for (options, visible) in [("--gpus a100:1", "0"), ("--gpus t4:1", "1"), ("", "")] {
        let id = lab.sh(options, "echo \"$CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES\"");
        lab.reach(&id, "COMPLETED");
        assert_eq!(lab.output(&id), format!("PCI_BUS_ID {visible}\n"));
    }
}

#[test]
fn a_card_on_which_a_stranger_computes_is_not_leased_but_a_desktops_is() {
    let lab = Lab::with("[scheduler]\nnode_timeout = '10s'", &["--no-agent"]);
    ["compute-0", "compute-1", "graphics-1"].into_iter().for_each(|file| lab.open(file));
    let _agent = node_with_gpus(&lab, "simulate");
    let node = &lab.nodes()[0];
    assert_eq!(
        (&node["foreign_gpus"], &node["free_gpus"]),
        (&json!([1]), &json!({"a100": 1, "t4": 0}))
    );
    let waiting = lab.sh("--gpus t4:1 --cpus 0.5", "true");
    let sampled = lab.gated("--gpus a100:1 --cpus 0.5", "go");
    lab.says(&sampled, "start");
    assert_eq!(lab.state(&waiting), "PENDING");

    // The sample that frees the one card is also credited to the job on the other.
    std::fs::remove_file(lab.path("compute-0")).unwrap();
    lab.reach(&waiting, "COMPLETED");
    lab.open("go");
    let job = lab.reach(&sampled, "COMPLETED");
    assert!(job["peak_gpu_memory"] == 3072 && job["gpu_time"].as_f64() > Some(0.0), "{job}");
}

#[test]
fn with_no_cgroup_of_its_own_an_agent_falls_back_to_affinity_and_polling() {
    // It shares this process's cgroup, which it must therefore leave alone.
    let mut lab = Lab::empty();
    run(lab.ttccd().args(["--leases", "enforce"])).fails(1, &["cannot enforce", "--leases auto"]);
    lab.launch(&[]);
    assert_eq!(lab.nodes()[0]["enforces"], json!(["affinity", "memory-polling"]));
    assert_eq!(lab.read("log").matches("leases are held only by").count(), 1);

    let pinned = lab.sh("--cpus 1", "nproc; i=0; while [ $((i += 1)) -lt 50000 ]; do :; done");
    let job = lab.reach(&pinned, "COMPLETED");
    assert!(lab.output(&pinned) == "1\n" && job["cpu_time"].as_f64() > Some(0.0), "{job}");
    let hog = lab.submit("--mem 32M", &["sh", "-c", HOG, "100"]);
    assert!(lab.reach(&hog, "OUT_OF_MEMORY")["peak_memory"].as_u64() > Some(32));
}
