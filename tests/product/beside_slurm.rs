//! `ttccd --beside-slurm`, against a real Slurm with two a100s on `node1` and two t4s on `node2`.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::{Lab, Ran, has_all, leave_the_network, repo, run, until};
use crate::users::{as_user, open_up};

/// These accounts are on every Debian machine.
const HEAVY: &str = "daemon";
const LIGHT: &str = "bin";
const OPERATOR: &str = "sys";

struct Site {
    lab: Lab,
}

impl Site {
    fn up(priority_type: &str) -> Self {
        leave_the_network();
        let mut lab = Lab::empty();
        open_up(&lab);
        lab.write(
            "extra.conf",
            format!("PriorityType={priority_type}\nSchedulerType=sched/backfill\nMinJobAge=300\n"),
        );
        // Every call that could change a job goes through this, and is written down.
        let scontrol = lab.program(
            "scontrol",
            r#"[ $# = 0 ] || exec /usr/bin/scontrol "$@"; tee -a updates | /usr/bin/scontrol"#,
        );
        let squeue = r#"echo >>looks; exec /usr/bin/squeue "$@""#;
        lab.program("squeue", squeue);
        lab.controller_variables = vec![
            ("SLURM_CONF".into(), lab.path("s/slurm.conf").to_str().unwrap().into()),
            ("PATH".into(), format!("{}:/usr/bin", scontrol.strip_suffix("/scontrol").unwrap())),
        ];
        let site = Self { lab };
        let settings = [("SLURM_LOCAL_SPLIT", "1"), ("SLURM_LOCAL_DBD", "1")];
        run(site.launcher("up").args(["8", "extra.conf"]).envs(settings)).ok();
        site
    }

    fn launcher(&self, verb: &str) -> Command {
        let mut command = self.lab.command(&repo("tests/slurm/slurm-local"));
        command.args([verb, "s"]);
        command
    }

    fn try_as(&self, user: &str, script: &str) -> Ran {
        run(as_user(&self.lab, user, "/bin/sh")
            .args(["-ec", script])
            .env("SLURM_CONF", self.lab.path("s/slurm.conf")))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.try_as("root", script).ok().trim().into()
    }

    /// A job that runs until the file `gate` exists, and for two minutes at most.
    #[track_caller]
    fn submit(&self, user: &str, options: &str, gate: &str) -> String {
        let body = format!("for n in $(seq 1200); do [ -e {gate} ] && break; sleep 0.1; done");
        let command = format!("sbatch --parsable -o /dev/null -t 10 {options} --wrap '{body}'");
        self.try_as(user, &command).ok().trim().into()
    }

    fn field(&self, job: &str, field: &str) -> String {
        self.sh(&format!("squeue -h -t all -j {job} -O {field}"))
    }

    #[track_caller]
    fn reach(&self, job: &str, field: &str, value: &str) {
        until(&format!("job {job} has {field} {value}"), || self.field(job, field) == value);
    }

    fn start_ttccd(&mut self, more: &[&str]) {
        self.lab.launch(&[&["--beside-slurm", "--http", "127.0.0.1:0"], more].concat());
    }

    /// Waits until ttccd has read the queue so many more times.
    fn let_it_look(&self, times: usize) {
        let before = self.lab.read("looks").len();
        until("it looks again", || self.lab.read("looks").len() >= before + times);
    }

    fn first_in_queue(&self) -> String {
        self.sh("squeue -h -t PD -S -p,i -o %i | head -n 1")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        run(&mut self.launcher("down"));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_a_light_user_passes_a_backlog_of_a_thousand_that_then_costs_no_updates() {
    let mut site = Site::up("priority/multifactor");
    let running =
        ["first", "rest", "rest", "rest"].map(|gate| site.submit(HEAVY, "--gres=gpu:1", gate));
    running.iter().for_each(|job| site.reach(job, "State", "RUNNING"));
    let backlog =
        "for n in $(seq 1000); do sbatch -o /dev/null -t 10 --gres=gpu:1 --wrap 'sleep 100'; done";
    site.try_as(HEAVY, backlog).ok();
    let light = site.submit(LIGHT, "--gres=gpu:1", "light");
    assert_ne!(site.first_in_queue(), light);

    site.start_ttccd(&["--dry-run"]);
    until("it reports", || {
        site.lab
            .read("log")
            .contains(&format!("would run: scontrol update JobId={light} SiteFactor="))
    });
    assert_eq!(site.lab.stop(Signal::SIGTERM), Some(0));
    assert_eq!(site.lab.read("updates"), "");

    site.start_ttccd(&[]);
    until("the light user's job is first", || site.first_in_queue() == light);
    site.let_it_look(3);
    let updates = site.lab.read("updates");
    assert_eq!(updates.lines().count(), 1, "{updates}");
    site.let_it_look(8);
    assert_eq!(site.lab.read("updates"), updates);

    let lab = &site.lab;
    has_all(&lab.tell("queue"), &[&format!("slurm/{light}"), HEAVY, LIGHT]);
    has_all(&lab.tell("nodes"), &["node1", "a100", "node2", "t4"]);
    has_all(&lab.tell("share"), &[HEAVY, LIGHT]);
    has_all(&lab.tell(&format!("why slurm/{light}")), &["is waiting", "GPU"]);
    has_all(&lab.page("/"), &[&format!("slurm/{light}"), "node2"]);
    lab.ask("submit -- true").fails(1, &["belong to Slurm", "`sbatch`"]);
    lab.ask("hold 7").fails(1, &["`scontrol`"]);

    lab.open("first");
    site.reach(&light, "State", "RUNNING");
    assert_eq!(site.sh(&format!("squeue -h -t R -u {HEAVY} | wc -l")), "3");
    site.lab.reach(&format!("slurm/{light}"), "RUNNING");
    site.lab.reach(&format!("slurm/{}", running[0]), "COMPLETED");
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_jobs_are_steered_get_their_values_back_and_all_run_after_a_crash() {
    let mut site = Site::up("priority/multifactor");
    site.start_ttccd(&[]);
    // One job holds both nodes, so that they come free together and Slurm has the choice.
    let hold_both = |site: &Site, gate| {
        site.reach(&site.submit(HEAVY, "-N2 --gres=gpu:2", gate), "State", "RUNNING")
    };
    hold_both(&site, "first");
    let speeds = |text| format!("--gres=gpu:1 --comment 'ttcc speed={text}'");
    let for_a100 = site.submit(LIGHT, &speeds("a100=1,t4=0.3"), "steered");
    let for_t4 = site.submit(LIGHT, &speeds("t4=1"), "steered");
    let own_choice = site.submit(LIGHT, &(speeds("a100=1,t4=0.3") + " --prefer t4"), "steered");
    let constrained = site.submit(LIGHT, &(speeds("a100=0.3,t4=1") + " -C a100"), "steered");
    site.reach(&for_a100, "Prefer", "a100");
    site.reach(&for_t4, "Prefer", "t4");
    site.let_it_look(3);
    site.lab.open("first");
    for (job, node) in
        [(&for_a100, "node1"), (&for_t4, "node2"), (&own_choice, "node2"), (&constrained, "node1")]
    {
        site.reach(job, "State", "RUNNING");
        assert_eq!(site.field(job, "NodeList"), node, "job {job}");
    }
    assert!(!site.lab.read("updates").contains(&format!("JobId={own_choice} Prefer")));
    let slowed = site.lab.reach(&format!("slurm/{own_choice}"), "RUNNING");
    assert_eq!(slowed["attempt_limit"].as_f64().unwrap().round(), 600.0, "{slowed}");
    site.lab.open("steered");
    let brief = site.sh("sbatch --parsable -o /dev/null --wrap 'exit 0'");
    until("it is in history", || {
        site.lab.ask(&format!("show slurm/{brief}")).out.contains("COMPLETED")
    });

    hold_both(&site, "second");
    let backlog = site.submit(HEAVY, &(speeds("a100=1,t4=0.3") + " --array 1-6"), "second");
    let typo = site.submit(HEAVY, &speeds("h100=1"), "second");
    assert_eq!(site.lab.stop(Signal::SIGTERM), Some(0));
    let light = site.submit(LIGHT, &speeds("a100=0.3,t4=1"), "second");
    site.sh(&format!(
        "scontrol update JobId={backlog} SiteFactor=9; scontrol update JobId={light} SiteFactor=5"
    ));
    let values = |site: &Site| site.sh("squeue -h -t PD -S i -O JobID,PriorityLong,Prefer");
    let untouched = values(&site);
    let steers = |site: &mut Site| {
        site.lab.start();
        site.reach(&light, "Prefer", "t4");
        until("the light user's job is first", || site.first_in_queue() == light);
    };
    steers(&mut site);
    has_all(
        &site.lab.read("log"),
        &[&format!("the comment of Slurm's job {typo} is ignored"), "h100"],
    );
    has_all(
        &site.lab.tell(&format!("why slurm/{typo}")),
        &["comment is ignored", "ttcc's own: job"],
    );
    site.lab.stop(Signal::SIGKILL);
    steers(&mut site);
    assert_eq!(site.lab.stop(Signal::SIGTERM), Some(0));
    assert_eq!(values(&site), untouched);

    steers(&mut site);
    site.lab.stop(Signal::SIGKILL);
    site.lab.open("second");
    until("every job has run", || site.sh("squeue -h -t all -o %T | sort -u") == "COMPLETED");

    until("Slurm has recorded them", || site.sh("sacct -aXn -o State | sort -u") == "COMPLETED");
    site.lab.start();
    let shares = site.lab.ask("share --json").json();
    let usage = shares.as_array().unwrap().iter().find(|row| row["user"] == HEAVY).unwrap();
    assert!(usage["usage"].as_f64().unwrap() > 0.0, "{usage}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn as_root_it_says_at_the_start_that_it_lacks_the_rights_or_would_be_ignored() {
    let site = Site::up("priority/basic");
    run(site.lab.command("cp").args([&site.lab.programs.ttccd, "ttccd"])).ok();
    let start = "./ttccd --beside-slurm --state-dir own --socket own.sock";
    site.try_as(OPERATOR, start)
        .fails(1, &["priority/basic, which ignores", "sys may not change", "adminlevel=operator"]);
    site.sh(&format!("sacctmgr -i add account lab; sacctmgr -i add user {OPERATOR} account=lab adminlevel=operator"));
    let refusal = site.try_as(OPERATOR, start);
    assert!(!refusal.err.contains("may not change"), "{refusal:?}");
    refusal.fails(1, &["use priority/multifactor", "--dry-run"]);
}

#[test]
fn it_refuses_to_take_our_own_commands_for_slurms() {
    let lab = Lab::empty();
    lab.tell("slurm install slurm");
    run(lab.ttccd().arg("--beside-slurm").env("PATH", lab.path("slurm"))).fails(1, &["ttcc's own"]);
    run(lab.ttccd().arg("--beside-slurm").env("PATH", lab.path("none"))).fails(1, &["on the PATH"]);
}
