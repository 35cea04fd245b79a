//! What holds a job to its lease where there are no cgroups.

use serde_json::json;

use crate::harness::{Lab, run};

/// Fills `$0` MiB, and keeps them until it is killed or a minute has passed.
pub const HOG: &str = "(head -c ${0}M /dev/zero; touch full; sleep 60) | tail -c ${0}M";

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
