//! The manual's recipes, with the real programs: `ssh` into a job, and Apptainer.

use std::os::unix::fs::chown;
use std::process::Command;

use crate::harness::{Lab, Ran, has_all, run, until};
use crate::users::open_up;

const TWO_GPUS: &str = "[[node]]\nname = 'n1'\ncores = 4\nmemory = '4G'\ngpus = { t4 = 2 }";

/// Runs its arguments where the user database has two more people, who have shells and homes in the lab.
/// Terminals belong to the group `tty` there, as they do on a real host and may not in a container.
const WITH_PEOPLE: &str = r#"mount --bind passwd /etc/passwd &&
    mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts && exec "$@""#;
const PEOPLE: [(&str, u32); 2] = [("ttcc-a", 64_001), ("ttcc-b", 64_002)];

fn with_people(lab: &Lab) -> Command {
    let mut command = lab.command("unshare");
    command.args(["--mount", "sh", "-c", WITH_PEOPLE, "sh"]);
    command
}

/// Runs a line of shell as one of [`PEOPLE`].
fn shell(lab: &Lab, (name, uid): (&str, u32), line: &str) -> Ran {
    let mut command = with_people(lab);
    command.args([
        "setpriv",
        "--clear-groups",
        &format!("--reuid={uid}"),
        &format!("--regid={uid}"),
    ]);
    run(command.env("HOME", lab.path(name)).args(["sh", "-ec", line]))
}

#[test]
#[ignore = "needs root and OpenSSH"]
fn as_root_ssh_gets_into_its_users_job_and_is_refused_anothers() {
    let lab = Lab::empty();
    open_up(&lab);
    let mut passwd = std::fs::read_to_string("/etc/passwd").unwrap();
    for (name, uid) in PEOPLE {
        let home = lab.path(name);
        std::fs::create_dir(&home).and_then(|()| chown(&home, Some(uid), Some(uid))).unwrap();
        passwd += &format!("{name}:x:{uid}:{uid}::{}:/bin/sh\n", home.display());
    }
    lab.write("passwd", passwd);
    lab.write("cluster.toml", TWO_GPUS);
    let mut ttccd = with_people(&lab);
    ttccd.arg(&lab.programs.ttccd).args(lab.ttccd().get_args());
    let _controller = lab.spawn(ttccd.args(["--config", "cluster.toml", "--simulate"]));
    until("the controller is up", || lab.ask("nodes").out.contains("UP"));
    for person in PEOPLE {
        let job = "./ttctl submit --gpus 1 --time 2 --name work -- sleep 100";
        shell(&lab, person, &format!("{job}; ./ttctl ssh-config >~/config")).ok();
    }
    let [first, second] = PEOPLE;

    let show = "'echo $(id -un) $TTCC_JOB_ID $CUDA_VISIBLE_DEVICES'";
    assert_eq!(shell(&lab, first, &format!("ssh -F ~/config ttcc-1 {show}")).ok(), "ttcc-a 1 0\n");
    assert_eq!(
        shell(&lab, second, &format!("ssh -F ~/config ttcc-work {show}")).ok(),
        "ttcc-b 2 1\n"
    );
    shell(&lab, second, "ssh -F ~/config ttcc-1 true").fails(255, &["only your own jobs"]);
    shell(&lab, second, "ssh -F ~/config ttcc-other true").fails(255, &["no job named"]);
    shell(&lab, second, "ssh -F ~/config -l ttcc-a ttcc-2 true").fails(255, &["Permission denied"]);

    // An editor needs a terminal, and copies its server over.
    has_all(&shell(&lab, first, "ssh -F ~/config -tt ttcc-1 tty").ok(), &["/dev/pts/"]);
    shell(&lab, first, "head -c 5M /dev/urandom >~/a; scp -F ~/config ~/a ttcc-1:b; cmp ~/a ~/b")
        .ok();
    // The shell is one of the job's processes, and ends with it.
    let cancel = "ssh -F ~/config ttcc-1 \"$PWD/ttctl cancel 1; sleep 100\"";
    assert_ne!(shell(&lab, first, cancel).code, Some(0));
    lab.reach("1", "CANCELLED");
    lab.tell("cancel 2");
    lab.reach("2", "CANCELLED");
}

#[test]
#[ignore = "needs root and Apptainer"]
fn as_root_apptainer_runs_a_job_from_an_image_built_on_the_spot() {
    let apptainer = std::env::var("TTCC_APPTAINER").expect("TTCC_APPTAINER: see .ci/run");
    let lab = Lab::simulate(TWO_GPUS);
    let path = format!("{apptainer}/bin:{}", std::env::var("PATH").unwrap());
    let build = "mkdir -p root/bin; cp /bin/busybox root/bin; ln -s busybox root/bin/sh; echo image >root/name
                 apptainer --silent build image.sif root";
    run(lab.command("sh").env("PATH", &path).args(["-ec", build])).ok();

    let show = "read name </name; echo $name $TTCC_JOB_ID $CUDA_VISIBLE_DEVICES";
    let mut submit = lab.command(&lab.programs.ttctl);
    submit.env("PATH", &path).args(["submit", "--gpus", "2", "--"]);
    // Apptainer asks for every capability if it is root, and a container's root lacks some.
    submit.args(["unshare", "--map-root-user"]);
    submit.args(["apptainer", "--silent", "exec", "--userns", "--unsquash"]);
    run(submit.args(["image.sif", "sh", "-c", show])).ok();
    let ended = lab.ask("wait 1");
    assert_eq!(lab.output("1"), "image 1 0,1\n");
    ended.ok();
}
