//! `--experiment bede`, and `--generate`.

use serde_json::json;

use crate::harness::{Lab, TTCCD, run};

fn generate(lab: &Lab, options: &str) {
    run(lab.command(TTCCD).arg("--generate").args(options.split(' '))).ok();
}

#[test]
fn a_generated_trace_is_seeded_and_labelled_wherever_it_is_shown() {
    let lab = Lab::empty();
    for (file, seed) in [("a.csv", 1), ("b.csv", 1), ("c.csv", 2), ("a.csv.gz", 1)] {
        generate(&lab, &format!("azure --jobs 500 --seed {seed} --out {file}"));
    }
    assert!(lab.read("a.csv") == lab.read("b.csv") && lab.read("a.csv") != lab.read("c.csv"));
    assert!(
        lab.replay(&["--trace", "a.csv.gz", "--jobs-out", "j.csv"])
            .ok()
            .contains("500 synthetic jobs")
    );
    assert_eq!(lab.rows("j.csv")[499]["job_id"], "synthetic-500");
    generate(&lab, "ttcc --out t.csv");
    let summary = lab.replay(&["--trace", "t.csv", "--json"]).json();
    assert_eq!((&summary["jobs"], &summary["synthetic"]), (&json!(320), &json!(true)));

    let ways = ["vmtable.csv", "--generate azure"];
    lab.replay(&["--experiment", "bede"]).fails(2, &ways);
    lab.replay(&["--experiment", "bede", "--trace", "absent.csv"]).fails(1, &ways);
}

#[test]
fn the_studies_are_the_same_on_any_number_of_cores_and_end_in_advice() {
    let [one, three] = ["1", "3"].map(|threads| {
        let lab = Lab::empty();
        generate(&lab, "azure --jobs 3000 --out t.csv");
        let options = "--virtual-clock --experiment bede --trace t.csv --out r".split(' ');
        let text = run(lab.command(TTCCD).env("RAYON_NUM_THREADS", threads).args(options)).ok();
        assert!(
            text.lines().nth_back(1).unwrap().starts_with("Recommended for this synthetic trace")
        );
        assert_eq!((lab.rows("r/placement.csv").len(), lab.rows("r/claims.csv").len()), (3000, 7));
        assert!(lab.rows("r/usage.csv").iter().any(|row| row["max_pool"] != "0.00"));
        for row in [lab.rows("r/1-causes.csv"), lab.rows("r/5-schedulers.csv")].concat() {
            let number = |key: &str| row[key].parse::<f64>().unwrap();
            let parts = ["memory", "fragmentation", "cores", "other"]
                .map(|why| number(&format!("wait_for_{why}")));
            assert!((parts.iter().sum::<f64>() - number("mean_wait")).abs() < 1e-6, "{row:?}");
        }
        let files = std::fs::read_dir(lab.path("r")).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
        files.sort();
        assert_eq!(
            files
                .iter()
                .filter(|text| text.starts_with("<svg") && text.contains("synthetic"))
                .count(),
            6
        );
        (text, files)
    });
    assert!(one == three);
}

#[test]
fn a_wait_is_put_down_to_what_the_cluster_lacked() {
    let lab = Lab::empty();
    // At the median there are two machines of 100 GiB. The third job waits 100 s while 80 GiB are
    // free but apart, and so does the fourth, behind it. The seventh waits 10 s for memory.
    let jobs = "0,100,100,60G\n0,100,100,60G\n0,10,1,70G\n0,10,1,1G\n\
                200,10,1,100G\n200,10,1,100G\n200,10,1,100G\n5000,1,1,1G\n";
    lab.write("t.csv", format!("submit,runtime,cores,memory\n{jobs}"));
    let results = lab.replay(&["--experiment", "bede", "--trace", "t.csv", "--json"]).json();
    let fcfs = &results["causes"][0];
    assert_eq!((&results["machines"], &fcfs["machine_gib"]), (&json!(2), &json!(100.0)));
    let waits = json!({ "memory": 1.25, "fragmentation": 25.0, "cores": 0.0, "other": 0.0, "behind": 12.5 });
    assert_eq!((&fcfs["wait_for"], &fcfs["jobs_short_of_memory"]), (&waits, &json!(3)));
    assert_eq!(results["claims"][1]["verdict"], "held");
}
