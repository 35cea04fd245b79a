//! The Lyapunov paper's policies, metrics and experiment.

use serde_json::{Value, json};

use crate::harness::{Lab, TTCCD, run};

const FOUR_CORES: &str = "[[node]]\nname = 'a'\ncores = 4\nmemory = '8G'\n";

fn replay(config: &str, jobs: &str, policy: &str) -> (Lab, Value) {
    let lab = Lab::empty();
    lab.write("c.toml", config);
    lab.write("t.csv", format!("submit,runtime,cores,memory,min_cores,user,qos\n{jobs}"));
    let options =
        format!("--trace t.csv --config c.toml --jobs-out j.csv --json --policy {policy}");
    let summary = lab.replay(&options.split(' ').collect::<Vec<_>>()).json();
    (lab, summary)
}

fn column(config: &str, jobs: &str, policy: &str, name: &str) -> Vec<f64> {
    replay(config, jobs, policy)
        .0
        .rows("j.csv")
        .iter()
        .map(|row| row[name].parse().unwrap())
        .collect()
}

#[test]
fn lyapunov_admits_at_once_what_fits_on_arrival_and_then_serves_the_greatest_loss() {
    let jobs = "0,100,3\n1,100,4\n2,100,4\n3,500,1\n";
    assert_eq!(column(FOUR_CORES, jobs, "lyapunov", "start"), [0.0, 503.0, 603.0, 3.0]);
}

#[test]
fn v_decides_whether_a_long_job_may_pass_the_head() {
    // At 100 s the last fits. It would lose the head 9.5 hours more than it gains, against a backlog of 2.
    let jobs = "0,1000,2\n0,100,2\n1,10,4\n2,36000,2\n";
    let starts = |v| column(&format!("{FOUR_CORES}[lyapunov]\nv = {v}"), jobs, "lyapunov", "start");
    assert_eq!(starts(0.21)[2..], [36_100.0, 100.0]);
    assert_eq!(starts(0.22)[2..], [1000.0, 1010.0]);
}

#[test]
fn only_a_job_that_says_so_shrinks_and_only_if_the_wait_would_be_long() {
    let finish = |jobs, policy| column(FOUR_CORES, jobs, policy, "finish")[1];
    assert_eq!(finish("0,1000,2\n10,100,4,,1\n", "lyapunov"), 210.0);
    assert_eq!(finish("0,1000,2\n10,100,4,,3\n", "lyapunov"), 1100.0);
    assert_eq!(finish("0,1000,2\n10,100,4\n", "lyapunov"), 1100.0);
    assert_eq!(finish("0,1000,2\n990,100,4,,1\n", "lyapunov"), 1100.0);
    assert_eq!(finish("0,1000,2\n10,100,4,,1\n", "ttcc"), 1100.0);
}

#[test]
fn a_live_job_shrinks_and_its_limit_stretches() {
    let lab = Lab::with(FOUR_CORES, &["--simulate", "--policy", "lyapunov"]);
    lab.reach(&lab.gated("--cpus 2 --mem 1G --time 10h", "go"), "RUNNING");
    let shrunk = lab.gated_after(
        "echo $SLURM_CPUS_ON_NODE",
        "--cpus 4 --min-cpus 1 --mem 1G --time 5m",
        "go",
    );
    let job = lab.reach(&shrunk, "RUNNING");
    assert_eq!((&job["cores"], &job["attempt_limit"]), (&json!(2), &json!(600)));
    lab.says(&shrunk, "2\nstart");
    lab.open("go");
    lab.reach(&shrunk, "COMPLETED");
    lab.try_submit("--cpus 1 --min-cpus 2", &["true"]).fails(2, &["cannot shrink to 2"]);
}

#[test]
fn drf_evens_out_the_dominant_shares_of_users_or_else_of_classes() {
    // The example of Ghodsi et al.: three tasks of <1, 4G> and two of <3, 1G> each come to two thirds.
    let config = "[[node]]\nname = 'a'\ncores = 9\nmemory = '18G'";
    for [first, second] in [["ann,", "bo,"], [",gold", ",bronze"]] {
        let jobs =
            format!("0,10,1,4G,,{first}\n").repeat(4) + &format!("0,10,3,1G,,{second}\n").repeat(3);
        assert_eq!(column(config, &jobs, "drf", "start"), [0.0, 0.0, 0.0, 10.0, 0.0, 0.0, 10.0]);
    }
    assert_eq!(column(FOUR_CORES, "0,100,3\n1,10,2\n2,10,1\n", "drf", "start"), [0.0, 100.0, 2.0]);
}

#[test]
fn filter_score_spreads_balances_and_passes_over_what_does_not_fit() {
    let config = "[[node]]\nname = 'n[1-2]'\ncores = 8\nmemory = '8G'";
    // The third would leave n1 at 5/8 of both, and n2 at 2/8 and 7/8, which is emptier but uneven.
    let (lab, _) =
        replay(config, "0,9,4,1G\n0,9,1,3G\n0,9,1,4G\n1,9,8,1G\n2,9,1,1G\n", "filter-score");
    let rows = lab.rows("j.csv");
    let placed: Vec<_> = rows.iter().map(|row| (&*row["nodes"], &*row["start"])).collect();
    assert_eq!(
        placed,
        [("n1", "0.000"), ("n2", "0.000"), ("n1", "0.000"), ("n1", "9.000"), ("n2", "2.000")]
    );
}

#[test]
fn the_five_metrics_are_as_worked_by_hand() {
    // Windows are 100 s. The first is three quarters busy with no core idle throughout, and 98 are idle.
    let (_, summary) = replay(FOUR_CORES, "0,50,4\n0,50,2\n9900,100,4\n", "fcfs");
    for (key, value) in [
        ("mean_wait", 50.0 / 3.0),
        ("cpu_utilization", 700.0 / 40_000.0),
        ("fragmentation", 1.0 - 39_200.0 / 39_300.0),
        ("jain_index", 2.5 * 2.5 / (3.0 * 2.25)),
        ("elasticity", 3.0 / (25.0 / 60.0 + 0.75 + 26.0)),
    ] {
        assert!((summary[key].as_f64().unwrap() - value).abs() < 1e-9, "{key}: {summary}");
    }
}

#[test]
fn below_capacity_the_queue_stays_bounded_however_long_the_load_lasts() {
    let lab = Lab::empty();
    lab.write("c.toml", "[[node]]\nname = 'n[1-8]'\ncores = 64\nmemory = '256G'\ngpus = 4");
    run(lab.command(TTCCD).args("--generate bursty --jobs 40000 --out t.csv".split(' '))).ok();
    let options = "--trace t.csv --config c.toml --policy lyapunov --jobs-out j.csv --json";
    let summary = lab.replay(&options.split(' ').collect::<Vec<_>>()).json();
    assert!(summary["utilization"].as_f64().unwrap() > 0.55, "{summary}");
    // A queue that is bounded keeps emptying, and its waits stay short of a mean runtime.
    let mut last_start = 0.0_f64;
    for quarter in lab.rows("j.csv").chunks(10_000) {
        let (mut found_empty, mut waited) = (0, 0.0);
        for row in quarter {
            let [submit, start] = ["submit", "start"].map(|key| row[key].parse::<f64>().unwrap());
            found_empty += u32::from(last_start <= submit);
            (last_start, waited) = (last_start.max(start), waited + start - submit);
        }
        assert!((3000..9000).contains(&found_empty), "{found_empty} found nobody waiting");
        assert!(waited / 10_000.0 < 600.0, "{waited}");
    }
}

#[test]
fn without_a_trace_the_experiment_is_synthetic_and_v_keeps_its_bounds() {
    let lab = Lab::empty();
    lab.write("c.toml", "[lyapunov]\nv_min = 0.5\nv_max = 3");
    let options = "--experiment lyapunov --config c.toml --seeds 2 --out r --json";
    let ran = lab.replay(&options.split(' ').collect::<Vec<_>>());
    assert!(ran.err.contains("2,000 synthetic jobs"), "{}", ran.err);
    let results = ran.json();
    assert_eq!((&results["v_range"], &results["synthetic"]), (&json!([0.5, 3.0]), &json!(true)));
    assert_eq!(results["summary"][3]["published"]["mean_wait"], 0.2663);
    assert!(
        results["shrinkable"]["mean_delay"].as_f64() > results["shrinkable"]["mean_wait"].as_f64()
    );
    let tables = ["table", "sweep", "bursty", "cpu-only", "claims"]
        .map(|name| lab.rows(&format!("r/{name}.csv")).len());
    assert_eq!(tables, [6, 7, 6, 6, 10]);
    for figure in ["1-delay", "2-fragmentation", "3-utilization", "4-sweep"] {
        assert!(lab.read(&format!("r/{figure}.svg")).contains("synthetic"), "{figure}");
    }
}
