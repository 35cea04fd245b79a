//! What a step's tasks used, as `sacct` and `sstat` show it: a statistic of a measure, over the tasks.

use crate::model::Millis;
use crate::rpc::proto::Spread;
use crate::slurm::job_row::JobRow;
use crate::slurm::steps::StepRow;
use crate::slurm::time::padded;
use crate::slurm::values::bytes;

#[derive(Clone, Copy)]
pub enum Measure {
    Cpu,
    Resident,
    Virtual,
    Faults,
    Read,
    Written,
}

#[derive(Clone, Copy)]
pub enum Statistic {
    Total,
    Mean,
    Least,
    LeastNode,
    LeastTask,
    Most,
    MostNode,
    MostTask,
}

/// The measures in Slurm's `TRESUsageIn` and `TRESUsageOut`.
pub const TAKEN_IN: &[Measure] =
    &[Measure::Cpu, Measure::Read, Measure::Resident, Measure::Faults, Measure::Virtual];
pub const GIVEN_OUT: &[Measure] = &[Measure::Written];

impl Measure {
    pub fn tres_name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Resident => "mem",
            Self::Virtual => "vmem",
            Self::Faults => "pages",
            Self::Read | Self::Written => "fs/disk",
        }
    }

    fn of(self, step: &StepRow) -> Option<Spread> {
        match self {
            Self::Cpu => step.usage?.cpu_ms,
            Self::Resident => step.usage?.resident_bytes,
            Self::Virtual => step.virtual_bytes,
            Self::Faults => step.usage?.major_faults,
            Self::Read => step.usage?.read_bytes,
            Self::Written => step.usage?.written_bytes,
        }
    }
}

/// For a statistic that names a node or a task, this is that task's rank. It is absent if nothing was measured.
pub fn number(step: &StepRow, statistic: Statistic, measure: Measure) -> Option<u64> {
    let spread = measure.of(step)?;
    Some(match statistic {
        Statistic::Total => spread.total,
        Statistic::Mean => spread.total / step.tasks().max(1),
        Statistic::Least => spread.least,
        Statistic::Most => spread.most,
        Statistic::LeastNode | Statistic::LeastTask => spread.least_rank.into(),
        Statistic::MostNode | Statistic::MostTask => spread.most_rank.into(),
    })
}

pub fn text(step: &StepRow, statistic: Statistic, measure: Measure) -> Option<String> {
    let number = number(step, statistic, measure)?;
    Some(match (statistic, measure) {
        (Statistic::LeastNode | Statistic::MostNode, _) => step.node_of(number as u32).into(),
        (Statistic::LeastTask | Statistic::MostTask, _) | (_, Measure::Faults) => {
            number.to_string()
        }
        (_, Measure::Cpu) => padded(Millis(number as i64)),
        // A mean is rounded to whole KiB, which is what the kernel counts in.
        (_, Measure::Resident | Measure::Virtual) => bytes(number >> 10 << 10),
        (_, Measure::Read | Measure::Written) => bytes(number),
    })
}

/// As in `cpu=00:00:03,mem=2G`.
pub fn list(step: &StepRow, statistic: Statistic, measures: &[Measure]) -> String {
    let item = |&measure: &Measure| {
        Some(format!("{}={}", measure.tres_name(), text(step, statistic, measure)?))
    };
    measures.iter().filter_map(item).collect::<Vec<_>>().join(",")
}

#[derive(Clone, Copy, Default)]
pub struct CpuTime {
    pub total_ms: u64,
    pub system_ms: u64,
}

impl CpuTime {
    pub fn user_ms(self) -> u64 {
        self.total_ms.saturating_sub(self.system_ms)
    }
}

pub fn of_job(row: &JobRow) -> CpuTime {
    let used = row.job.used.unwrap_or_default();
    CpuTime { total_ms: used.cpu_ms as u64, system_ms: used.system_cpu_ms as u64 }
}

pub fn of_step(step: &StepRow) -> CpuTime {
    let usage = step.usage.unwrap_or_default();
    CpuTime { total_ms: usage.cpu_ms.unwrap_or_default().total, system_ms: usage.system_cpu_ms }
}
