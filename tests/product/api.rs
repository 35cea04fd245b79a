//! The examples of the gRPC API, and what packages are made from.

use crate::harness::{Lab, ONE_GPU, TTCCD, has_all, repo, run};

#[test]
#[ignore = "needs the examples to be built, which only a whole `cargo test` does"]
fn the_rust_example_runs_a_job() {
    let (lab, example) =
        (Lab::simulate(ONE_GPU), TTCCD.replace("debug/ttccd", "debug/examples/client"));
    assert_eq!(run(lab.command(&example).args(["--", "echo", "hello"])).ok(), "job 1 COMPLETED\n");
    assert_eq!(lab.output("1"), "hello\n");
}

#[test]
#[ignore = "needs the Python packages of tests/clients/requirements.txt"]
fn the_python_example_checks_health_and_runs_a_job_by_reflection() {
    let lab = Lab::simulate(ONE_GPU);
    assert_eq!(
        run(lab.python("examples/client.py").args(["ttccd.sock", "echo", "hello"])).ok(),
        "job 1 COMPLETED\n"
    );
    assert_eq!(lab.output("1"), "hello\n");
}

#[test]
#[ignore = "needs dpkg-dev"]
fn the_debian_package_has_programs_units_man_pages_and_completions() {
    let lab = Lab::empty();
    let deb =
        run(lab.command(&repo("packaging/deb")).args([TTCCD.trim_end_matches("ttccd"), "."])).ok();
    run(lab.command("dpkg-deb").args(["--raw-extract", deb.trim(), "root"])).ok();
    has_all(&lab.read("root/DEBIAN/control"), &["Package: ttcc", "libc6"]);
    has_all(&lab.read("root/usr/share/bash-completion/completions/ttctl"), &["--dry-run"]);
    has_all(
        &run(lab.command("zcat").arg("root/usr/share/man/man1/ttctl-submit.1.gz")).ok(),
        &["gpus"],
    );
    has_all(&lab.read("root/lib/systemd/system/ttagent.service"), &["KillMode=process"]);
    let installed = lab.path("root/usr/bin/ttccd");
    run(lab.command(installed.to_str().unwrap()).args([
        "--check-config",
        "--config",
        "root/etc/ttcc/cluster.toml",
    ]))
    .ok();
}
