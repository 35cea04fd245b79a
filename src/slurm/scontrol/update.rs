//! `scontrol update`.

use super::pairs::Pairs;
use super::reservations;
use crate::cli::options::check_request;
use crate::model::{
    Cores, Gpus, Memory, Millis, Name, Request, Time, list_of_hosts, parse_flag, parse_nice, quoted,
};
use crate::rpc::Client;
use crate::rpc::proto::{Action, ControlNodeRequest, NodeAction, UpdateJobRequest, When};
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::ids::read_jobs;
use crate::slurm::job_row::JobRow;
use crate::slurm::request::{class_named, read_gpus};
use crate::slurm::values::{self, count, size};
use crate::slurm::{Outcome, Quit, connect, time};

pub async fn run(words: &[String]) -> Outcome {
    let mut client = connect().await?;
    let mut pairs = Pairs::read(words);
    if let Some(ids) = pairs.take(&["JobId", "Job"]) {
        for id in read_jobs([&*ids])? {
            let job = client.job(id).await?.job.unwrap_or_default();
            let mut pairs = Pairs::read(words);
            pairs.take(&["JobId", "Job"]);
            update_job(&mut client, &JobRow { job, id, ..JobRow::empty() }, pairs).await?;
        }
        Ok(())
    } else if let Some(name) = pairs.take(reservations::NAME_KEYS) {
        reservations::update(&mut client, &name, pairs).await
    } else if let Some(names) = pairs.take(&["NodeName", "Node"]) {
        update_nodes(&mut client, &names, pairs).await
    } else {
        Err(Quit::error(
            "give JobId=ID, NodeName=NAME or ReservationName=NAME; partitions are changed in the cluster file",
        ))
    }
}

async fn update_nodes(client: &mut Client, names: &str, mut pairs: Pairs) -> Outcome {
    let action = match &*pairs.take(&["State"]).unwrap_or_default().to_lowercase() {
        "drain" => NodeAction::Drain,
        "resume" | "undrain" | "idle" => NodeAction::Resume,
        _ => {
            return Err(Quit::error(
                "give State=DRAIN or State=RESUME; to end a node's jobs too, run `scancel --nodelist`",
            ));
        }
    };
    let reason = pairs.take(&["Reason"]).unwrap_or_default();
    pairs.finish("a node")?;
    for name in list_of_hosts(names)? {
        client
            .control_node(ControlNodeRequest {
                name: name.to_string(),
                action: action.into(),
                reason: reason.clone(),
            })
            .await?;
    }
    Ok(())
}

fn number(key: &str, text: &str) -> Outcome<u32> {
    text.parse()
        .map_err(|_| Quit::error(format!("{key} cannot be {}: use a whole number", quoted(text))))
}

fn flag(_: &str, text: &str) -> Outcome<bool> {
    Ok(parse_flag(text)?)
}

async fn update_job(client: &mut Client, row: &JobRow, mut pairs: Pairs) -> Outcome {
    let deadline = |key: &str, text: &str| {
        if text.is_empty() { Ok(When::default()) } else { time::future(key, text) }
    };
    let mut request = UpdateJobRequest {
        id: row.id.to_string(),
        time_limit_ms: read_limit(row, &mut pairs)?.map(|limit| limit.0),
        qos: pairs.take(&["QOS"]),
        name: pairs.take(&["JobName", "Name"]),
        account: pairs.take(&["Account"]),
        comment: pairs.take(&["Comment"]),
        dependency: pairs
            .take(&["Dependency"])
            .map(|text| if text == "0" { String::new() } else { text }),
        nice: pairs.read_with(&["Nice"], |_, text| {
            Ok(if text.is_empty() { 100 } else { parse_nice(text)? })
        })?,
        priority: pairs.read_with(&["Priority"], number)?,
        throttle: pairs.read_with(&["ArrayTaskThrottle"], number)?,
        deadline: pairs.read_with(&["Deadline"], deadline)?,
        begin: pairs.read_with(&["StartTime", "EligibleTime"], time::future)?,
        movable: pairs.read_with(&["Movable"], flag)?,
        preemptible: pairs.read_with(&["Preemptible"], flag)?,
        resources: None,
    };
    let old = Request::try_from(row.asked().clone())?;
    let mut new = old.clone();
    change_place(&mut new, &mut pairs)?;
    change_size(&mut new, row, &mut pairs)?;
    change_gpus(&mut new, &mut pairs)?;
    if let Some(name) = pairs.take(&["ReservationName"]) {
        let reservation = reservations::for_job(client, &name).await?;
        new.only_nodes = list_of_hosts(&reservation.nodes)?;
        request.account = Some(reservation.account);
        request.begin = Some(time::at(Time(reservation.start_ms)));
    }
    pairs.finish("a job")?;
    if new != old {
        check_request(&new)?;
        request.resources = Some((&new).into());
    }
    if let Some(name) = request.qos.take() {
        request.qos = Some(class_named(client, name).await?);
    }
    // To Slurm, a priority of 0 is a hold.
    if request.priority.take_if(|priority| *priority == 0).is_some() {
        client.control(row.id, Action::Hold).await?;
    }
    Ok(client.update(request).await?)
}

/// Zero stands for no limit. With a sign, the amount is added to the present limit or taken from it.
fn read_limit(row: &JobRow, pairs: &mut Pairs) -> Outcome<Option<Millis>> {
    if let Some(end) = pairs.read_with(&["EndTime"], time::future)? {
        let start = row
            .job
            .started_ms
            .ok_or_else(|| Quit::error("only a running job has an EndTime: give TimeLimit"))?;
        return Ok(end.resolve(time::now())?.map(|end| (end - Time(start)).max(Millis(1))));
    }
    let Some(text) = pairs.take(&["TimeLimit", "Time"]) else { return Ok(None) };
    let amount = values::limit(text.trim_start_matches(['+', '-']))?.unwrap_or_default();
    let changed =
        |by: i64| row.job.time_limit_ms.map_or(Millis::ZERO, |old| Millis((old + by).max(1)));
    Ok(Some(match text.chars().next() {
        Some('+') => changed(amount.0),
        Some('-') => changed(-amount.0),
        _ => amount,
    }))
}

fn change_place(request: &mut Request, pairs: &mut Pairs) -> Outcome {
    let hosts = |_: &str, list: &str| -> Outcome<Vec<Name>> {
        Ok(if list.is_empty() { Vec::new() } else { list_of_hosts(list)? })
    };
    if let Some(names) = pairs.take(&["Partition"]) {
        request.partitions = names.split(',').map(str::parse).collect::<Result<_, _>>()?;
    }
    if let Some(text) = pairs.take(&["Features"]) {
        request.constraint = text.replace(',', "&").parse()?;
    }
    if let Some(text) = pairs.take(&["Prefer"]) {
        request.prefer = text.replace('|', "=").parse()?;
    }
    if let Some(names) = pairs.read_with(&["ReqNodeList", "NodeList"], hosts)? {
        request.only_nodes = names;
    }
    if let Some(names) = pairs.read_with(&["ExcNodeList"], hosts)? {
        request.excluded_nodes = names;
    }
    if let Some(text) = pairs.take(&["OverSubscribe", "Shared"]) {
        request.exclusive = !(text.eq_ignore_ascii_case("ok") || parse_flag(&text)?);
    }
    if let Some(allowed) = pairs.read_with(&["PoolMemory"], flag)? {
        request.pool_memory = allowed;
    }
    Ok(())
}

/// Nodes come first and memory last, since Slurm counts each by those before it.
fn change_size(request: &mut Request, row: &JobRow, pairs: &mut Pairs) -> Outcome {
    let least = |key: &str, text: &str| count(key, text.split('-').next().unwrap_or_default());
    if let Some(nodes) = pairs.read_with(&["NumNodes", "ReqNodes"], least)? {
        request.nodes = nodes;
    }
    let per_node = |total: u32| total.div_ceil(request.nodes);
    let tasks = pairs
        .read_with(&["TasksPerNode"], count)?
        .or(pairs.read_with(&["NumTasks"], count)?.map(per_node));
    let cpus_per_task = pairs.read_with(&["CPUsPerTask"], count)?;
    let cpus = pairs
        .read_with(&["MinCPUsNode"], count)?
        .or(pairs.read_with(&["NumCPUs", "ReqProcs"], least)?.map(per_node));
    request.tasks_per_node = tasks.unwrap_or(request.tasks_per_node);
    let by_tasks = tasks.or(cpus_per_task).map(|_| {
        request.tasks_per_node.saturating_mul(cpus_per_task.unwrap_or(row.cpus_per_task()))
    });
    if let Some(cpus) = cpus.or(by_tasks) {
        request.cores = Some(Cores::whole(cpus.into()));
    }

    let kept_per_cpu =
        row.slurm().memory_per_cpu_mib.map(Memory).filter(|_| cpus.or(by_tasks).is_some());
    let memory_per_node = pairs.read_with(&["MinMemoryNode"], size)?;
    let memory_per_cpu = pairs.read_with(&["MinMemoryCPU"], size)?.or(kept_per_cpu);
    let whole_cpus =
        request.cores.map_or(request.tasks_per_node, |cores| cores.0.div_ceil(Cores::ONE.0) as u32);
    if let Some(memory) = memory_per_node.or(memory_per_cpu.map(|each| each * whole_cpus)) {
        // To Slurm, no memory means all of a node's.
        request.all_memory = memory == Memory::ZERO;
        request.memory = Some(memory).filter(|_| !request.all_memory);
    }
    Ok(())
}

fn change_gpus(request: &mut Request, pairs: &mut Pairs) -> Outcome {
    for (keys, is_total) in [(&["Gres", "TresPerNode"][..], false), (&["TresPerJob"], true)] {
        let Some(list) = pairs.take(keys) else { continue };
        let mut devices = Vec::new();
        let (counts, gpu_type) = read_gpus(
            &ParsedArgs(vec![("gres", if list.is_empty() { "none".into() } else { list })]),
            &mut devices,
        )?;
        let gpus = counts.per_node.unwrap_or(0);
        request.gpus =
            Gpus::whole(if is_total { gpus.div_ceil(request.nodes) } else { gpus }.into());
        request.gpu_type = gpu_type;
        request.devices = devices.into_iter().collect();
    }
    if let Some(memory) = pairs.read_with(&["GpuMemory"], size)? {
        request.gpu_memory = Some(memory).filter(|&memory| memory > Memory::ZERO);
    }
    if let Some(text) = pairs.take(&["Speed"]) {
        request.speeds = text.parse()?;
    }
    if let Some(allowed) = pairs.read_with(&["MixGpus"], flag)? {
        request.mix_gpus = allowed;
    }
    Ok(())
}
