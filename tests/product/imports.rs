//! Other sites' histories, through the command. The readers' own tests have the many kinds of file.

use crate::harness::{Lab, has_all};

#[test]
fn a_table_is_read_with_the_flag_that_its_error_suggests_on_a_cluster_that_is_inferred() {
    let lab = Lab::empty();
    lab.write(
        "t.csv",
        "timestamp,duration,num_gpus\n2017-10-09 07:00:00,66.0,1\n2017-10-09 07:00:05,900.0,8\n",
    );
    let columns = "submit=timestamp,runtime=duration,gpus=num_gpus";
    lab.replay(&["--trace", "t.csv"]).fails(1, &[&format!("--columns {columns}")]);
    let out = lab.replay(&["--trace", "t.csv", "--columns", columns]).ok();
    has_all(&out, &["2 jobs", "inferred", "gpu:9", "--config"]);
    lab.replay(&["--trace", "t.csv", "--columns", "sumbit=1"]).fails(2, &["did you mean 'submit'"]);
}

#[test]
fn slurms_default_qos_is_ours_and_a_replay_of_no_jobs_warns() {
    let lab = Lab::empty();
    lab.write("t.csv", "submit,runtime,cores,qos\n0,600,4,normal\n60,600,4,high\n");
    let ran = lab.replay(&["--trace", "t.csv", "--jobs-out", "j.csv"]);
    assert!(ran.err.is_empty() && ran.out.contains("'high'"), "{}{}", ran.out, ran.err);
    let states: Vec<_> = lab.rows("j.csv").into_iter().map(|row| row["state"].clone()).collect();
    assert_eq!(states, ["COMPLETED", "REJECTED"]);

    lab.write("t.csv", "submit,runtime,cores,qos\n45352.33,600,4,high\n");
    has_all(
        &lab.replay(&["--trace", "t.csv"]).err,
        &["every job was rejected", "spreadsheet's dates"],
    );
}
