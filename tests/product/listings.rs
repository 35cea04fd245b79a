//! `ttctl queue`, `nodes` and `usage`, in pipes and on terminals.

use std::fs::File;
use std::io::Read;

use nix::pty::{Winsize, openpty};
use serde_json::json;

use crate::harness::{Daemon, Lab, TTCTL, has_all};

const CLUSTER: &str =
    "[[node]]\nname = 'n[1-2]'\ncores = 8\nmemory = '16G'\ngpus = { a100 = 1, t4 = 1 }\n";
pub const HOSTILE: &str = "=1+1<script>alert(1)</script>\u{1b}[2J\u{9b}31m\nforged";

/// `ttctl` on a terminal of that many columns, and what it shows there.
fn on_terminal(lab: &Lab, columns: u16, words: &str, no_color: &str) -> (Daemon, File) {
    let size = Winsize { ws_row: 40, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = openpty(&size, None).unwrap();
    let mut command = lab.command(TTCTL);
    command
        .args(words.split(' '))
        .env("TERM", "xterm")
        .env("NO_COLOR", no_color)
        .env_remove("COLUMNS");
    (Daemon::start(command.stdout(terminal.slave)), terminal.master.into())
}

fn read_until(screen: &mut File, wanted: &str) -> String {
    let (mut bytes, mut piece) = (Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&bytes).contains(wanted) {
        let count = screen
            .read(&mut piece)
            .unwrap_or_else(|_| panic!("no {wanted:?} in {}", String::from_utf8_lossy(&bytes)));
        bytes.extend(&piece[..count]);
    }
    String::from_utf8_lossy(&bytes).into()
}

fn first_column(table: &str) -> Vec<&str> {
    table.lines().skip(1).map(|line| line.split(' ').next().unwrap()).collect()
}

#[test]
fn the_queue_is_filtered_and_arrays_are_folded() {
    let lab = Lab::paused(CLUSTER, &[]);
    lab.submit("--name train-a --time 1h", &["true"]);
    lab.submit("--name sweep --array 1-40 --time 1h", &["true"]);
    let held = lab.submit("--name train-b --hold", &["true"]);
    assert_eq!(first_column(&lab.tell("queue")), ["2", "3_[1-15]", "3_[16-40]", &held]);
    assert_eq!(first_column(&lab.tell("queue --unfold")).len(), 18);
    assert_eq!(first_column(&lab.tell("queue --name train-* --me")), ["2", &held]);
    assert_eq!(first_column(&lab.tell("queue --state pending")), ["3_[16-40]", &held]);
    assert_eq!(first_column(&lab.tell("queue --state completed")), ["1"]);
    assert_eq!(lab.ask("queue --user nobody --json").json(), json!([]));
    assert_eq!(first_column(&lab.tell("nodes --name *2")), ["n2"]);
    assert_eq!(first_column(&lab.tell("nodes --name n[2-3]")), ["n2"]);
    assert_eq!(lab.ask("nodes --state down --json").json(), json!([]));
    assert_eq!(lab.ask("nodes --user nobody --json").json(), json!([]));
    lab.ask("queue --state pendng").fails(2, &["pending"]);
}

#[test]
fn a_terminal_gets_colour_and_lines_that_fit_and_a_pipe_gets_neither() {
    let lab = Lab::paused(CLUSTER, &[]);
    for _ in 0..5 {
        lab.submit(&format!("--name {} --gpus 1 --time 1h", "長い名前".repeat(6)), &["true"]);
    }
    for (words, last) in [("queue", "PENDING"), ("nodes", "n2")] {
        let piped = lab.tell(words);
        assert!(!piped.contains('\u{1b}') && piped.lines().any(|line| line.len() > 50));
        let (_client, mut screen) = on_terminal(&lab, 50, words, "1");
        let shown = read_until(&mut screen, last);
        assert!(
            shown.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 50),
            "{shown}"
        );
        assert!(!shown.contains('\u{1b}'));
        let (_client, mut screen) = on_terminal(&lab, 50, words, "");
        assert!(read_until(&mut screen, last).contains("\u{1b}["));
    }
}

#[test]
fn a_watch_shows_what_changes() {
    let lab = Lab::paused(CLUSTER, &[]);
    let (_client, mut screen) = on_terminal(&lab, 100, "queue --watch", "");
    assert!(!read_until(&mut screen, "STATE").contains("RUNNING"));
    lab.submit("--name newcomer --time 1h", &["true"]);
    assert!(read_until(&mut screen, "RUNNING").contains("newcomer"));
}

#[test]
fn usage_adds_up_hours_waits_and_first_choices() {
    let lab = Lab::paused(CLUSTER, &[]);
    for _ in 0..5 {
        lab.submit("--account vision --gpus 1 --cpus 2 --prefer a100,t4 --time 2h", &["true"]);
    }
    lab.advance("3h");
    let vision = json!({
        "name": "vision", "jobs": 5, "gpu_hours": 9.0, "core_hours": 18.0,
        "mean_wait": 1440.0, "max_wait": 7200.0, "ranked_jobs": 5, "first_choices": 3,
    });
    assert_eq!(lab.ask("usage --json").json()["accounts"][0], vision);
    assert_eq!(lab.ask("usage --since 90m --json").json()["users"][0]["gpu_hours"], 3.0);
    has_all(&lab.tell("usage"), &["9.00", "24m", "60% of 5"]);
}

#[test]
fn a_hostile_name_is_kept_and_does_no_harm_in_a_terminal_a_log_or_a_sheet() {
    let lab = Lab::with(CLUSTER, &["--simulate", "-v"]);
    let id = lab
        .ctl(&["submit", "--hold", "--name", HOSTILE, "--account", "@SUM(A1)", "--", "true"])
        .ok();
    assert_eq!(lab.job(id.trim())["name"], HOSTILE);
    let mut shown = ["queue", "why 1", "show 1", "release 1", "wait 1", "history", "usage"]
        .map(|words| lab.tell(words))
        .concat();
    has_all(&shown, &["<script>"]);
    lab.tell("history --export past.csv");
    shown += &(lab.read("log") + &lab.read("past.csv"));
    assert!(!shown.contains(['\u{1b}', '\u{9b}']) && !shown.contains("\nforged"), "{shown}");
    assert!(lab.rows("past.csv")[0].values().all(|cell| !cell.starts_with(['=', '@'])));
}
