//! What a live job runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::model::{self, Digest, Memory, Millis};

#[derive(Serialize, Deserialize)]
pub struct Program {
    #[serde(default, skip_serializing_if = "is_default")]
    script: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    arguments: Option<Digest>,
    environment: Digest,
    directory: String,
    submit_directory: String,
    #[serde(default, skip_serializing_if = "is_default")]
    output: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    error: Option<String>,
    umask: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signal: Option<SignalSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    interactive: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    append: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    input: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    slurm: Option<SlurmJob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mail: Option<MailRequest>,
}

impl From<&model::Program> for Program {
    fn from(program: &model::Program) -> Self {
        Self {
            script: program.script,
            arguments: program.arguments,
            environment: program.environment,
            directory: program.directory.clone(),
            submit_directory: program.submit_directory.clone(),
            output: program.output.clone(),
            error: program.error.clone(),
            umask: program.umask,
            signal: program.signal.map(SignalSpec::from),
            interactive: program.interactive,
            append: program.append,
            input: program.input.clone(),
            slurm: program.slurm.as_deref().map(SlurmJob::from),
            mail: program.mail.as_deref().map(MailRequest::from),
        }
    }
}

impl From<Program> for model::Program {
    fn from(program: Program) -> Self {
        Self {
            script: program.script,
            arguments: program.arguments,
            environment: program.environment,
            directory: program.directory,
            submit_directory: program.submit_directory,
            output: program.output,
            error: program.error,
            umask: program.umask,
            signal: program.signal.map(Into::into),
            interactive: program.interactive,
            append: program.append,
            input: program.input,
            slurm: program.slurm.map(|slurm| Box::new(slurm.into())),
            mail: program.mail.map(|mail| Box::new(mail.into())),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SignalSpec {
    number: i32,
    lead: Millis,
    script_only: bool,
}

impl From<model::SignalSpec> for SignalSpec {
    fn from(signal: model::SignalSpec) -> Self {
        Self { number: signal.number, lead: signal.lead, script_only: signal.script_only }
    }
}

impl From<SignalSpec> for model::SignalSpec {
    fn from(signal: SignalSpec) -> Self {
        Self { number: signal.number, lead: signal.lead, script_only: signal.script_only }
    }
}

#[derive(Serialize, Deserialize)]
struct SlurmJob {
    tasks: u32,
    cpus_per_task: Option<u32>,
    memory_per_cpu: Option<Memory>,
    comment: String,
    command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    submit_line: String,
    #[serde(default, skip_serializing_if = "is_default")]
    submit_host: String,
    #[serde(default, skip_serializing_if = "is_default")]
    reservation: String,
    #[serde(default, skip_serializing_if = "is_default")]
    options: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    deadline_lead: Option<Millis>,
}

impl From<&model::SlurmJob> for SlurmJob {
    fn from(job: &model::SlurmJob) -> Self {
        Self {
            tasks: job.tasks,
            cpus_per_task: job.cpus_per_task,
            memory_per_cpu: job.memory_per_cpu,
            comment: job.comment.clone(),
            command: job.command.clone(),
            submit_line: job.submit_line.clone(),
            submit_host: job.submit_host.clone(),
            reservation: job.reservation.clone(),
            options: job.options.clone(),
            deadline_lead: job.deadline_lead,
        }
    }
}

impl From<SlurmJob> for model::SlurmJob {
    fn from(job: SlurmJob) -> Self {
        Self {
            tasks: job.tasks,
            cpus_per_task: job.cpus_per_task,
            memory_per_cpu: job.memory_per_cpu,
            comment: job.comment,
            command: job.command,
            submit_line: job.submit_line,
            submit_host: job.submit_host,
            reservation: job.reservation,
            options: job.options,
            deadline_lead: job.deadline_lead,
        }
    }
}

/// Each list is as `--mail-user` or `--mail-type` takes it.
#[derive(Serialize, Deserialize)]
struct MailRequest {
    to: String,
    events: String,
}

impl From<&model::MailRequest> for MailRequest {
    fn from(mail: &model::MailRequest) -> Self {
        Self { to: mail.to.to_string(), events: mail.events.to_string() }
    }
}

impl From<MailRequest> for model::MailRequest {
    fn from(mail: MailRequest) -> Self {
        Self {
            to: mail.to.parse().unwrap_or_default(),
            events: mail.events.parse().unwrap_or_default(),
        }
    }
}
