//! A step, as its `srun` has described it. The engine knows nothing of steps, so the controller uses
//! these records as they are. `scheduler.proto` explains the fields.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{AttemptId, JobId, Millis, Name, StepId, Time};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub job: JobId,
    pub attempt: u32,
    pub number: u32,
    pub name: Name,
    pub submit_line: String,
    pub host: Name,
    pub pid: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit: Option<Millis>,
    pub parts: Vec<StepPart>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cyclic: bool,
    pub started: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled: Option<Time>,
    pub result: Option<StepResult>,
}

impl Step {
    pub fn id(&self) -> StepId {
        StepId { attempt: AttemptId { job: self.job, number: self.attempt }, number: self.number }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StepPart {
    pub node: Name,
    pub tasks: u32,
    pub cpus: u32,
    pub gpus: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub exit_code: i32,
    pub signal: i32,
    pub timed_out: bool,
    pub ran: Millis,
    pub usage: Option<StepUsage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StepUsage {
    pub cpu_ms: Spread,
    pub system_cpu_ms: u64,
    pub resident_bytes: Spread,
    pub major_faults: Spread,
    pub read_bytes: Spread,
    pub written_bytes: Spread,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub total: u64,
    pub least: u64,
    pub least_rank: u32,
    pub most: u64,
    pub most_rank: u32,
}
