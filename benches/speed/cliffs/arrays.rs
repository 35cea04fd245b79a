//! Large arrays.

use super::{LINEAR, report_client};
use crate::cost::{Cost, compare, cost_of, steady, tenfold};
use crate::proto::SubmitRequest;
use crate::site::{Site, small_job};

pub fn array(tasks: String) -> SubmitRequest {
    SubmitRequest { array: Some(tasks), ..small_job(0) }
}

fn run_array(tasks: u64, stride: u64) -> Cost {
    Site::cost_to_run(|site| site.submit_one(array(format!("1-{}:{stride}", tasks * stride))))
}

/// What a Slurm command costs its user while an array waits.
fn command_on_array(words: &str, tasks: u64) -> Cost {
    let site = Site::start();
    site.submit_one(array(format!("1-{tasks}")));
    cost_of(&mut site.daemon.slurm(words))
}

pub fn measure() {
    let strided = tenfold("Tasks run from an array with a stride", 100_000, LINEAR, |tasks| {
        run_array(tasks, 3)
    });
    compare("  Against one with none", steady(|| run_array(100_000, 1)), strided, 2.0);
    for words in ["squeue -r", "scancel 1", "scancel --state PENDING 1"] {
        let what = format!("`{words}` on an array");
        report_client(tenfold(&what, 1_000_000, LINEAR, |tasks| command_on_array(words, tasks)));
    }
}
