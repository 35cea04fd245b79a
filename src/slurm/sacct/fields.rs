//! Every field of `sacct`, for a job and for a step. `sstat` shows some of them too.

use std::rc::Rc;

use super::usage::Measure::{Cpu, Faults, Read, Resident, Virtual, Written};
use super::usage::Statistic::{
    self, Least, LeastNode, LeastTask, Mean, Most, MostNode, MostTask, Total,
};
use super::usage::{self, Measure};
use crate::model::Millis;
use crate::slurm::CLUSTER;
use crate::slurm::format::Value;
use crate::slurm::job_row::JobRow;
use crate::slurm::listing::{Heading, ListedField};
use crate::slurm::steps::StepRow;
use crate::slurm::time::{self, moment, padded};
use crate::slurm::values::memory;

/// One line of `sacct`.
pub enum Entry {
    Job(Rc<JobRow>),
    Step(Box<StepRow>),
}

pub struct AccountingField {
    heading: Heading,
    of_job: Value<JobRow>,
    of_step: StepValue,
}

enum StepValue {
    Own(Value<StepRow>),
    AsItsJob,
    Usage(Statistic, Measure),
    /// The statistic of each of these measures, as a list.
    UsageList(Statistic, &'static [Measure]),
}

impl ListedField for AccountingField {
    type Row = Entry;

    fn heading(&self) -> &Heading {
        &self.heading
    }

    fn value(&self, entry: &Entry) -> String {
        match (entry, &self.of_step) {
            (Entry::Job(job), _) => self.of_job.of(job),
            (Entry::Step(step), StepValue::Own(value)) => value.of(step),
            (Entry::Step(step), StepValue::AsItsJob) => self.of_job.of(&step.job),
            (Entry::Step(step), &StepValue::Usage(statistic, measure)) => {
                usage::text(step, statistic, measure).unwrap_or_default()
            }
            (Entry::Step(step), &StepValue::UsageList(statistic, measures)) => {
                usage::list(step, statistic, measures)
            }
        }
    }
}

const fn field(
    name: &'static str,
    width: i32,
    of_job: Value<JobRow>,
    of_step: StepValue,
) -> AccountingField {
    AccountingField { heading: Heading { name, title: name, width }, of_job, of_step }
}

const fn of_both(
    name: &'static str,
    width: i32,
    job: fn(&JobRow) -> String,
    step: fn(&StepRow) -> String,
) -> AccountingField {
    field(name, width, Value::Of(job), StepValue::Own(Value::Of(step)))
}

/// It is blank for a step.
const fn of_job(name: &'static str, width: i32, job: fn(&JobRow) -> String) -> AccountingField {
    field(name, width, Value::Of(job), StepValue::Own(Value::Unset("")))
}

/// It is blank for a job.
pub const fn of_step(
    name: &'static str,
    width: i32,
    step: fn(&StepRow) -> String,
) -> AccountingField {
    field(name, width, Value::Unset(""), StepValue::Own(Value::Of(step)))
}

/// A step shows its job's value.
const fn shared(name: &'static str, width: i32, job: fn(&JobRow) -> String) -> AccountingField {
    field(name, width, Value::Of(job), StepValue::AsItsJob)
}

/// It has no meaning here. The texts are what Slurm prints for a job and for a step when it is not set.
const fn unset(
    name: &'static str,
    width: i32,
    job: &'static str,
    step: &'static str,
) -> AccountingField {
    field(name, width, Value::Unset(job), StepValue::Own(Value::Unset(step)))
}

const fn measured(
    name: &'static str,
    width: i32,
    statistic: Statistic,
    measure: Measure,
) -> AccountingField {
    field(name, width, Value::Unset(""), StepValue::Usage(statistic, measure))
}

const fn taken_in(name: &'static str, width: i32, statistic: Statistic) -> AccountingField {
    field(name, width, Value::Unset(""), StepValue::UsageList(statistic, usage::TAKEN_IN))
}

const fn given_out(name: &'static str, width: i32, statistic: Statistic) -> AccountingField {
    field(name, width, Value::Unset(""), StepValue::UsageList(statistic, usage::GIVEN_OUT))
}

/// CPU time in whole seconds, as Slurm counts it.
fn cpu_seconds(time: Millis, cpus: u64) -> i64 {
    (time.0 / 1000).saturating_mul(cpus as i64)
}

fn cpu_time(time: Millis, cpus: u64) -> String {
    padded(Millis(cpu_seconds(time, cpus).saturating_mul(1000)))
}

fn start(job: &JobRow) -> String {
    moment(job.job.started_ms, if job.job.has_ended() { "None" } else { "Unknown" })
}

fn step_start(step: &StepRow) -> String {
    moment(Some(step.started), "Unknown")
}

fn job_cpus(job: &JobRow) -> String {
    job.cpus().to_string()
}

fn step_cpus(step: &StepRow) -> String {
    step.cpus().to_string()
}

fn step_nodes(step: &StepRow) -> String {
    step.spec.parts.len().to_string()
}

fn node_list(job: &JobRow) -> String {
    if job.job.leases.is_empty() { "None assigned".into() } else { job.node_list() }
}

fn class_number(job: &JobRow) -> String {
    (1..)
        .zip(&job.config.classes)
        .find(|(_, class)| class.name == job.job.qos)
        .map_or(0, |(number, _)| number)
        .to_string()
}

/// The misspelling is Slurm's.
fn flags(job: &JobRow) -> String {
    if job.job.started_ms.is_some() { "SchedMain,StartRecieved" } else { "StartRecieved" }.into()
}

/// Unlike `squeue`, `sacct` does not give why a job that ran has ended.
fn reason_for_waiting(job: &JobRow) -> String {
    if job.job.started_ms.is_some() { "None" } else { job.reason() }.into()
}

/// Slurm has two ways to say that no frequency was asked for.
fn asked_frequency(step: &StepRow) -> String {
    if step.is_batch() { "0" } else { "Unknown" }.into()
}

fn suspended(job: &JobRow) -> String {
    padded(Millis(job.job.suspended_ms))
}

pub const FIELDS: &[AccountingField] = &[
    shared("Account", 10, |job| job.job.account().into()),
    unset("AdminComment", 15, "", ""),
    of_both("AllocCPUS", 10, job_cpus, step_cpus),
    of_both("AllocNodes", 10, |job| job.job.leases.len().to_string(), step_nodes),
    of_both("AllocTRES", 10, |job| job.held_tres().sorted_text(), |step| step.tres().sorted_text()),
    unset("AssocID", 7, "0", "0"),
    measured("AveCPU", 10, Mean, Cpu),
    unset("AveCPUFreq", 10, "", "0"),
    measured("AveDiskRead", 14, Mean, Read),
    measured("AveDiskWrite", 14, Mean, Written),
    measured("AvePages", 10, Mean, Faults),
    measured("AveRSS", 10, Mean, Resident),
    measured("AveVMSize", 10, Mean, Virtual),
    unset("BlockID", 16, "", ""),
    unset("Cluster", 10, CLUSTER, CLUSTER),
    of_job("Comment", 14, |job| job.slurm().comment.clone()),
    of_job("Constraints", 19, |job| job.asked().constraint.clone()),
    unset("ConsumedEnergy", 14, "0", "0"),
    unset("ConsumedEnergyRaw", 17, "0", "0"),
    unset("Container", 19, "", ""),
    of_both(
        "CPUTime",
        10,
        |job| cpu_time(job.elapsed(), job.held_cpus()),
        |step| cpu_time(step.elapsed(), step.cpus()),
    ),
    of_both(
        "CPUTimeRAW",
        10,
        |job| cpu_seconds(job.elapsed(), job.held_cpus()).to_string(),
        |step| cpu_seconds(step.elapsed(), step.cpus()).to_string(),
    ),
    shared("DBIndex", 10, |job| job.number.to_string()),
    of_job("DerivedExitCode", 15, |job| job.derived_exit.to_string()),
    of_both("Elapsed", 10, |job| padded(job.elapsed()), |step| padded(step.elapsed())),
    of_both(
        "ElapsedRaw",
        10,
        |job| (job.elapsed().0 / 1000).to_string(),
        |step| (step.elapsed().0 / 1000).to_string(),
    ),
    of_both("Eligible", 19, |job| moment(job.eligible(), "Unknown"), step_start),
    of_both(
        "End",
        19,
        |job| moment(job.job.finished_ms, "Unknown"),
        |step| moment(step.finished, "Unknown"),
    ),
    of_both("ExitCode", 8, |job| job.exit_code().to_string(), |step| step.exit_code.to_string()),
    of_job("Flags", 19, flags),
    of_job("GID", 6, |job| job.of_user("", |user| user.gid.to_string())),
    of_job("Group", 9, |job| job.of_user("", |user| user.group.clone())),
    of_both("JobID", -12, JobRow::id_text, StepRow::id_text),
    of_both(
        "JobIDRaw",
        -12,
        |job| job.number.to_string(),
        |step| format!("{}.{}", step.job.number, step.name),
    ),
    of_both("JobName", 10, |job| job.job.name.clone(), |step| step.spec.name.clone()),
    of_step("Layout", 9, |step| step.layout().into()),
    measured("MaxDiskRead", 12, Most, Read),
    measured("MaxDiskReadNode", 15, MostNode, Read),
    measured("MaxDiskReadTask", 15, MostTask, Read),
    measured("MaxDiskWrite", 12, Most, Written),
    measured("MaxDiskWriteNode", 16, MostNode, Written),
    measured("MaxDiskWriteTask", 16, MostTask, Written),
    measured("MaxPages", 8, Most, Faults),
    measured("MaxPagesNode", 12, MostNode, Faults),
    measured("MaxPagesTask", 14, MostTask, Faults),
    measured("MaxRSS", 10, Most, Resident),
    measured("MaxRSSNode", 10, MostNode, Resident),
    measured("MaxRSSTask", 10, MostTask, Resident),
    measured("MaxVMSize", 10, Most, Virtual),
    measured("MaxVMSizeNode", 14, MostNode, Virtual),
    measured("MaxVMSizeTask", 14, MostTask, Virtual),
    unset("McsLabel", 12, "", ""),
    measured("MinCPU", 10, Least, Cpu),
    measured("MinCPUNode", 10, LeastNode, Cpu),
    measured("MinCPUTask", 10, LeastTask, Cpu),
    of_both("NCPUS", 10, job_cpus, step_cpus),
    of_both("NNodes", 8, |job| job.nodes().to_string(), step_nodes),
    of_both("NodeList", 15, node_list, StepRow::node_list),
    of_step("NTasks", 8, |step| step.tasks().to_string()),
    of_job("Partition", 10, |job| job.job.partition.clone()),
    of_job("Priority", 10, |job| job.priority().to_string()),
    of_job("QOS", 10, |job| job.job.qos.clone()),
    of_job("QOSRAW", 6, class_number),
    of_job("Reason", 22, reason_for_waiting),
    of_both("ReqCPUFreq", 10, |_| "Unknown".into(), asked_frequency),
    of_both("ReqCPUFreqGov", 13, |_| "Unknown".into(), asked_frequency),
    of_both("ReqCPUFreqMax", 13, |_| "Unknown".into(), asked_frequency),
    of_both("ReqCPUFreqMin", 13, |_| "Unknown".into(), asked_frequency),
    of_both("ReqCPUS", 8, |job| job.asked_cpus().to_string(), step_cpus),
    of_job("ReqMem", 10, |job| memory(job.memory_per_node() * job.nodes())),
    of_both("ReqNodes", 8, |job| job.nodes().to_string(), step_nodes),
    of_job("ReqTRES", 10, |job| job.asked_tres().sorted_text()),
    of_job("Reservation", 20, |job| job.slurm().reservation.clone()),
    unset("ReservationId", 8, "", ""),
    of_job("Reserved", 10, |job| padded(job.wait())),
    of_job("ResvCPU", 10, |job| cpu_time(job.wait(), job.asked_cpus())),
    of_job("ResvCPURAW", 10, |job| cpu_seconds(job.wait(), job.asked_cpus()).to_string()),
    of_both("Start", 19, start, step_start),
    of_both("State", 10, |job| job.recorded_state().into(), |step| step.state().into()),
    of_both("Submit", 19, |job| moment(Some(job.job.submitted_ms), "Unknown"), step_start),
    of_both(
        "SubmitLine",
        20,
        |job| job.slurm().submit_line.clone(),
        |step| step.spec.submit_line.clone(),
    ),
    shared("Suspended", 10, suspended),
    unset("SystemComment", 15, "", ""),
    of_both(
        "SystemCPU",
        10,
        |job| time::cpu(usage::of_job(job).system_ms),
        |step| time::cpu(usage::of_step(step).system_ms),
    ),
    of_job("Timelimit", 10, |job| time::limit(job.job.time_limit_ms, padded)),
    of_job("TimelimitRaw", 10, |job| {
        time::limit(job.job.time_limit_ms, |limit| time::minutes(limit.0).to_string())
    }),
    of_both(
        "TotalCPU",
        10,
        |job| time::cpu(usage::of_job(job).total_ms),
        |step| time::cpu(usage::of_step(step).total_ms),
    ),
    taken_in("TRESUsageInAve", 14, Mean),
    taken_in("TRESUsageInMax", 14, Most),
    taken_in("TRESUsageInMaxNode", 18, MostNode),
    taken_in("TRESUsageInMaxTask", 18, MostTask),
    taken_in("TRESUsageInMin", 14, Least),
    taken_in("TRESUsageInMinNode", 18, LeastNode),
    taken_in("TRESUsageInMinTask", 18, LeastTask),
    taken_in("TRESUsageInTot", 14, Total),
    given_out("TRESUsageOutAve", 15, Mean),
    given_out("TRESUsageOutMax", 15, Most),
    given_out("TRESUsageOutMaxNode", 19, MostNode),
    given_out("TRESUsageOutMaxTask", 19, MostTask),
    given_out("TRESUsageOutMin", 15, Least),
    given_out("TRESUsageOutMinNode", 19, LeastNode),
    given_out("TRESUsageOutMinTask", 19, LeastTask),
    given_out("TRESUsageOutTot", 15, Total),
    of_job("UID", 6, |job| job.of_user("", |user| user.uid.to_string())),
    of_job("User", 9, |job| job.job.user.clone()),
    of_both(
        "UserCPU",
        10,
        |job| time::cpu(usage::of_job(job).user_ms()),
        |step| time::cpu(usage::of_step(step).user_ms()),
    ),
    unset("WCKey", 10, "", ""),
    unset("WCKeyID", 10, "0", ""),
    of_job("WorkDir", 20, |job| job.files().directory.clone()),
];
