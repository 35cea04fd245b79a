//! Steps on two nodes whose agents have joined over TLS: through restarts, and with MPI.

use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{Daemon, Lab, has_all, is_alive, leave_the_network, repo, run, until};
use crate::slurm::with_commands;

const NODES: [&str; 2] = ["n1", "n2"];
const CLUSTER: &str = r#"
[scheduler]
trusted_nodes = ["n[1-2]"]
[[node]]
name = "n[1-2]"
cores = 2
memory = "4G"
"#;

fn cluster() -> Lab {
    let lab = Lab::listening(CLUSTER);
    lab.tell("slurm install bin");
    lab
}

fn slurm(lab: &Lab, line: &str) -> String {
    run(with_commands(lab, "sh").args(["-c", line])).ok()
}

/// Submits `script` to both nodes, with its output in the file `out`.
fn submit(lab: &Lab, tasks: u32, script: &str) -> String {
    lab.write("job.sh", format!("#!/bin/sh\n{script}\n"));
    slurm(lab, &format!("sbatch --parsable -N2 -n{tasks} -o out job.sh")).trim().into()
}

/// Counts until the file `stop` exists, and then leaves its last number in a file. Rank 1 fails.
const COUNTER: &str = r#"
n=0
until [ -e stop ]; do n=$((n + 1)); echo $n; sleep 0.01; done
echo $n >last$SLURM_PROCID
exit $((SLURM_PROCID * 7))
"#;

#[test]
fn a_step_on_two_nodes_loses_no_line_and_keeps_its_status_through_ten_kills() {
    let mut lab = cluster();
    let mut agents = NODES.map(|name| Some(lab.join(name, &[])));
    lab.program("count", COUNTER);
    let id = submit(&lab, 2, "srun --label ./count");
    let lines_of = |lab: &Lab, rank: usize| {
        let label = format!("{rank}: ");
        let out = lab.read("out");
        out.lines()
            .filter_map(|line| line.strip_prefix(&label).map(String::from))
            .collect::<Vec<_>>()
    };

    for kill in 0..10 {
        let seen = lines_of(&lab, 1).len();
        until("the remote task is heard again", || lines_of(&lab, 1).len() > seen + 5);
        if let Some(agent) = agents.get_mut(kill % 3) {
            agent.take().unwrap().stop(SIGKILL);
            *agent = Some(lab.spawn(&mut lab.ttagent(NODES[kill % 3])));
        } else {
            lab.stop(SIGKILL);
            lab.start();
        }
    }
    lab.write("stop", "");
    lab.reach(&id, "FAILED");

    for rank in 0..2 {
        let last: u32 = lab.read(&format!("last{rank}")).trim().parse().unwrap();
        let expected: Vec<_> = (1..=last).map(|number| number.to_string()).collect();
        assert_eq!(lines_of(&lab, rank), expected);
    }
    let records = slurm(&lab, "sacct -nP -j 1 -o JobID,State,ExitCode");
    assert_eq!(records, "1|FAILED|7:0\n1.batch|FAILED|7:0\n1.0|FAILED|7:0\n");
}

#[test]
fn an_srun_outside_a_job_keeps_its_allocation_and_its_output_through_a_restart() {
    let mut lab = cluster();
    let _agents = NODES.map(|name| lab.join(name, &[]));
    lab.program("count", COUNTER);
    let srun =
        lab.spawn(with_commands(&lab, "sh").args(["-c", "exec srun -N2 --label ./count >out"]));
    until("the second task is heard", || lab.read("out").contains("1: 5\n"));

    lab.stop(SIGKILL);
    lab.start();
    lab.write("stop", "");

    assert_eq!(srun.wait(), Some(7));
    let lines = lab.read("out").lines().filter(|line| line.starts_with("1: ")).count();
    assert_eq!(lines.to_string(), lab.read("last1").trim());
    assert_eq!(lab.reach("1", "FAILED")["exit_code"], 7);
}

/// A server that is left behind ignores TERM, so its job would hold its leases for `kill_wait` more.
#[test]
fn a_step_leaves_no_server_behind_on_any_node() {
    let lab = Lab::simulate("[[node]]\nname = 'n[1-8]'\ncores = 1\n");
    lab.tell("slurm install bin");
    lab.program(
        "steps",
        "for step in 1 2 3 4 5; do srun sh -c 'echo $PPID' >>servers; done; touch ran; sleep 600",
    );
    slurm(&lab, "sbatch -N8 -n8 steps");
    until("the steps have run", || lab.path("ran").exists());

    // On the first node, the batch script's `srun` is the server.
    let servers = lab.read("servers");
    assert_eq!(servers.lines().count(), 40);
    until("every server has gone", || !servers.lines().any(|pid| is_alive(pid.parse().unwrap())));
    lab.tell("cancel 1");
}

/// MPI libraries tell nodes apart by their host names.
fn join_with_own_host_name(lab: &Lab, name: &str) -> Daemon {
    let agent = lab.ttagent(name);
    let mut command = lab.command("unshare");
    command.args(["--uts", "sh", "-c", r#"hostname "$0" && exec "$@""#, name]);
    command.arg(agent.get_program()).args(agent.get_args());
    lab.spawn(command.args(["--token", &lab.token("1h")]))
}

/// A cluster in which `./allreduce` has been built with `compiler`.
fn mpi_cluster(compiler: &str) -> (Lab, [Daemon; 2]) {
    leave_the_network();
    let lab = cluster();
    let agents = NODES.map(|name| join_with_own_host_name(&lab, name));
    run(lab.command(compiler).args([&repo("tests/slurm/allreduce.c"), "-o", "allreduce"])).ok();
    (lab, agents)
}

/// Open MPI leaves loopback out unless it is named.
const OVER_LOOPBACK: &str = "export OMPI_MCA_btl_tcp_if_include=lo";

fn sums_under(launcher: &str, lab: &Lab) {
    let id = submit(lab, 4, &format!("{OVER_LOOPBACK}\n{launcher} ./allreduce"));
    lab.reach(&id, "COMPLETED");
    let lines = [0, 1, 2, 3].map(|rank| format!("rank {rank} of 4 on n{}: 10\n", rank / 2 + 1));
    has_all(&lab.read("out"), &lines.each_ref().map(String::as_str));
}

fn sums_and_aborts(compiler: &str, own_launcher: &str) {
    let (lab, _agents) = mpi_cluster(compiler);
    sums_under("srun", &lab);
    sums_under(own_launcher, &lab);

    let id = submit(&lab, 4, &format!("{OVER_LOOPBACK}\nsrun ./allreduce abort"));
    lab.reach(&id, "FAILED");
    assert!(!lab.read("out").contains(" of 4 on "));
}

#[test]
#[ignore = "needs root and MPICH"]
fn as_root_mpich_sums_over_two_nodes_and_an_abort_ends_the_step() {
    sums_and_aborts("mpicc.mpich", "mpirun.mpich -iface lo");
}

#[test]
#[ignore = "needs root and Open MPI"]
fn as_root_open_mpi_sums_over_two_nodes_and_an_abort_ends_the_step() {
    sums_and_aborts(
        "mpicc.openmpi",
        "mpirun.openmpi --allow-run-as-root --bind-to none --mca oob_tcp_if_include lo",
    );
}

#[test]
#[ignore = "needs root and Open MPI"]
fn as_root_open_mpi_without_libpmix_stops_and_the_user_is_told() {
    let (lab, _agents) = mpi_cluster("mpicc.openmpi");
    let id = submit(&lab, 2, "TTCC_PMIX=/nonexistent srun ./allreduce");
    lab.reach(&id, "FAILED");
    has_all(&lab.read("out"), &["libpmix"]);
    assert!(!lab.read("out").contains("rank 0 of 1"));
}
