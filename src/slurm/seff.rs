//! `seff`: what `ttctl efficiency` measures, in the words of Slurm's script.

use std::ffi::OsString;

use super::getopt::{OptionTable, with_variables};
use super::job_row::JobRow;
use super::rows::{self, Wanted};
use super::time::padded;
use super::{CLUSTER, Outcome, Quit, connect, say};
use crate::model::{Millis, printable};
use crate::report::SortKey;
use crate::report::efficiency::Efficiency;

const OPTIONS: OptionTable =
    OptionTable { used: &[], harmless: "d,debug", refused: &[], variables: "" };

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (_, words) = with_variables(words, OPTIONS)?;
    let [id] = &words[..] else { return Err(Quit::error("name one job, as in `seff 12`")) };
    // An array's own id stands for its last task.
    let mut last = None;
    let keep_last = |row| {
        last = last
            .take()
            .into_iter()
            .chain([row])
            .max_by_key(|row| rows::by_id(SortKey::default(), row))
    };
    rows::for_each(
        &mut connect().await?,
        &Wanted { ids: &[id.parse()?], ..Wanted::default() },
        keep_last,
    )
    .await?;
    let row = &last.ok_or_else(|| Quit::with(2, "Job not found."))?;
    let mut lines = vec![format!("Job ID: {}", row.number)];
    lines.extend(row.task_text().map(|_| format!("Array Job ID: {}", row.id_text())));
    lines.push(format!("Cluster: {CLUSTER}"));
    lines.push(format!(
        "User/Group: {}/{}",
        printable(&row.job.user),
        row.of_user("", |user| user.group.clone())
    ));
    let exit = row.job.has_ended().then(|| format!(" (exit code {})", row.exit_code().code));
    lines.push(format!("State: {}{}", row.recorded_state(), exit.unwrap_or_default()));
    if row.cpus() == 1 {
        lines.push("Cores: 1".into());
    } else {
        lines.push(format!("Nodes: {}", row.nodes()));
        lines.push(format!("Cores per node: {}", row.cpus() / row.nodes().max(1)));
    }
    if row.job.leases.is_empty() {
        lines.push(format!(
            "Efficiency not available for jobs in the {} state.",
            row.recorded_state()
        ));
    } else {
        lines.extend(measures(row));
    }
    say(lines)
}

/// They are over all the job's attempts, and memory is that of its fullest node.
fn measures(row: &JobRow) -> Vec<String> {
    let mut efficiency = Efficiency::default();
    efficiency.add(&row.job);
    let percent = |share: Option<f64>| format!("{:.2}%", share.unwrap_or(0.0) * 100.0);
    let ran = Millis(row.job.ran_ms);
    let mut lines = vec![
        format!("CPU Utilized: {}", padded(Millis::secs(1).scaled(efficiency.cpu_time))),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(efficiency.cpu_efficiency),
            padded(ran.scaled(row.cpus() as f64))
        ),
        format!("Job Wall-clock time: {}", padded(ran)),
        format!("Memory Utilized: {}", size(efficiency.peak_memory)),
        format!(
            "Memory Efficiency: {} of {}",
            percent(efficiency.memory_efficiency),
            size(row.memory_per_node())
        ),
    ];
    lines.extend(
        efficiency.gpu_efficiency.map(|share| format!("GPU Efficiency: {}", percent(Some(share)))),
    );
    lines.extend(
        efficiency.peak_gpu_memory.map(|peak| format!("GPU Memory Utilized: {}", size(peak))),
    );
    if !row.job.has_ended() {
        lines.push("WARNING: Efficiency statistics may be misleading for RUNNING jobs.".into());
    }
    lines
}

fn size(mib: u64) -> String {
    match mib {
        ..1024 => format!("{mib}.00 MB"),
        1024..0x10_0000 => format!("{:.2} GB", mib as f64 / 1024.0),
        _ => format!("{:.2} TB", mib as f64 / 1024.0 / 1024.0),
    }
}
