//! This tree against the released commit, which `.ci/build-release` names and builds.
//!
//! The release promises that what it offers keeps working, and that what it stored still opens.
//! Anything may be added. To run these tests alone:
//!
//!     TTCC_RELEASE=$(.ci/build-release) cargo test --test product -- --ignored release::

mod busy_cluster;
mod clients;
mod cluster_file;
mod flags;
mod json_keys;
mod library;
mod metrics;
mod released_api;
mod routes;
mod rpcs;
mod slurm_flags;
mod state;
mod upgrade;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::harness::{Lab, ONE_GPU, Programs};

const REMEDY: &str = "set TTCC_RELEASE=$(.ci/build-release)";

fn release_directory() -> PathBuf {
    let Some(directory) = std::env::var_os("TTCC_RELEASE") else {
        panic!("this test needs a build of the release: {REMEDY}");
    };
    let directory = std::path::absolute(directory).unwrap();
    assert!(directory.join("bin/ttccd").exists(), "{directory:?} has no bin/ttccd: {REMEDY}");
    directory
}

fn released_programs() -> Programs {
    let bin = release_directory().join("bin");
    let path = |name| bin.join(name).to_str().unwrap().to_owned();
    Programs { ttccd: path("ttccd"), ttagent: path("ttagent"), ttctl: path("ttctl") }
}

/// Where a file of the repository is, as it was released.
fn released_path(path: impl AsRef<Path>) -> PathBuf {
    release_directory().join("source").join(path)
}

fn released_source(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(released_path(path)).unwrap()
}

/// A cluster of one node, which serves HTTP and holds job 1.
fn small_cluster(programs: Programs) -> Lab {
    let mut lab = Lab::using(programs);
    lab.write("cluster.toml", ONE_GPU);
    lab.launch(&["--config", "cluster.toml", "--simulate", "--http", "127.0.0.1:0"]);
    lab.sh("--hold", "true");
    lab
}

/// Fails, and names them, if any items of `released` are not in `current`.
#[track_caller]
fn assert_none_gone(what: &str, released: &BTreeSet<String>, current: &BTreeSet<String>) {
    assert!(!released.is_empty(), "no {what} were found in the release, so none were checked");
    let gone: Vec<_> = released.difference(current).map(String::as_str).collect();
    assert!(gone.is_empty(), "{what} of the release are gone or changed:\n  {}", gone.join("\n  "));
}
