//! `ttctl run`.

use std::fs::File;
use std::io::{Read, Write};

use nix::sys::signal::Signal::{SIGINT, SIGKILL};

use crate::harness::{Daemon, Lab, ONE_GPU, TTCTL, is_alive, run, until};

#[test]
fn run_carries_all_three_streams_and_the_exit_status() {
    let lab = Lab::simulate(ONE_GPU);
    let input = "line\n".repeat(200_000);
    lab.write("input", &input);
    let mut command = lab.command(TTCTL);
    command.args([
        "run",
        "--gpus",
        "1",
        "--",
        "sh",
        "-c",
        "cat; echo $TTCC_GPUS >/dev/stderr; exit 7",
    ]);
    let ran = run(command.stdin(File::open(lab.path("input")).unwrap()));
    assert!(ran.out == input);
    assert_eq!((ran.code, &*ran.err), (Some(7), "t4:1\n"));
    assert_eq!(lab.reach("1", "FAILED")["exit_code"], 7);
    lab.ctl(&["run", "--", "no-such-program"]).fails(127, &["cannot run 'no-such-program'"]);
    lab.ctl(&["run", "--time", "1s", "--", "sleep", "100"]).fails(143, &["TIMEOUT"]);
}

#[test]
fn on_a_terminal_the_job_gets_one_of_the_same_size_and_ctrl_c() {
    let lab = Lab::simulate(ONE_GPU);
    let size = nix::pty::Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
    let pty = nix::pty::openpty(&size, None).unwrap();
    let script = "trap 'echo caught; exit 3' INT; stty size; touch ready; n=0; until [ $((n += 1)) = 600 ]; do sleep 0.1; done";
    let mut command = lab.command(TTCTL);
    command
        .args(["run", "--", "sh", "-c", script])
        .stdin(pty.slave.try_clone().unwrap())
        .stderr(pty.slave.try_clone().unwrap())
        .stdout(pty.slave);
    let (client, mut terminal) = (Daemon::start(&mut command), File::from(pty.master));
    drop(command);
    until("it is ready", || lab.path("ready").exists());
    terminal.write_all(b"\x03").unwrap();
    assert_eq!(client.wait(), Some(3));
    let mut shown = Vec::new();
    _ = terminal.read_to_end(&mut shown);
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("31 97") && shown.contains("caught"), "{shown:?}");
}

#[test]
fn a_job_does_not_outlast_its_client_whether_it_waits_or_runs() {
    let lab = Lab::simulate(ONE_GPU);
    let start = |script| {
        // Input that is never read must not hide the client's end.
        let mut command = lab.command(TTCTL);
        command.stdin(File::open("/dev/zero").unwrap());
        lab.spawn(command.args(["run", "--gpus", "1", "--", "sh", "-c", script]))
    };
    let running = start("head -c 1M >/dev/null; echo $$ >pid; exec sleep 100");
    let (pid, waiting) = (lab.pid("pid"), start("true"));
    until("it says why it waits", || {
        lab.read("log").contains("ttctl: job 2: waiting for resources")
    });
    assert_eq!(waiting.stop(SIGINT), Some(130));
    assert_eq!(lab.state("2"), "CANCELLED");
    running.stop(SIGKILL);
    lab.reach("1", "FAILED");
    assert!(!is_alive(pid));
}

#[test]
fn ctrl_c_without_a_terminal_gives_the_command_its_term() {
    let lab = Lab::simulate(ONE_GPU);
    let script = "trap 'echo saved; exit' TERM; echo $$ >pid; sleep 100 & wait";
    let client = lab.spawn(lab.command(TTCTL).args(["run", "--", "sh", "-c", script]));
    lab.pid("pid");
    assert_eq!((client.stop(SIGINT), &*lab.read("stdout")), (Some(130), "saved\n"));
    lab.reach("1", "CANCELLED");
}

#[test]
fn a_preempted_session_ends_and_is_not_run_again() {
    let lab = Lab::with(ONE_GPU, &["--simulate", "--policy", "qos-preempt"]);
    let options = "run --gpus 1 --qos bronze -- sh -c".split(' ');
    let client = lab.spawn(lab.command(TTCTL).args(options).arg("echo $$ >pid; exec sleep 100"));
    lab.pid("pid");
    lab.sh("--gpus 1 --qos gold", "true");
    assert_eq!((client.wait(), &*lab.state("1")), (Some(143), "PREEMPTED"));
}

#[test]
fn a_command_enters_a_running_job_and_ends_with_it() {
    let lab = Lab::simulate(ONE_GPU);
    let id = lab.gated_after("echo secret >$TMPDIR/note", "--gpus 1", "go");
    lab.says(&id, "start");
    let inside =
        lab.ctl(&["run", "--job", &id, "--", "sh", "-c", "cat $TMPDIR/note; echo $TTCC_GPUS"]);
    assert_eq!(inside.ok(), "secret\nt4:1\n");

    let guest = lab.spawn(lab.command(TTCTL).args([
        "run",
        "--job",
        &id,
        "--",
        "sh",
        "-c",
        "echo $$ >pid; exec sleep 100",
    ]));
    lab.pid("pid");
    lab.open("go");
    assert_eq!(guest.wait(), Some(143));
    lab.reach(&id, "COMPLETED");
    lab.ctl(&["run", "--job", &id, "--", "true"]).fails(1, &["is not running"]);
}
