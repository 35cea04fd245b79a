//! Between messages and the model. Whatever comes off the wire is checked here.

use super::proto::{self, exited};
use crate::engine::Action;
use crate::model::{
    AttemptId, Cores, DetectedGpu, DetectedGpus, DetectedNode, Epoch, Exit, ExitStatus, Gpu,
    GpuRole, GpuShare, Gpus, Interruption, Invalid, JobId, JobOptions, JobState, Lease, LogId,
    MailRequest, Memory, Millis, Name, Request, ResourceUsage, SignalSpec, SlurmJob, Time, invalid,
    quoted,
};

pub const MAX_SCRIPT_MIB: u64 = 4;
const MAX_LIST_MIB: usize = 1;
const MAX_PATH_BYTES: usize = 4096;
pub const MAX_TEXT_BYTES: usize = 4096;
const MAX_SHOWN_OPTIONS: usize = 16;
const MAX_REASON_CHARS: usize = 1000;

impl From<Invalid> for tonic::Status {
    fn from(why: Invalid) -> Self {
        Self::invalid_argument(why.0)
    }
}

impl proto::SubmitRequest {
    /// A request that is empty but for the options.
    pub fn with_options(options: &JobOptions) -> Self {
        let JobOptions { movable, preemptible, no_requeue, nice } = *options;
        Self { movable, preemptible, no_requeue, nice, ..Self::default() }
    }

    /// This is the place to check an option's value, since any client may have sent it.
    pub fn options(&self) -> Result<JobOptions, Invalid> {
        let Self { movable, preemptible, no_requeue, nice, .. } = *self;
        Ok(JobOptions { movable, preemptible, no_requeue, nice })
    }
}

impl proto::Job {
    /// A job that is empty but for the options.
    pub fn with_options(options: &JobOptions) -> Self {
        let JobOptions { movable, preemptible, no_requeue, nice } = *options;
        Self { movable, preemptible, no_requeue, nice, ..Self::default() }
    }

    pub fn options(&self) -> JobOptions {
        let Self { movable, preemptible, no_requeue, nice, .. } = *self;
        JobOptions { movable, preemptible, no_requeue, nice }
    }
}

impl proto::Lease {
    pub fn new(lease: &Lease, node: &Name) -> Self {
        let share = |share: &GpuShare| proto::GpuShare {
            index: share.card.into(),
            r#type: share.kind.to_string(),
            thousandths: share.thousandths.into(),
        };
        Self {
            node: node.as_str().into(),
            millicores: lease.cores.0,
            local_memory_mib: lease.local_memory.0,
            pool_memory_mib: lease.pool_memory.0,
            gpus: lease.gpus.iter().map(share).collect(),
            devices: lease.devices.iter().map(|(name, count)| (name.to_string(), *count)).collect(),
        }
    }
}

fn at_most<T: PartialOrd + std::fmt::Display>(amount: T, most: T, of: &str) -> Result<T, Invalid> {
    if amount > most {
        return Err(invalid!("{amount} {of} is over the limit: use at most {most}"));
    }
    Ok(amount)
}

fn texts(names: &[Name]) -> Vec<String> {
    names.iter().map(|name| name.as_str().into()).collect()
}

fn names(texts: &[String]) -> Result<Vec<Name>, Invalid> {
    texts.iter().map(|text| text.parse()).collect()
}

impl TryFrom<proto::SlurmJob> for SlurmJob {
    type Error = Invalid;

    fn try_from(job: proto::SlurmJob) -> Result<Self, Invalid> {
        at_most(job.options.len(), MAX_SHOWN_OPTIONS, "options to show")?;
        let option =
            |(name, value)| Ok((checked_text("option", name)?, checked_text("option", value)?));
        Ok(Self {
            tasks: job.tasks,
            cpus_per_task: job.cpus_per_task,
            memory_per_cpu: job.memory_per_cpu_mib.map(Memory),
            comment: checked_text("comment", job.comment)?,
            command: checked_text("command's name", job.command)?,
            submit_line: checked_text("submit line", job.submit_line)?,
            submit_host: checked_text("host's name", job.submit_host)?,
            reservation: checked_text("reservation's name", job.reservation)?,
            options: job.options.into_iter().map(option).collect::<Result<_, Invalid>>()?,
            deadline_lead: job.deadline_lead_ms.map(Millis::checked).transpose()?,
        })
    }
}

impl From<SlurmJob> for proto::SlurmJob {
    fn from(job: SlurmJob) -> Self {
        Self {
            tasks: job.tasks,
            cpus_per_task: job.cpus_per_task,
            memory_per_cpu_mib: job.memory_per_cpu.map(|size| size.0),
            comment: job.comment,
            command: job.command,
            submit_line: job.submit_line,
            submit_host: job.submit_host,
            reservation: job.reservation,
            options: job.options,
            deadline_lead_ms: job.deadline_lead.map(|lead| lead.0),
        }
    }
}

/// Refuses a user's text that is too long to keep.
pub fn checked_text(what: &str, text: String) -> Result<String, Invalid> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(invalid!("the {what} is too long: use at most {MAX_TEXT_BYTES} bytes"));
    }
    Ok(text)
}

impl From<&Request> for proto::Resources {
    fn from(request: &Request) -> Self {
        Self {
            nodes: request.nodes,
            tasks_per_node: request.tasks_per_node,
            millicores: request.cores.map(|cores| cores.0),
            memory_mib: request.memory.map(|memory| memory.0),
            gpu_thousandths: request.gpus.0,
            gpu_type: request.gpu_type.as_deref().map(String::from),
            gpu_memory_mib: request.gpu_memory.map(|memory| memory.0),
            mix_gpus: request.mix_gpus,
            devices: request.devices.iter().map(|(name, &n)| (name.to_string(), n)).collect(),
            constraint: request.constraint.to_string(),
            prefer: request.prefer.to_string(),
            speeds: request.speeds.to_string(),
            min_millicores: request.min_cores.map(|cores| cores.0),
            local_memory_only: !request.pool_memory,
            partitions: texts(&request.partitions),
            only_nodes: texts(&request.only_nodes),
            excluded_nodes: texts(&request.excluded_nodes),
            exclusive: request.exclusive,
            all_memory: request.all_memory,
        }
    }
}

impl TryFrom<proto::Resources> for Request {
    type Error = Invalid;

    fn try_from(asked: proto::Resources) -> Result<Self, Invalid> {
        let cores = asked.millicores.map(|n| at_most(Cores(n), Cores::MAX, "cores"));
        let memory = asked.memory_mib.map(|n| at_most(Memory(n), Memory::MAX, "of memory"));
        let gpu_memory =
            asked.gpu_memory_mib.map(|n| at_most(Memory(n), Memory::MAX, "of GPU memory"));
        let devices = asked.devices.iter().filter(|&(_, &count)| count > 0);
        Ok(Self {
            nodes: asked.nodes.max(1),
            tasks_per_node: asked.tasks_per_node.max(1),
            cores: cores.transpose()?,
            min_cores: asked.min_millicores.map(Cores),
            memory: memory.transpose()?,
            gpus: at_most(Gpus(asked.gpu_thousandths), Gpus::MAX, "GPUs")?,
            gpu_type: asked.gpu_type.as_deref().map(str::parse).transpose()?,
            gpu_memory: gpu_memory.transpose()?,
            mix_gpus: asked.mix_gpus,
            devices: devices
                .map(|(name, &n)| Ok((name.parse()?, n)))
                .collect::<Result<_, Invalid>>()?,
            constraint: asked.constraint.parse()?,
            prefer: asked.prefer.parse()?,
            speeds: asked.speeds.parse()?,
            pool_memory: !asked.local_memory_only,
            partitions: names(&asked.partitions)?,
            only_nodes: names(&asked.only_nodes)?,
            excluded_nodes: names(&asked.excluded_nodes)?,
            exclusive: asked.exclusive,
            all_memory: asked.all_memory,
            rejected_nodes: Vec::new(),
        })
    }
}

/// Refuses a program that is over a limit or that no process could be given.
pub fn check_program(program: &proto::Program) -> Result<(), Invalid> {
    match &program.script {
        Some(script) if script.len() as u64 > MAX_SCRIPT_MIB << 20 => {
            return Err(invalid!(
                "the script is over the limit of {MAX_SCRIPT_MIB} MiB: keep its data in other files"
            ));
        }
        None if program.arguments.is_empty() => {
            return Err(invalid!("there is nothing to run: give a script or a command"));
        }
        _ => {}
    }
    for (what, list) in [("command", &program.arguments), ("environment", &program.environment)] {
        if list.iter().map(|item| item.len() + 1).sum::<usize>() > MAX_LIST_MIB << 20 {
            return Err(invalid!("the {what} is over the limit of {MAX_LIST_MIB} MiB: shorten it"));
        } else if list.iter().any(|item| item.contains(&0)) {
            return Err(invalid!(
                "the {what} holds a NUL byte, which no process can take: remove it"
            ));
        }
    }
    let directories = [&program.directory, &program.submit_directory];
    for path in
        directories.into_iter().chain(&program.output).chain(&program.error).chain(&program.input)
    {
        if path.len() > MAX_PATH_BYTES || path.contains('\0') {
            let path = quoted(path);
            return Err(invalid!(
                "{path} is not a path: use at most {MAX_PATH_BYTES} bytes and no NUL"
            ));
        }
    }
    if !program.directory.starts_with('/') {
        return Err(invalid!("{} is not absolute: start it with /", quoted(&program.directory)));
    }
    Ok(())
}

impl From<SignalSpec> for proto::Warning {
    fn from(spec: SignalSpec) -> Self {
        Self { signal: spec.number, lead_ms: spec.lead.0, script_only: spec.script_only }
    }
}

impl TryFrom<proto::Warning> for SignalSpec {
    type Error = Invalid;

    fn try_from(warning: proto::Warning) -> Result<Self, Invalid> {
        let known: Self = warning.signal.to_string().parse()?;
        Ok(Self {
            lead: Millis::checked(warning.lead_ms)?,
            script_only: warning.script_only,
            ..known
        })
    }
}

impl TryFrom<proto::Mail> for MailRequest {
    type Error = Invalid;

    fn try_from(mail: proto::Mail) -> Result<Self, Invalid> {
        Ok(Self { to: mail.to.parse()?, events: mail.events.parse()? })
    }
}

impl proto::When {
    pub fn resolve(self, now: Time) -> Result<Option<Time>, Invalid> {
        Ok(match self.when {
            Some(proto::when::When::AtMs(at)) => {
                Some(Time(at).clamp(now - Millis::MAX, now + Millis::MAX))
            }
            Some(proto::when::When::AfterMs(after)) => Some(now + Millis::checked(after)?),
            None => None,
        })
    }
}

impl From<JobState> for proto::JobState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Pending => Self::Pending,
            JobState::Running => Self::Running,
            JobState::Completed => Self::Completed,
            JobState::Failed => Self::Failed,
            JobState::Cancelled => Self::Cancelled,
            JobState::Timeout => Self::Timeout,
            JobState::NodeFail => Self::NodeFail,
            JobState::OutOfMemory => Self::OutOfMemory,
            JobState::Preempted => Self::Preempted,
        }
    }
}

impl proto::JobState {
    /// As users see it: `PENDING`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches("JOB_STATE_")
    }
}

impl proto::Job {
    pub fn state_name(&self) -> &'static str {
        self.state().name()
    }

    /// Its current or last attempt.
    pub fn attempt_id(&self) -> AttemptId {
        AttemptId { job: JobId(self.number()), number: self.attempt }
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.state(), proto::JobState::Pending | proto::JobState::Running)
    }

    pub fn idle_cards(&self) -> u32 {
        self.activity.as_ref().map_or(0, |activity| activity.idle_cards)
    }
}

impl proto::Activity {
    /// The mean over those of its cards that tell their load.
    pub fn gpu_load(&self) -> Option<f64> {
        let loads: Vec<_> = self.cards.iter().filter_map(|card| card.load).collect();
        (!loads.is_empty()).then(|| loads.iter().sum::<f64>() / loads.len() as f64)
    }

    pub fn gpu_memory(&self) -> Option<Memory> {
        self.cards.iter().map(|card| Memory(card.memory_mib)).reduce(|a, b| a + b)
    }
}

impl TryFrom<proto::Action> for Action {
    type Error = Invalid;

    fn try_from(action: proto::Action) -> Result<Self, Invalid> {
        match action {
            proto::Action::Cancel => Ok(Self::Cancel),
            proto::Action::Hold => Ok(Self::Hold),
            proto::Action::Release => Ok(Self::Release),
            proto::Action::Requeue => Ok(Self::Requeue),
            proto::Action::RequeueHeld => Ok(Self::RequeueHeld),
            proto::Action::Suspend => Ok(Self::Suspend),
            proto::Action::Resume => Ok(Self::Resume),
            proto::Action::Unspecified => {
                Err(invalid!("this controller does not know that action: upgrade ttccd"))
            }
        }
    }
}

impl From<AttemptId> for proto::Attempt {
    fn from(attempt: AttemptId) -> Self {
        Self { job: attempt.job.0, number: attempt.number }
    }
}

/// An absent attempt is that of job 0, which never exists.
impl From<Option<proto::Attempt>> for AttemptId {
    fn from(attempt: Option<proto::Attempt>) -> Self {
        let proto::Attempt { job, number } = attempt.unwrap_or_default();
        Self { job: JobId(job), number }
    }
}

pub fn exited(attempt: AttemptId, exit: Exit) -> proto::Exited {
    let interruption = match exit.interruption {
        Some(Interruption::TimeLimit) => proto::Interruption::TimeLimit,
        Some(Interruption::Stop) => proto::Interruption::Stop,
        Some(Interruption::OutOfMemory) => proto::Interruption::OutOfMemory,
        None => proto::Interruption::Unspecified,
    };
    proto::Exited {
        attempt: Some(attempt.into()),
        status: Some(match exit.status {
            ExitStatus::Code(code) => exited::Status::Code(code),
            ExitStatus::Signal(number) => exited::Status::Signal(number),
            ExitStatus::NotStarted(why) => exited::Status::NotStarted(why),
            ExitStatus::Lost(why) => exited::Status::Lost(why),
            ExitStatus::Refused(why) => exited::Status::Refused(why),
            ExitStatus::UserUnavailable(why) => exited::Status::Unwelcome(why),
        }),
        interruption: interruption.into(),
        at_ms: exit.at.0,
        ran_ms: exit.ran.map(|ran| ran.0),
        used: exit.usage.map(Into::into),
        fault: exit.fault,
    }
}

pub fn read_exited(exited: proto::Exited) -> (AttemptId, Exit) {
    let interruption = match exited.interruption() {
        proto::Interruption::TimeLimit => Some(Interruption::TimeLimit),
        proto::Interruption::Stop => Some(Interruption::Stop),
        proto::Interruption::OutOfMemory => Some(Interruption::OutOfMemory),
        proto::Interruption::Unspecified => None,
    };
    let status = match exited.status {
        Some(exited::Status::Code(code)) => ExitStatus::Code(code),
        Some(exited::Status::Signal(number)) => ExitStatus::Signal(number),
        Some(exited::Status::NotStarted(why)) => ExitStatus::NotStarted(short(why)),
        Some(exited::Status::Lost(why)) => ExitStatus::Lost(short(why)),
        Some(exited::Status::Refused(why)) => ExitStatus::Refused(short(why)),
        Some(exited::Status::Unwelcome(why)) => ExitStatus::UserUnavailable(short(why)),
        None => ExitStatus::Lost("its node did not say how it ended".into()),
    };
    let exit = Exit {
        status,
        interruption,
        at: Time(exited.at_ms),
        ran: exited.ran_ms.map(Millis),
        usage: exited.used.map(Into::into),
        fault: exited.fault.map(short),
    };
    (exited.attempt.into(), exit)
}

/// A reason that comes off the wire, cut to a length that is fit to store.
pub fn short(why: String) -> String {
    why.chars().take(MAX_REASON_CHARS).collect()
}

impl From<ResourceUsage> for proto::Used {
    fn from(used: ResourceUsage) -> Self {
        Self {
            cpu_ms: used.cpu.0,
            system_cpu_ms: used.system_cpu.0,
            peak_memory_mib: used.peak_memory.0,
            gpu_ms: used.gpu.map(|busy| busy.0),
            gpu_sampled_ms: used.gpu_sampled.map(|time| time.0),
            peak_gpu_memory_mib: used.peak_gpu_memory.map(|peak| peak.0),
            overshoot_mib: used.overshoot.map(|most| most.0),
        }
    }
}

impl From<proto::Used> for ResourceUsage {
    fn from(used: proto::Used) -> Self {
        Self {
            cpu: Millis(used.cpu_ms.max(0)),
            system_cpu: Millis(used.system_cpu_ms.max(0)),
            peak_memory: Memory(used.peak_memory_mib),
            gpu: used.gpu_ms.map(|busy| Millis(busy.max(0))),
            gpu_sampled: used.gpu_sampled_ms.map(|time| Millis(time.max(0))),
            peak_gpu_memory: used.peak_gpu_memory_mib.map(Memory),
            overshoot: used.overshoot_mib.map(Memory),
        }
    }
}

impl proto::CreateTokenReply {
    /// What to run on a node that is to join.
    pub fn command(&self) -> String {
        format!("ttagent --controller {} --token {}", self.address, self.token)
    }
}

impl From<Epoch> for proto::Epoch {
    fn from(epoch: Epoch) -> Self {
        Self { log: epoch.log.0, number: epoch.number }
    }
}

impl From<proto::Epoch> for Epoch {
    fn from(epoch: proto::Epoch) -> Self {
        Self { log: LogId(epoch.log), number: epoch.number }
    }
}

impl From<proto::frame::Frame> for proto::Frame {
    fn from(frame: proto::frame::Frame) -> Self {
        Self { frame: Some(frame) }
    }
}

impl TryFrom<&proto::Inventory> for DetectedNode {
    type Error = Invalid;

    fn try_from(inventory: &proto::Inventory) -> Result<Self, Invalid> {
        at_most(Gpus::whole(inventory.gpus.len() as u64), Gpus::MAX, "GPUs")?;
        let cards = inventory.gpus.iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
        Ok(Self {
            cores: at_most(Cores(inventory.millicores), Cores::MAX, "cores")?,
            memory: at_most(Memory(inventory.memory_mib), Memory::MAX, "of memory")?,
            gpus: DetectedGpus { cards, is_partial: inventory.gpu_fault.is_some() },
        })
    }
}

impl TryFrom<&proto::Card> for DetectedGpu {
    type Error = Invalid;

    fn try_from(card: &proto::Card) -> Result<Self, Invalid> {
        let gpu = Gpu {
            kind: card.r#type.parse()?,
            uuid: card.uuid.clone().map(short),
            memory: card.memory_mib.map(Memory),
            link_group: card.link_group.and_then(|group| group.try_into().ok()),
        };
        let role = match card.role() {
            proto::CardRole::Compute => GpuRole::Compute,
            proto::CardRole::MigInstance => GpuRole::MigInstance,
            proto::CardRole::Display => GpuRole::Display,
        };
        Ok(Self { gpu, role })
    }
}
