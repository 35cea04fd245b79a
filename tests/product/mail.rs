//! Mail about jobs, through a mailer that keeps each letter in a file.

use nix::sys::signal::Signal::SIGTERM;

use crate::harness::{Lab, ONE_GPU, has_all, run, until};

const END_OF_LETTER: &str = "\n== end of letter\n";

pub struct Postbox(Lab);

impl Postbox {
    pub fn new() -> Self {
        let dir = Lab::empty();
        let file = dir.path("letters");
        let end = END_OF_LETTER.trim();
        dir.program(
            "sendmail",
            &format!("{{ echo \"$@\"; cat; echo; echo {end}; }} >>{}", file.display()),
        );
        Self(dir)
    }

    /// The start of a `[mail]` table.
    pub fn settings(&self) -> String {
        format!("[mail]\nprogram = '{}'", self.0.path("sendmail").display())
    }

    /// Waits for `count` letters, and fails if there are more. Each starts with the mailer's arguments.
    #[track_caller]
    pub fn letters(&self, count: usize) -> Vec<String> {
        until(&format!("there are {count} letters"), || {
            self.0.read("letters").matches(END_OF_LETTER).count() >= count
        });
        let letters: Vec<_> =
            self.0.read("letters").split_terminator(END_OF_LETTER).map(String::from).collect();
        assert_eq!(letters.len(), count, "{letters:#?}");
        letters
    }

    #[track_caller]
    fn subjects(&self, count: usize) -> Vec<String> {
        let subject = |letter: &String| {
            letter
                .lines()
                .find_map(|line| line.strip_prefix("Subject: [ttcc] "))
                .unwrap()
                .to_owned()
        };
        self.letters(count).iter().map(subject).collect()
    }
}

fn lab_with(postbox: &Postbox) -> Lab {
    Lab::simulate(&format!("{ONE_GPU}\n{}\ndomain = 'example.org'", postbox.settings()))
}

#[test]
fn a_job_gets_the_mail_that_it_asks_for_and_none_twice_across_a_restart() {
    let postbox = Postbox::new();
    let mut lab = lab_with(&postbox);
    lab.reach(&lab.sh("--mail-type FAIL", "true"), "COMPLETED");
    lab.reach(&lab.sh("", "false"), "FAILED");
    let id = lab.gated("--name train --mail-type ALL", "go");
    let user = lab.job(&id)["user"].as_str().unwrap().to_owned();
    has_all(&postbox.letters(1)[0], &[&format!("-i -- {user}@example.org\n"), "Leases: "]);
    lab.stop(SIGTERM);
    lab.start();
    lab.ctl(&["requeue", &id]).ok();
    lab.says(&id, "start 1");
    lab.ctl(&["cancel", &id]).ok();
    let expected = ["has started", "was stopped, and will run again", "ended as CANCELLED"];
    assert_eq!(postbox.subjects(3), expected.map(|news| format!("Job 3 (train) {news}")));
}

#[test]
fn a_job_is_warned_near_its_limit() {
    let postbox = Postbox::new();
    let lab = lab_with(&postbox);
    let id = lab.gated("--name long --time 1h --mail-type TIME_LIMIT_50,TIME_LIMIT", "never");
    lab.gated_after("sleep 1", "", "never");
    lab.says("2", "start");
    lab.ctl(&["update", &id, "--time", "8s"]).ok();
    assert_eq!(
        postbox.subjects(2),
        ["Job 1 (long) has used 50% of its time limit", "Job 1 (long) ended as TIMEOUT"]
    );
}

#[test]
fn an_array_sends_one_mail_for_each_event_unless_it_asks_for_its_tasks() {
    let postbox = Postbox::new();
    let lab = lab_with(&postbox);
    let mut sbatch = lab.slurm("sbatch");
    sbatch.args([
        "-J",
        "sweep",
        "--array=1-50",
        "--mail-type=BEGIN",
        "--mail-type=END,FAIL",
        "-o/dev/null",
    ]);
    let submitted = run(sbatch.args([
        "--mail-user=a@example.org,b",
        "--wrap",
        "[ $SLURM_ARRAY_TASK_ID != 7 ]",
    ]));
    assert_eq!(submitted.err, "");
    assert_eq!(
        postbox.subjects(2),
        ["Job 1_1 (sweep) has started", "Array 1 (sweep) ended as FAILED"]
    );
    has_all(&postbox.letters(2)[1], &["-i -- a@example.org b\n", "1 of 50 tasks did not complete"]);
    lab.reach(&lab.sh("--array 1-3 --mail-type END,ARRAY_TASKS", "true"), "COMPLETED");
    assert!(postbox.subjects(5)[2..].iter().all(|subject| subject.starts_with("Job 52_")));
}

#[test]
fn a_jobs_name_stays_text_and_its_address_cannot_be_an_option() {
    let postbox = Postbox::new();
    let lab = lab_with(&postbox);
    let name = "é\r\nBcc: other@example.org\n\n.\n";
    lab.ctl(&["submit", "--name", name, "--mail-user", "ann", "--", "true"]).ok();
    let letter = &postbox.letters(1)[0];
    let (head, _) = letter.split_once("\n\n").unwrap();
    assert!(head.is_ascii() && head.contains("Content-Type"), "{letter}");
    assert!(!letter.lines().any(|line| line.starts_with("Bcc") || line == "."), "{letter}");

    lab.try_submit("--mail-user=-C/tmp/x", &["true"]).fails(2, &["not a mail address"]);
    // Slurm runs a script whose template was not filled in, and so do we.
    let template =
        run(lab.slurm("sbatch").args(["--mail-type=END", "--mail-user=<you>", "--wrap=true"]));
    assert!(
        template.code == Some(0) && template.err.contains("no mail will be sent"),
        "{template:?}"
    );
}

#[test]
fn a_mailer_that_hangs_delays_no_job() {
    let dir = Lab::empty();
    let gate = dir.path("");
    let mailer = dir.program(
        "mailer",
        &format!("cd {0}; touch called; while [ -d {0} ]; do sleep 0.1; done", gate.display()),
    );
    let lab =
        Lab::simulate(&format!("{ONE_GPU}\n[hooks]\ntimeout = '1h'\n[mail]\nprogram = '{mailer}'"));
    let tasks = lab.sh("--array 1-100 --mail-type ALL,ARRAY_TASKS --output /dev/null", "true");
    until("the mailer hangs", || dir.path("called").exists());
    lab.reach(&tasks, "COMPLETED");
    lab.reach(&lab.sh("--mail-user ann", "true"), "COMPLETED");
}
