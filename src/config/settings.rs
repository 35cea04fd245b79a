//! The `[scheduler]`, `[hooks]`, `[gpus]`, `[mail]`, `[slowdowns]` and `[lyapunov]` tables.

use super::sharing;
use super::table::TomlItem;
use crate::model::{
    Addresses, GpuSettings, Hooks, Invalid, LyapunovWeight, MAX_NODES, MAX_TASKS, MailSettings,
    Millis, Settings, Slowdown, Speed, Speeds, expand_hosts, invalid,
};
use crate::sched::PolicyKind;

const MAX_CURVES: usize = 256;
/// The largest scale factor for slowdowns.
pub const MAX_SCALE: f64 = 100.0;

/// Returns the policy, if the table names one.
pub fn read_scheduler(
    item: &TomlItem,
    settings: &mut Settings,
) -> Result<Option<PolicyKind>, Invalid> {
    let table = item.table(&[
        "policy",
        "max_wait",
        "kill_wait",
        "unkillable_timeout",
        "assumed_time",
        "default_time",
        "max_time",
        "default_mem_per_cpu",
        "default_cpus_per_gpu",
        "migration",
        "move_cost",
        "move_interval",
        "max_chain",
        "max_suspensions",
        "price_gpu_types",
        "batch_window",
        "fair_share_weight",
        "fair_share_half_life",
        "max_running_jobs_per_user",
        "max_gpus_per_user",
        "strict_accounts",
        "gpu_cost",
        "speeds",
        "budget_period",
        "admins",
        "trusted_nodes",
        "node_timeout",
        "max_retries",
        "max_array_size",
        "max_jobs_per_user",
        "max_processes",
        "keep_history",
        "placement",
        "slowdown",
        "slowdown_scale",
        "seed",
    ])?;
    table.set("max_wait", &mut settings.max_wait, TomlItem::duration)?;
    table.set("kill_wait", &mut settings.kill_wait, TomlItem::duration)?;
    table.set(
        "unkillable_timeout",
        &mut settings.unkillable_timeout,
        TomlItem::at_least_a_second,
    )?;
    table.set("assumed_time", &mut settings.assumed_time, TomlItem::positive_duration)?;
    settings.default_time = table.optional("default_time", TomlItem::positive_duration)?;
    settings.max_time = table.optional("max_time", TomlItem::positive_duration)?;
    if settings.max_time.is_some() && settings.default_time > settings.max_time {
        return Err(table.require("default_time")?.error("it is over max_time: lower it"));
    }
    settings.default_mem_per_cpu = table.optional("default_mem_per_cpu", TomlItem::parse)?;
    settings.default_cpus_per_gpu = table.optional("default_cpus_per_gpu", TomlItem::parse)?;
    table.set("migration", &mut settings.migration, TomlItem::flag)?;
    table.set("move_cost", &mut settings.move_cost, TomlItem::duration)?;
    table.set("move_interval", &mut settings.move_interval, TomlItem::duration)?;
    table.set("max_chain", &mut settings.max_chain, |item| item.number(1, 32))?;
    table.set("max_suspensions", &mut settings.max_suspensions, |item| item.number(0, 1000))?;
    table.set("price_gpu_types", &mut settings.price_gpu_types, TomlItem::flag)?;
    table.set("batch_window", &mut settings.batch_window, TomlItem::duration)?;
    table
        .set("fair_share_weight", &mut settings.fair_share_weight, |item| item.number(0.0, 64.0))?;
    table.set(
        "fair_share_half_life",
        &mut settings.fair_share_half_life,
        TomlItem::positive_duration,
    )?;
    sharing::read_defaults(&table, settings)?;
    table.set("speeds", &mut settings.speeds, site_speeds)?;
    table.set("admins", &mut settings.admins, TomlItem::list)?;
    for hosts in table.repeated("trusted_nodes") {
        settings.trusted_nodes.extend(hosts.read(expand_hosts)?);
        if settings.trusted_nodes.len() > MAX_NODES {
            return Err(hosts.error(format!("name at most {MAX_NODES} nodes")));
        }
    }
    table.set("node_timeout", &mut settings.node_timeout, TomlItem::at_least_a_second)?;
    table.set("max_retries", &mut settings.max_retries, |item| item.number(0, 1000))?;
    table.set("max_array_size", &mut settings.max_array_size, |item| item.number(1, MAX_TASKS))?;
    table.set("max_jobs_per_user", &mut settings.max_jobs_per_user, |item| {
        item.number(1, u32::MAX)
    })?;
    table.set("max_processes", &mut settings.max_processes, |item| item.number(1, 1 << 22))?;
    settings.keep_history = table.optional("keep_history", TomlItem::at_least_a_second)?;
    table.set("placement", &mut settings.placement, TomlItem::parse)?;
    settings.slowdown = table.optional("slowdown", TomlItem::parse)?;
    if let Some(item) = table.get("slowdown") {
        // Looking up the default curve checks that its name is known.
        settings.curve(None, 0).map_err(|why| item.error(why))?;
    }
    table
        .set("slowdown_scale", &mut settings.slowdown_scale, |item| item.number(0.0, MAX_SCALE))?;
    table.set("seed", &mut settings.seed, |item| item.number(0, u64::MAX))?;
    table.optional("policy", TomlItem::parse)
}

fn site_speeds(item: &TomlItem) -> Result<Speeds, Invalid> {
    let read = |speed: &TomlItem| speed.number(Speed::LEAST, Speed::MOST).map(Speed::near);
    let speeds = Speeds::new(sharing::by_gpu_type(item, read)?, Some(Speed::ONE));
    Ok(speeds.map(|speed| speed.min(Speed::ONE)))
}

pub fn read_hooks(item: &TomlItem, hooks: &mut Hooks) -> Result<(), Invalid> {
    let table = item.table(&[
        "prolog",
        "epilog",
        "health",
        "job_end",
        "pool_grant",
        "pool_release",
        "health_interval",
        "timeout",
    ])?;
    hooks.prolog = table.optional("prolog", TomlItem::absolute_path)?;
    hooks.epilog = table.optional("epilog", TomlItem::absolute_path)?;
    hooks.health = table.optional("health", TomlItem::absolute_path)?;
    hooks.job_end = table.optional("job_end", TomlItem::absolute_path)?;
    hooks.pool_grant = table.optional("pool_grant", TomlItem::absolute_path)?;
    hooks.pool_release = table.optional("pool_release", TomlItem::absolute_path)?;
    table.set("health_interval", &mut hooks.health_interval, TomlItem::at_least_a_second)?;
    table.set("timeout", &mut hooks.timeout, TomlItem::at_least_a_second)
}

pub fn read_gpus(item: &TomlItem, gpus: &mut GpuSettings) -> Result<(), Invalid> {
    let table =
        item.table(&["foreign_memory", "ignore_processes", "idle_warning", "idle_limit"])?;
    table.set("foreign_memory", &mut gpus.foreign_memory, TomlItem::parse)?;
    table.set("ignore_processes", &mut gpus.ignore_processes, TomlItem::list)?;
    let unless_zero =
        |item: &TomlItem| Ok(Some(item.duration()?).filter(|&time| time > Millis::ZERO));
    table.set("idle_warning", &mut gpus.idle_warning, unless_zero)?;
    table.set("idle_limit", &mut gpus.idle_limit, unless_zero)
}

pub fn read_mail(item: &TomlItem, mail: &mut MailSettings) -> Result<(), Invalid> {
    let table = item.table(&["program", "domain", "admin"])?;
    mail.program = table.optional("program", TomlItem::absolute_path)?;
    mail.domain = table.optional("domain", |item| {
        item.read(|domain| match format!("user@{domain}").parse::<Addresses>() {
            Ok(_) if !domain.contains(',') => Ok(domain.into()),
            _ => Err(invalid!("give what follows the @ in an address, as in example.org")),
        })
    })?;
    table.set("admin", &mut mail.admin, TomlItem::parse)
}

pub fn read_lyapunov(item: &TomlItem, weight: &mut LyapunovWeight) -> Result<(), Invalid> {
    let table = item.table(&["v", "v_min", "v_max", "q_max"])?;
    let value = |item: &TomlItem| item.number(1e-9, 1e9);
    table.set("v_min", &mut weight.least, value)?;
    table.set("v_max", &mut weight.most, value)?;
    table.set("q_max", &mut weight.target_queue, |item| item.number(1, u32::MAX))?;
    if weight.least > weight.most {
        return Err(item.error(format!(
            "v_min is {} and v_max is {}: put them in order",
            weight.least, weight.most
        )));
    }
    if let Some(fixed) = table.optional("v", value)? {
        *weight = weight.fixed(fixed);
    }
    Ok(())
}

/// Reads one entry of `[slowdowns]`.
pub fn read_curve(name: &str, item: &TomlItem, settings: &mut Settings) -> Result<(), Invalid> {
    let Ok(Slowdown::Named(name)) = name.parse() else {
        return Err(item.error("--slowdown could not name this curve: use a word other than mix"));
    };
    let Slowdown::Curve(curve) = item.parse()? else {
        return Err(item.error("give a number, cubic:C0:C1:C2:C3, or runtimes as in 1=10m,0.5=14m"));
    };
    if settings.curves.insert(name, curve).is_some() || settings.curves.len() > MAX_CURVES {
        return Err(item.error(format!("use at most {MAX_CURVES} curves, each with its own name")));
    }
    Ok(())
}
