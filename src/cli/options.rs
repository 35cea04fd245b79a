//! A job's options, which stand on the command line or in its script.

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;

use crate::model::{
    Addresses, ArraySpec, Constraint, Cores, Dependency, Gpus, Invalid, JobOptions, Label,
    MailEvents, Memory, Millis, Name, Propagate, Ranking, Request, SignalSpec, Slowdown, Speeds,
    Time, invalid, parse_device, parse_gpu_request, quoted,
};
use crate::rpc::proto::{Mail, When, when};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PoolMemory {
    Allow,
    Never,
}

/// The value of `--time`, where `None` means that the user asked for no limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeLimit(pub Option<Millis>);

#[derive(Debug, Clone, Default, Args)]
pub struct Options {
    /// [default: the script's or command's name]
    #[arg(long, short = 'J', alias = "job-name")]
    pub name: Option<Name>,

    /// Cores [default: one per task, or the GPUs' share of the node]
    #[arg(
        long,
        value_name = "N",
        help_heading = "Resources, per node",
        overrides_with = "cpus_per_task"
    )]
    pub cpus: Option<Cores>,
    /// Cores for each task, in place of --cpus
    #[arg(long, short = 'c', value_name = "N", help_heading = "Resources, per node")]
    pub cpus_per_task: Option<Cores>,
    /// It can run on as few cores as this, for longer; only the lyapunov policy shrinks it
    #[arg(long, value_name = "N", help_heading = "Resources, per node")]
    pub min_cpus: Option<Cores>,
    /// As in 512M or 4G [default: in proportion to the cores]
    #[arg(long, value_name = "SIZE", help_heading = "Resources, per node")]
    pub mem: Option<Memory>,
    /// As in 2, a100:1, or 0.5 for half a card
    #[arg(long, short = 'G', visible_alias = "gpus-per-node", value_name = "[TYPE:]N", value_parser = parse_gpu_request, help_heading = "Resources, per node")]
    pub gpus: Option<(Option<Label>, Gpus)>,
    /// Slurm's spelling of --gpus
    #[arg(long, value_name = "gpu[:TYPE][:N]", value_parser = parse_gres, help_heading = "Resources, per node", overrides_with = "gpus")]
    pub gres: Option<(Option<Label>, Gpus)>,
    /// Only cards that have at least this much memory, as in 40G
    #[arg(long, value_name = "SIZE", help_heading = "Resources, per node")]
    pub gpu_memory: Option<Memory>,
    /// A counted device, as in sdr:1; may be repeated
    #[arg(long, value_name = "NAME:N", value_parser = parse_device, help_heading = "Resources, per node")]
    pub device: Vec<(Label, u32)>,
    /// Processes that the job will start on each node [default: 1]
    #[arg(long, alias = "ntasks-per-node", value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Resources, per node")]
    pub tasks_per_node: Option<u32>,

    /// Nodes, all leased together; the script runs on the first [default: 1]
    #[arg(long, short = 'N', value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Placement")]
    pub nodes: Option<u32>,
    /// GPU types or node tags, best first, as in h100,a100=a40; = ties
    #[arg(long, value_name = "RANKING", help_heading = "Placement")]
    pub prefer: Option<Ranking>,
    /// How fast it runs on each GPU type, as in h100=2.4,a100=1,t4=0.3. --time is at speed 1, and it uses no
    /// other type unless you add one such as '*=0.2'. This takes the place of --prefer
    #[arg(long, value_name = "TYPE=N,...", help_heading = "Placement")]
    pub speed: Option<Speeds>,
    /// GPU types or node tags that it must have, as in 'a100|h100'
    #[arg(long, short = 'C', value_name = "A|B", help_heading = "Placement")]
    pub constraint: Option<Constraint>,
    /// One or more of the cluster's named sets of nodes [default: the cluster's default]
    #[arg(
        long,
        short = 'p',
        value_name = "NAME",
        value_delimiter = ',',
        help_heading = "Placement"
    )]
    pub partition: Vec<Name>,
    /// Take every core of its nodes
    #[arg(long, help_heading = "Placement")]
    pub exclusive: bool,
    /// Accept GPUs of several types or sizes at once
    #[arg(long, help_heading = "Placement")]
    pub mix_gpus: bool,
    /// Whether memory may come from the node's pool [default: allow]
    #[arg(long, value_name = "WHEN", ignore_case = true, help_heading = "Placement")]
    pub pool_mem: Option<PoolMemory>,
    /// How much longer it runs on pooled memory: a number such as 1.2, a curve's name, or runtimes
    /// by local share as in 1=10m,0.5=14m [default: the cluster's]
    #[arg(long, value_name = "MODEL", value_parser = checked::<Slowdown>, help_heading = "Placement")]
    pub slowdown: Option<String>,

    /// Time limit, as in 90s, 2h30m or 1-00:00:00; a bare number is minutes [default: the cluster's, or none]
    #[arg(long, short = 't', value_name = "DURATION", value_parser = parse_limit, help_heading = "Scheduling")]
    pub time: Option<TimeLimit>,
    /// gold, silver, bronze or a class from the cluster file [default: silver]
    #[arg(long, short = 'q', value_name = "CLASS", help_heading = "Scheduling")]
    pub qos: Option<Label>,
    /// When you need it finished, as in 6h, 17:30 or 2025-03-01T09:00; it is not killed then
    #[arg(long, value_name = "WHEN", value_parser = parse_when, help_heading = "Scheduling")]
    pub deadline: Option<When>,
    /// Start no earlier than this
    #[arg(long, short = 'b', value_name = "WHEN", value_parser = parse_when, help_heading = "Scheduling")]
    pub begin: Option<When>,
    /// [default: the first that you belong to]
    #[arg(long, short = 'A', value_name = "NAME", help_heading = "Scheduling")]
    pub account: Option<Name>,
    /// Run many tasks, as in 1-100, 0-15:4 or 1,3,7; %N lets N run at once
    #[arg(long, short = 'a', value_name = "SPEC", value_parser = checked::<ArraySpec>, help_heading = "Scheduling")]
    pub array: Option<String>,
    /// after, afterok, afternotok, afterany or aftercorr with :ID, or singleton
    #[arg(long, short = 'd', value_name = "SPEC", value_parser = checked::<Dependency>, help_heading = "Scheduling")]
    pub dependency: Option<String>,
    /// Wait for `ttctl release`
    #[arg(long, short = 'H', help_heading = "Scheduling")]
    pub hold: bool,
    /// Run it again if its node fails
    #[arg(long, help_heading = "Scheduling")]
    pub requeue: bool,
    #[command(flatten)]
    pub job: JobOptions,

    /// Send this signal ahead of a time limit, move or preemption [default lead: 60 seconds]
    #[arg(long, value_name = "SIG[@SECONDS]", help_heading = "Running")]
    pub signal: Option<SignalSpec>,
    /// May hold %j (id), %A and %a (array and task), %x (name), %u and %N [default: ttcc-ID.out]
    #[arg(long, short = 'o', value_name = "PATH", help_heading = "Running")]
    pub output: Option<String>,
    /// [default: the same file as --output]
    #[arg(long, short = 'e', value_name = "PATH", help_heading = "Running")]
    pub error: Option<String>,
    /// [default: the current directory]
    #[arg(long, short = 'D', value_name = "DIR", help_heading = "Running")]
    pub chdir: Option<String>,
    /// Which of this shell's ulimits the job gets: ALL, NONE, or a list such as STACK,NOFILE
    /// [default: all but MEMLOCK]
    #[arg(long, value_name = "LIMITS", num_args = 0..=1, require_equals = true, default_missing_value = "ALL", help_heading = "Running")]
    pub propagate: Option<Propagate>,
    /// Where to send its mail; separate several addresses with commas [default: you]
    #[arg(long, value_name = "ADDRESS", help_heading = "Running")]
    pub mail_user: Option<Addresses>,
    /// When to send mail: BEGIN, END, FAIL, REQUEUE or ALL; TIME_LIMIT_90, _80 or _50 as its limit
    /// nears; ARRAY_TASKS for each task [default: END,FAIL if there is a --mail-user]
    #[arg(long, value_name = "EVENTS", help_heading = "Running")]
    pub mail_type: Option<MailEvents>,
}

impl Options {
    /// Returns these options, with the value from `base` for each that is not given here.
    pub fn over(self, base: Self) -> Self {
        let names_cores = self.cpus.is_some() || self.cpus_per_task.is_some();
        Self {
            name: self.name.or(base.name),
            cpus: if names_cores { self.cpus } else { base.cpus },
            cpus_per_task: if names_cores { self.cpus_per_task } else { base.cpus_per_task },
            min_cpus: self.min_cpus.or(base.min_cpus),
            mem: self.mem.or(base.mem),
            gpus: self.gpus.or(self.gres).or(base.gpus).or(base.gres),
            gres: None,
            gpu_memory: self.gpu_memory.or(base.gpu_memory),
            device: [base.device, self.device].concat(),
            tasks_per_node: self.tasks_per_node.or(base.tasks_per_node),
            nodes: self.nodes.or(base.nodes),
            prefer: self.prefer.or(base.prefer),
            speed: self.speed.or(base.speed),
            constraint: self.constraint.or(base.constraint),
            partition: if self.partition.is_empty() { base.partition } else { self.partition },
            exclusive: self.exclusive || base.exclusive,
            mix_gpus: self.mix_gpus || base.mix_gpus,
            pool_mem: self.pool_mem.or(base.pool_mem),
            slowdown: self.slowdown.or(base.slowdown),
            time: self.time.or(base.time),
            qos: self.qos.or(base.qos),
            deadline: self.deadline.or(base.deadline),
            begin: self.begin.or(base.begin),
            account: self.account.or(base.account),
            array: self.array.or(base.array),
            dependency: self.dependency.or(base.dependency),
            hold: self.hold || base.hold,
            requeue: self.requeue || base.requeue,
            job: self.job.over(base.job),
            signal: self.signal.or(base.signal),
            output: self.output.or(base.output),
            error: self.error.or(base.error),
            chdir: self.chdir.or(base.chdir),
            propagate: self.propagate.or(base.propagate),
            mail_user: self.mail_user.or(base.mail_user),
            mail_type: self.mail_type.or(base.mail_type),
        }
    }

    pub fn mail(&self) -> Option<Mail> {
        let events =
            self.mail_type.clone().or(self.mail_user.as_ref().map(|_| MailEvents::usual()))?;
        Some(Mail {
            to: self.mail_user.clone().unwrap_or_default().to_string(),
            events: events.to_string(),
        })
    }

    pub fn resources(&self) -> Result<Request, Invalid> {
        let (gpu_type, gpus) = self.gpus.clone().or(self.gres.clone()).unwrap_or_default();
        let tasks_per_node = self.tasks_per_node.unwrap_or(1);
        let request = Request {
            nodes: self.nodes.unwrap_or(1),
            tasks_per_node,
            cores: self.cpus.or(self.cpus_per_task.map(|cores| cores * tasks_per_node)),
            min_cores: self.min_cpus,
            memory: self.mem,
            gpus,
            gpu_type,
            gpu_memory: self.gpu_memory.filter(|&size| size > Memory::ZERO),
            mix_gpus: self.mix_gpus,
            devices: self.device.iter().cloned().collect(),
            constraint: self.constraint.clone().unwrap_or_default(),
            prefer: self.prefer.clone().unwrap_or_default(),
            speeds: self.speed.clone().unwrap_or_default(),
            pool_memory: self.pool_mem != Some(PoolMemory::Never),
            partitions: self.partition.clone(),
            exclusive: self.exclusive,
            ..Request::default()
        };
        check_request(&request)?;
        Ok(request)
    }
}

/// Refuses what no user can have meant.
pub fn check_request(request: &Request) -> Result<(), Invalid> {
    // Nothing would bound how many such jobs run at once.
    if request.cores == Some(Cores::ZERO) {
        return Err(invalid!("a job cannot run on 0 cores: ask for some, as in --cpus 0.5"));
    }
    // To Slurm it means all of a node's memory, and here it would mean none.
    if request.memory == Some(Memory::ZERO) {
        return Err(invalid!("a job cannot run in no memory: give a size, or leave --mem out"));
    }
    request.validate()
}

/// Checks text that the controller will parse, so that a mistake is reported where it was made.
pub fn checked<T: std::str::FromStr<Err = Invalid>>(text: &str) -> Result<String, Invalid> {
    text.parse::<T>().map(|_| text.into())
}

pub fn parse_limit(text: &str) -> Result<TimeLimit, Invalid> {
    Millis::parse_limit(text, Millis::minutes(1)).map(TimeLimit)
}

fn parse_gres(text: &str) -> Result<(Option<Label>, Gpus), Invalid> {
    match text.split_once(':').unwrap_or((text, "1")) {
        ("gpu", rest) => parse_gpu_request(rest)
            .or_else(|why| Ok((Some(rest.parse().map_err(|_| why)?), Gpus::ONE))),
        _ => Err(invalid!(
            "{} is not gpu[:TYPE][:N]: ask for other hardware with --device",
            quoted(text)
        )),
    }
}

pub fn parse_when(text: &str) -> Result<When, Invalid> {
    read_when(text.trim(), &jiff::Timestamp::now().to_zoned_datetime(TimeZone::system()))
        .map(|when| When { when: Some(when) })
        .ok_or_else(|| {
            invalid!(
                "{} is not a time: use a form such as 6h, now+90m, 17:30 or 2025-03-01T09:00",
                quoted(text)
            )
        })
}

/// Reads a duration from now, a time of day (its next occurrence) or a date. As in Slurm, the
/// number in `now+60` is seconds.
fn read_when(text: &str, now: &jiff::ZonedDateTime) -> Option<when::When> {
    let at = |stamp: jiff::Timestamp| when::When::AtMs(Time::from(stamp).0);
    let local = |time: jiff::civil::DateTime| {
        Some(at(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp()))
    };
    let after = |text, bare| Some(when::When::AfterMs(Millis::parse_in(text, bare).ok()?.0));
    if let Some(rest) = text.strip_prefix("now") {
        return after(if rest.is_empty() { "0" } else { rest.strip_prefix('+')? }, Millis::secs(1));
    } else if let Ok(stamp) = text.parse() {
        return Some(at(stamp));
    } else if text.matches('-').count() == 2 {
        return local(text.parse().ok()?);
    } else if !text.contains(':') || text.contains('-') {
        return after(text, Millis::minutes(1));
    }
    let time: jiff::civil::Time =
        format!("{}{text}", if text.find(':') == Some(1) { "0" } else { "" }).parse().ok()?;
    let day = if time > now.time() { now.date() } else { now.date().tomorrow().ok()? };
    local(day.to_datetime(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_duration_a_time_of_day_or_a_date() {
        let now: jiff::ZonedDateTime = "1970-01-01T12:00+01:00[+01:00]".parse().unwrap();
        let after = |secs: i64| when::When::AfterMs(secs * 1000);
        let at = |hours| when::When::AtMs(Millis::hours(hours).0);
        let cases = [
            ("6h", after(21_600)),
            ("5", after(300)),
            ("now+60", after(60)),
            ("17:00", at(16)),
            ("9:00", at(32)),
            ("1970-01-02", at(23)),
            ("1970-01-02T09:00Z", at(33)),
        ];
        for (text, when) in cases {
            assert_eq!(read_when(text, &now), Some(when), "{text}");
        }
        for bad in ["", "25:00", "1970-13-01", "now-5", "soon"] {
            assert_eq!(read_when(bad, &now), None, "{bad}");
        }
    }
}
