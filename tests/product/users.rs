//! Several Unix users on one cluster.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{User, geteuid};

use crate::harness::{Lab, ONE_GPU, Ran, run, until};

/// Opens the lab to everyone. The build directory may be closed to them.
pub fn open_up(lab: &Lab) {
    assert!(geteuid().is_root(), "run this test as root");
    set_permissions(lab.path("."), Permissions::from_mode(0o1777)).unwrap();
    for (program, name) in [(&lab.programs.ttctl, "ttctl"), (&lab.programs.ttagent, "ttagent")] {
        run(Command::new("cp").arg(program).arg(lab.path(name))).ok();
    }
}

pub fn as_user(lab: &Lab, name: &str, program: &str) -> Command {
    let user = User::from_name(name).unwrap().unwrap();
    let mut command = lab.command(lab.path(program).to_str().unwrap());
    command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    command
}

fn ctl(lab: &Lab, user: &str, socket: &str, arguments: &str) -> Ran {
    run(as_user(lab, user, "ttctl")
        .env("TTCC_SERVER", lab.path(socket))
        .env("USER", "daemon")
        .args(arguments.split(' ')))
}

#[test]
#[ignore = "needs root"]
fn as_root_one_user_cannot_change_read_or_impersonate_anothers_job() {
    let lab = Lab::listening(ONE_GPU);
    open_up(&lab);
    let _agent = lab.join("n1", &[]);
    lab.node_reaches("n1", "UP");
    lab.write("roots", "untouched");
    set_permissions(lab.path("roots"), Permissions::from_mode(0o600)).unwrap();

    for socket in ["ttccd.sock", "n1/ttagent.sock"] {
        let (first, second) = (
            |words: &str| ctl(&lab, "daemon", socket, words),
            |words: &str| ctl(&lab, "nobody", socket, words),
        );
        let id = first("submit --time 2 -- sleep 100").ok().trim().to_owned();
        assert_eq!(lab.reach(&id, "RUNNING")["user"], "daemon");
        for deed in [
            "cancel ID",
            "hold ID",
            "requeue ID",
            "update ID --time 1",
            "logs ID",
            "run --job ID -- env",
        ] {
            second(&deed.replace("ID", &id)).fails(1, &["belongs to daemon"]);
        }
        assert!(second(&format!("show {id} --json")).json()["directory"].is_null());
        for deed in ["drain n1", "remove n1", "token", "backup stolen"] {
            second(deed).fails(1, &["only an administrator"]);
        }
        second("submit --qos gold -- true").fails(1, &["may not use QoS gold"]);
        first(&format!("update {id} --time 3"))
            .fails(1, &["only an administrator can give it more time"]);
        assert_eq!(first(&format!("run --job {id} -- id -un")).ok(), "daemon\n");
        first(&format!("cancel {id}")).ok();

        // $USER names the first, and is not believed.
        let own = second("submit -- id -un").ok().trim().to_owned();
        lab.reach(&own, "COMPLETED");
        let output = lab.path(format!("ttcc-{own}.out"));
        assert_eq!((&*lab.output(&own), output.metadata().unwrap().uid()), ("nobody\n", 65_534));
        // Their own job's output is read with their rights, wherever it points.
        std::fs::remove_file(&output).and_then(|()| symlink("roots", &output)).unwrap();
        second(&format!("logs {own}")).fails(1, &["Permission denied"]);
        lab.reach(second("submit --output roots -- true").ok().trim(), "FAILED");
        assert_eq!(lab.read("roots"), "untouched");

        let held = first("submit --hold -- true").ok().trim().to_owned();
        lab.ctl(&["hold", &held]).ok();
        first(&format!("release {held}")).fails(1, &["held by an administrator"]);
    }
    run(as_user(&lab, "nobody", "ttagent").args([
        "--controller",
        "ttccd.sock",
        "--state-dir",
        "theirs",
    ]))
    .fails(1, &["only an administrator"]);
}

#[test]
#[ignore = "needs root"]
fn as_root_an_agent_that_is_not_root_runs_and_speaks_for_its_own_user_only() {
    let lab = Lab::listening("[[node]]\nname = 'n[1-2]'\ncores = 1\nmemory = '1G'");
    open_up(&lab);
    let mut theirs = as_user(&lab, "nobody", "ttagent");
    let _theirs =
        lab.spawn(theirs.args(lab.ttagent("n1").get_args()).args(["--token", &lab.token("1h")]));
    let _roots = lab.join("n2", &[]);
    until("both are up", || !lab.nodes().to_string().contains("DOWN"));

    ctl(&lab, "daemon", "ttccd.sock", "submit -- true").ok();
    assert_eq!(lab.reach("1", "COMPLETED")["nodes"][0], "n2");
    ctl(&lab, "nobody", "n1/ttagent.sock", "submit -- true").ok();
    assert_eq!(lab.reach("2", "COMPLETED")["nodes"][0], "n1");
    ctl(&lab, "root", "n1/ttagent.sock", "submit -- true").fails(1, &["speaks only for nobody"]);
}
