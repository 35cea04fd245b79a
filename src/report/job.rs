//! Formats a job's fields for people to read.

use std::collections::BTreeMap;

use super::{Table, efficiency};
use crate::model::{ArraySpec, Cores, Gpus, Memory, Millis, TaskSet, Time};
use crate::rpc::proto::{self, Clock, Job};

/// Longer names and lists are cut in the queue. `show` has them whole.
const MAX_CELL_CHARS: usize = 32;

pub fn tasks(text: &str) -> TaskSet {
    text.parse::<ArraySpec>().map(|spec| spec.tasks).unwrap_or_default()
}

pub fn task_count(text: &str) -> u64 {
    tasks(text).len()
}

pub fn gpus_held(job: &Job) -> BTreeMap<&str, Gpus> {
    let mut held = BTreeMap::new();
    for share in job.leases.iter().flat_map(|lease| &lease.gpus) {
        *held.entry(share.r#type.as_str()).or_default() += Gpus(share.thousandths.into());
    }
    held
}

pub fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into(),
    }
}

fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

/// Formats the GPUs that the job holds, or else those that it asks for.
pub fn gpus(job: &Job) -> String {
    match &job.resources {
        Some(asked) if job.leases.is_empty() && asked.gpu_thousandths > 0 => {
            let kind = asked.gpu_type.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
            format!("{kind}{}", Gpus(asked.gpu_thousandths) * asked.nodes)
        }
        _ => joined(gpus_held(job).iter().map(|(kind, amount)| format!("{kind}:{amount}")), "+"),
    }
}

/// Formats the memory that the job holds, local and then pooled, or else what it asks for.
pub fn memory(job: &Job) -> String {
    let held = |part: fn(&proto::Lease) -> u64| Memory(job.leases.iter().map(part).sum());
    let asked =
        job.resources.as_ref().and_then(|asked| Some(Memory(asked.memory_mib?) * asked.nodes));
    if job.leases.is_empty() {
        return asked.map(|size| size.to_string()).unwrap_or_default();
    }
    let local = held(|lease| lease.local_memory_mib);
    let pooled = held(|lease| lease.pool_memory_mib);
    if pooled == Memory::ZERO { local.to_string() } else { format!("{local}+{pooled} pooled") }
}

fn slowdown(job: &Job) -> Option<String> {
    let model = job.slowdown.as_ref().map(|model| match model.parse::<f64>() {
        Ok(_) => format!("{model} if wholly pooled"),
        Err(_) => model.clone(),
    });
    let now = job.stretch.filter(|&stretch| stretch > 1.0);
    let now = now.map(|stretch| format!("{stretch:.3} on its lease"));
    model.into_iter().chain(now).reduce(|model, now| format!("{model}; {now}"))
}

fn limit(job: &Job) -> Option<String> {
    let asked = Millis(job.time_limit_ms?);
    Some(match job.attempt_limit_ms.map(Millis).filter(|&limit| limit != asked) {
        Some(limit) => format!("{asked}; {limit} for this attempt"),
        None => asked.to_string(),
    })
}

pub fn nodes(job: &Job) -> String {
    joined(job.leases.iter().map(|lease| lease.node.clone()), ",")
}

pub fn ran(job: &Job, clock: Clock) -> Option<Millis> {
    job.started_ms.map(|start| Time(job.finished_ms.unwrap_or(clock.now_ms)) - Time(start))
}

/// Formats a waiting job's start: `by 14:05` if it is guaranteed, and `~Tue 09:00` if it is an
/// estimate.
pub fn expected_start(job: &Job, clock: Clock) -> Option<String> {
    let time = job.guaranteed_start_ms.or(job.expected_start_ms)?;
    Some(match (job.guaranteed_start_ms.is_some(), clock.is_virtual) {
        (true, true) => format!("within {}", Millis(time - clock.now_ms)),
        (false, true) => format!("in ~{}", Millis(time - clock.now_ms)),
        (true, false) => format!("by {}", brief_moment(Time(time), clock)),
        (false, false) => format!("~{}", brief_moment(Time(time), clock)),
    })
}

/// Formats a time to the minute, with the day only if that is not today.
pub fn brief_moment(time: Time, clock: Clock) -> String {
    let local = |millis| {
        Some(
            jiff::Timestamp::from_millisecond(millis)
                .ok()?
                .to_zoned_datetime(jiff::tz::TimeZone::system()),
        )
    };
    match local(time.0).zip(local(clock.now_ms)).filter(|_| !clock.is_virtual) {
        Some((then, now)) if then.date() == now.date() => then.strftime("%H:%M").to_string(),
        Some((then, _)) if (0..Millis::hours(6 * 24).0).contains(&(time.0 - clock.now_ms)) => {
            then.strftime("%a %H:%M").to_string()
        }
        Some((then, _)) => then.strftime("%F %H:%M").to_string(),
        None => format!("{}s", time.seconds()),
    }
}

pub const DROPPED: &str = "cancelled before it started";

pub fn details(job: &Job, clock: Clock) -> Table {
    let time = |millis: Option<i64>| millis.map(|millis| moment(Time(millis), clock));
    let counted = |count: u32| (count > 0).then(|| count.to_string());
    let asked = job.resources.clone().unwrap_or_default();
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let files = job.files.as_ref();
    let ranking = unless_empty(&asked.prefer).filter(|_| asked.speeds.is_empty());
    let rows = [
        ("Name", Some(job.name.clone())),
        ("User", Some(job.user.clone())),
        ("Account", job.account.clone()),
        ("Charged to", job.charged_account.clone()),
        ("QoS", Some(job.qos.clone())),
        ("Priority", counted(job.priority)),
        ("Nice", job.nice.filter(|&nice| nice != 0).map(|nice| nice.to_string())),
        (
            "Preemptible",
            job.preemptible
                .then(|| if job.no_requeue { "yes, and then it ends" } else { "yes" }.into()),
        ),
        ("Partition", Some(job.partition.clone()).filter(|_| !asked.partitions.is_empty())),
        ("State", Some(job.state_name().into())),
        ("Reason", job.reason.clone()),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        ("Tasks", job.array.as_ref().map(progress)),
        ("Dependency", job.dependency.clone()),
        ("Asks for", Some(request(&asked))),
        ("Requires", unless_empty(&asked.constraint)),
        ("Speeds", unless_empty(&asked.speeds)),
        ("Prefers", ranking.clone()),
        ("Rank", job.rank.zip(ranking).map(|(rank, ranking)| choice(rank, &ranking))),
        ("Trade", job.trade.clone()),
        ("Slowdown", slowdown(job)),
        ("Time limit", limit(job)),
        ("Deadline", time(job.deadline_ms)),
        ("Submitted", time(Some(job.submitted_ms))),
        ("Not before", time(job.begin_ms)),
        ("Reserved for", time(job.reserved_start_ms)),
        ("Starts by", time(job.guaranteed_start_ms)),
        ("Started", time(job.started_ms)),
        ("Finished", time(job.finished_ms)),
        ("Ran for", ran(job, clock).map(|ran| ran.to_string())),
        ("Using", job.activity.as_ref().map(efficiency::activity)),
        ("Used", job.used.map(used)),
        (
            "Overshoot",
            job.used.and_then(|used| used.overshoot_mib).filter(|&mib| mib > 0).map(|mib| {
                format!("up to {} on the wrong side of its lease, local or pooled", Memory(mib))
            }),
        ),
        ("Restarts", counted(job.restarts)),
        ("Moves", counted(job.moves)),
        ("Directory", files.map(|files| files.directory.clone())),
        ("Output", files.map(|files| files.output.clone())),
        (
            "Errors",
            files.filter(|files| files.error != files.output).map(|files| files.error.clone()),
        ),
    ];
    let number =
        job.number.filter(|_| job.id.contains('_')).map(|number| format!(" (number {number})"));
    let mut table = Table::new(["Job".into(), format!("{}{}", job.id, number.unwrap_or_default())]);
    for (label, value) in rows {
        if let Some(value) = value {
            table.row([label, &value]);
        }
        if label == "Prefers" {
            for held in &job.leases {
                table.row(["Lease", &lease(held)]);
            }
        }
    }
    table
}

/// Formats a time as local time or, on a virtual clock, as seconds on the trace's axis.
pub fn moment(time: Time, clock: Clock) -> String {
    match jiff::Timestamp::from_millisecond(time.0) {
        Ok(stamp) if !clock.is_virtual => {
            stamp.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
        }
        _ => format!("{}s", time.seconds()),
    }
}

fn choice(rank: u32, ranking: &str) -> String {
    match ranking.split(',').nth((rank as usize).saturating_sub(1)) {
        Some(tier) => format!("{rank} ({tier})"),
        None => format!("{rank} (none of its preferences)"),
    }
}

fn progress(array: &proto::Array) -> String {
    let sets = [
        ("completed", &array.completed),
        ("failed", &array.failed),
        ("cancelled", &array.cancelled),
    ];
    let ended = sets
        .into_iter()
        .filter(|(_, set)| !set.is_empty())
        .map(|(word, set)| format!("{word} {set}"));
    joined([array.all.clone()].into_iter().chain(ended), "; ")
}

fn used(used: proto::Used) -> String {
    let gpu = used.gpu_ms.zip(used.peak_gpu_memory_mib);
    let gpu =
        gpu.map(|(busy, peak)| format!("; {} of GPU, {} at its peak", Millis(busy), Memory(peak)));
    format!(
        "{} of CPU, {} at its peak{}",
        Millis(used.cpu_ms),
        Memory(used.peak_memory_mib),
        gpu.unwrap_or_default()
    )
}

pub fn cores(millicores: u64) -> String {
    format!("{} core{}", Cores(millicores), if millicores == Cores::ONE.0 { "" } else { "s" })
}

pub fn devices(devices: &BTreeMap<String, u32>) -> impl Iterator<Item = String> {
    devices.iter().map(|(name, count)| format!("{count} {name}"))
}

fn request(asked: &proto::Resources) -> String {
    let kind = asked.gpu_type.as_ref().map(|kind| format!(" {kind}")).unwrap_or_default();
    let plural = if asked.gpu_thousandths == Gpus::ONE.0 { "" } else { "s" };
    let size = asked
        .gpu_memory_mib
        .map(|size| format!(" of {} or more", Memory(size)))
        .unwrap_or_default();
    let parts = [
        (asked.gpu_thousandths > 0)
            .then(|| format!("{}{kind} GPU{plural}{size}", Gpus(asked.gpu_thousandths))),
        Some(asked.millicores.map_or("default cores".into(), cores)),
        asked.min_millicores.map(|least| format!("or as few as {}", Cores(least))),
        Some(asked.memory_mib.map_or("default memory".into(), |size| Memory(size).to_string())),
    ];
    let each = joined(parts.into_iter().flatten().chain(devices(&asked.devices)), ", ");
    if asked.nodes > 1 { format!("{} nodes, each with {each}", asked.nodes) } else { each }
}

fn lease(lease: &proto::Lease) -> String {
    let pooled = (lease.pool_memory_mib > 0)
        .then(|| format!("{} from the pool", Memory(lease.pool_memory_mib)));
    let cards = lease.gpus.iter().map(|share| match Gpus(share.thousandths.into()) {
        Gpus::ONE => format!("GPU {} ({})", share.index, share.r#type),
        part => format!("{part} of GPU {} ({})", share.index, share.r#type),
    });
    let local = format!(
        "{}{}",
        Memory(lease.local_memory_mib),
        if pooled.is_some() { " local" } else { "" }
    );
    let parts = [cores(lease.millicores), local].into_iter().chain(pooled);
    format!("{}: {}", lease.node, joined(parts.chain(cards).chain(devices(&lease.devices)), ", "))
}

/// The account, or else `maintenance` with any reason.
pub fn reserved_for(reservation: &proto::Reservation) -> String {
    match reservation.maintenance.as_deref() {
        None => reservation.account.clone(),
        Some("") => "maintenance".into(),
        Some(reason) => format!("maintenance: {reason}"),
    }
}

/// What a reservation keeps on each of its nodes.
pub fn reserved_part(reservation: &proto::Reservation) -> String {
    let part = joined(devices(&reservation.devices).chain(reservation.millicores.map(cores)), ", ");
    if part.is_empty() { "all".into() } else { part }
}
