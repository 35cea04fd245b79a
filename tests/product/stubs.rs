//! Libraries that stand in for a GPU's driver, and for a host that misbehaves.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{Daemon, Lab, repo, run, until};

/// Where `tests/fixtures/nvml_stub.rs` is to be found as NVML.
static NVML_DIR: LazyLock<String> = LazyLock::new(|| build("nvml_stub", "libnvidia-ml.so.1"));
static SHIM_DIR: LazyLock<String> = LazyLock::new(|| build("host_shim", "shim.so"));

/// Returns the library's directory. The guest cannot build, and finds it built.
fn build(fixture: &str, library: &str) -> String {
    let dir = format!("{}/{fixture}", env!("CARGO_TARGET_TMPDIR"));
    let draft = std::fs::create_dir_all(&dir).and_then(|()| tempfile::tempdir_in(&dir));
    if let Ok(draft) = draft {
        let source = repo(&format!("tests/fixtures/{fixture}.rs"));
        let built = draft.path().join("stub");
        let mut rustc = Command::new("rustc");
        run(rustc.args(["--edition=2024", "--crate-type=cdylib", &source, "-o"]).arg(&built)).ok();
        std::fs::rename(built, Path::new(&dir).join(library)).unwrap();
    }
    dir
}

/// The variables that give a program the stub of NVML, steered by files in the lab.
pub fn with_nvml(lab: &Lab) -> [(String, String); 2] {
    [
        ("LD_LIBRARY_PATH".into(), NVML_DIR.clone()),
        ("NVML_STUB".into(), lab.path("").display().to_string()),
    ]
}

/// The same for `tests/fixtures/host_shim.rs`, steered by files in the lab's directory `dir`.
pub fn with_shim(lab: &Lab, dir: &str) -> [(String, String); 2] {
    std::fs::create_dir_all(lab.path(dir)).unwrap();
    [
        ("LD_PRELOAD".into(), format!("{}/shim.so", *SHIM_DIR)),
        ("HOST_SHIM".into(), lab.path(dir).display().to_string()),
    ]
}

pub fn node_with_gpus(lab: &Lab, leases: &str) -> Daemon {
    let agent = lab.spawn(lab.ttagent("n1").envs(with_nvml(lab)).args(["--leases", leases]));
    until("the node is up", || lab.nodes()[0]["state"] == "UP");
    agent
}

/// A controller with no agent, whose agents will survey their cards every second. `more` follows in its
/// cluster file.
pub fn gpu_lab(more: &str) -> Lab {
    Lab::with(
        &format!("[scheduler]\nnode_timeout = '10s'\nkill_wait = '1s'\n{more}"),
        &["--no-agent"],
    )
}
