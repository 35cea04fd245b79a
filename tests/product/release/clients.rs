//! The release's `ttctl`, Slurm commands and `ttagent`, with the current `ttccd`.

use super::released_programs;
use crate::harness::{Lab, Programs, TTCCD, has_all, run};
use crate::slurm::with_commands;

const TWO_NODES: &str = r#"
[scheduler]
kill_wait = "1s"
trusted_nodes = ["n[1-2]"]
[account.lab]
[[node]]
name = "n[1-2]"
cores = 4
memory = "8G"
gpus = { t4 = 1 }
"#;

fn lab_with_only_ttccd_upgraded() -> Lab {
    Lab::using(Programs { ttccd: TTCCD.into(), ..released_programs() })
}

/// Runs shell commands against one of the lab's sockets.
struct Shell<'a> {
    lab: &'a Lab,
    socket: &'a str,
}

impl Shell<'_> {
    /// What the script prints, trimmed. It must succeed.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut command = with_commands(self.lab, "bash");
        command.env("TTCC_SERVER", self.lab.path(self.socket));
        let ran = run(command.args(["-e", "-o", "pipefail", "-c", script]));
        assert_eq!(ran.code, Some(0), "the release's `{script}` fails: {ran:?}");
        ran.out.trim().to_owned()
    }
}

fn use_ttctl(shell: &Shell) {
    let lab = shell.lab;
    let id = shell.run("ttctl submit --hold --gpus t4:1 --time 5m -- printenv TTCC_GPUS");
    has_all(&shell.run("ttctl queue"), &["PENDING", "held"]);
    has_all(&shell.run(&format!("ttctl why {id} --json")), &["\"cause\": \"held\""]);
    shell.run(&format!("ttctl update {id} --time 10m"));
    assert_eq!(lab.job(&id)["time_limit"], 600);
    shell.run(&format!("ttctl release {id}"));
    lab.reach(&id, "COMPLETED");
    shell.run(&format!("ttctl wait {id}"));
    assert_eq!(shell.run(&format!("ttctl logs {id}")), "t4:1");
    has_all(&shell.run("ttctl history"), &["COMPLETED"]);
    has_all(&shell.run("ttctl usage"), &["GPU-HOURS"]);

    let failing = shell.run("ttctl submit -- sh -c 'exit 7'");
    assert_eq!(lab.reach(&failing, "FAILED")["exit_code"], 7);
    let array = shell.run("ttctl submit --array 1-3%1 -- true");
    let dependent = shell.run(&format!("ttctl submit --dependency afterok:{array} -- true"));
    lab.reach(&dependent, "COMPLETED");

    assert_eq!(shell.run("echo piped | ttctl run -- cat"), "piped");
    let running = lab.gated("", "never");
    lab.says(&running, "start 0");
    assert_eq!(shell.run(&format!("ttctl run --job {running} -- printenv TTCC_JOB_ID")), running);
    shell.run(&format!("ttctl requeue {running}"));
    lab.says(&running, "start 1");
    shell.run(&format!("ttctl cancel {running}"));
    lab.reach(&running, "CANCELLED");
}

fn use_slurm_commands(shell: &Shell) {
    let lab = shell.lab;
    let steps = "--nodes 2 --output steps --wrap 'srun printenv SLURM_PROCID'";
    let id = shell.run(&format!("sbatch --parsable --hold --job-name two {steps}"));
    assert_eq!(
        shell.run(&format!("squeue --noheader --jobs {id} --format '%j %T'")),
        "two PENDING"
    );
    has_all(&shell.run(&format!("scontrol show job {id}")), &["JobName=two"]);
    shell.run(&format!("scontrol release {id}"));
    lab.reach(&id, "COMPLETED");
    assert_eq!(shell.run("sort steps"), "0\n1");
    let accounting = shell.run(&format!("sacct -XnP --jobs {id} --format State,ExitCode"));
    assert_eq!(accounting, "COMPLETED|0:0");

    assert_eq!(shell.run("srun echo alone"), "alone");
    assert_eq!(shell.run("salloc srun echo inside"), "inside");
    assert_eq!(shell.run("sinfo --noheader --Node --format %N"), "n1\nn2");
    has_all(&shell.run("scontrol show config"), &["ClusterName"]);
    has_all(&shell.run("sacctmgr list user"), &["Account"]);
    has_all(&shell.run("sshare"), &["Account"]);

    let signalled = lab.gated_after("trap 'echo signalled' USR1", "", "never");
    lab.says(&signalled, "start");
    shell.run(&format!("scancel --batch --signal USR1 {signalled}"));
    lab.says(&signalled, "signalled");
    shell.run(&format!("scancel {signalled}"));
    lab.reach(&signalled, "CANCELLED");
}

fn administer(lab: &Lab) {
    lab.tell("drain n2 --reason repairs");
    has_all(&lab.node_reaches("n2", "DRAINED")["reason"].to_string(), &["repairs"]);
    lab.tell("resume n2");
    lab.node_reaches("n2", "UP");

    lab.tell("reserve demo --account lab --nodes n1 --start 1d --duration 1h");
    has_all(&lab.tell("reservations"), &["demo", "lab", "n1"]);
    lab.tell("unreserve demo");
    assert_eq!(lab.tell("reservations --json"), "[]\n");

    lab.tell("backup saved");
    assert!(lab.path("saved").metadata().unwrap().len() > 0);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn the_released_clients_and_agent_work_over_the_unix_socket() {
    let mut lab = lab_with_only_ttccd_upgraded();
    lab.write("cluster.toml", TWO_NODES);
    lab.launch(&["--config", "cluster.toml", "--no-agent"]);
    let _agents = ["n1", "n2"].map(|name| lab.spawn(&mut lab.ttagent(name)));
    lab.node_reaches("n1", "UP");
    lab.node_reaches("n2", "UP");
    lab.tell("slurm install bin");

    let shell = Shell { lab: &lab, socket: "ttccd.sock" };
    use_ttctl(&shell);
    use_slurm_commands(&shell);
    administer(&lab);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn the_released_agent_joins_over_tls_and_serves_the_released_clients() {
    let mut lab = lab_with_only_ttccd_upgraded();
    lab.listen(TWO_NODES, &[]);
    let _agents = ["n1", "n2"].map(|name| lab.join(name, &[]));
    lab.node_reaches("n1", "UP");
    lab.node_reaches("n2", "UP");
    lab.tell("slurm install bin");

    // An agent passes what it receives on its own socket to the controller, over TLS.
    let shell = Shell { lab: &lab, socket: "n1/ttagent.sock" };
    use_ttctl(&shell);
    use_slurm_commands(&shell);
}
