//! The settings by which a cluster is shared: `[account]`, `[user]` and `[qos]`, and nodes' owners.

use std::collections::BTreeMap;

use super::table::{TomlItem, TomlTable};
use crate::model::{
    Access, Account, GpuHours, Gpus, GuestRule, Guests, Invalid, Label, Limits, Members, Name,
    QosClass, Quota, Settings, expand_hosts, quoted, suggestion,
};

const MAX_CLASSES: usize = 64;
const MAX_GPU_TYPES: usize = 256;

/// The keys that `[account.NAME]` and `[user.NAME]` have in common.
const QUOTA_KEYS: [&str; 6] =
    ["shares", "max_running_jobs", "max_gpus", "max_gpus_by_type", "gpu_hours", "budget_period"];

/// The keys under which a table gives its limits on running jobs and on GPUs.
struct LimitKeys {
    jobs: &'static str,
    gpus: &'static str,
}

const OWN_LIMITS: LimitKeys = LimitKeys { jobs: "max_running_jobs", gpus: "max_gpus" };
const LIMITS_PER_USER: LimitKeys =
    LimitKeys { jobs: "max_running_jobs_per_user", gpus: "max_gpus_per_user" };

/// Reads the keys of `[scheduler]` that are about sharing.
pub fn read_defaults(table: &TomlTable, settings: &mut Settings) -> Result<(), Invalid> {
    settings.user_quota.limits = limits(table, LIMITS_PER_USER, Limits::default())?;
    table.set("budget_period", &mut settings.user_quota.budget.period, TomlItem::parse)?;
    table.set("strict_accounts", &mut settings.strict_accounts, TomlItem::flag)?;
    table.set("gpu_cost", &mut settings.gpu_cost, |item| {
        by_gpu_type(item, |cost| cost.number(0.0, 1000.0))
    })
}

pub fn read_account(name: &str, item: &TomlItem, settings: &mut Settings) -> Result<(), Invalid> {
    let table = item.table(&[&["users", "groups", "may_reserve"], &QUOTA_KEYS[..]].concat())?;
    let default = Quota { budget: settings.user_quota.budget, ..Quota::default() };
    let account = Account {
        is_declared: true,
        members: members(&table)?,
        may_reserve: table.optional("may_reserve", TomlItem::flag)?.unwrap_or_default(),
        quota: quota(&table, default)?,
    };
    settings.accounts.insert(name.into(), account);
    Ok(())
}

pub fn read_user(name: &str, item: &TomlItem, settings: &mut Settings) -> Result<(), Invalid> {
    let quota = quota(&item.table(&QUOTA_KEYS)?, settings.user_quota.clone())?;
    settings.users.insert(name.into(), quota);
    Ok(())
}

/// Changes a built-in class, or adds one that starts from silver's built-in values.
pub fn read_class(name: &str, item: &TomlItem, settings: &mut Settings) -> Result<(), Invalid> {
    let table = item.table(&[
        "weight",
        "deadline_factor",
        "decay",
        "prefer",
        "open",
        "users",
        "groups",
        "accounts",
        "preemptible",
        "usage_factor",
        "max_time",
        LIMITS_PER_USER.jobs,
        LIMITS_PER_USER.gpus,
    ])?;
    let name: Label = name.parse().map_err(|why| item.error(why))?;
    let at = settings.find_class(&name).map_or(settings.classes.len(), |id| id.0.into());
    if at == MAX_CLASSES {
        return Err(item.error(format!("use at most {MAX_CLASSES} classes")));
    } else if at == settings.classes.len() {
        let silver = Settings::default().class(Settings::DEFAULT_CLASS).clone();
        settings.classes.push(QosClass { name, ..silver });
    }
    let class = &mut settings.classes[at];
    table.set("weight", &mut class.weight, |item| item.number(0.001, 1000.0))?;
    table.set("deadline_factor", &mut class.deadline_factor, |item| item.number(1.0, 1000.0))?;
    table.set("decay", &mut class.decay, TomlItem::positive_duration)?;
    table.set("prefer", &mut class.prefer, TomlItem::parse)?;
    table.set("preemptible", &mut class.preemptible, TomlItem::flag)?;
    if class.preemptible {
        class.usage_factor = QosClass::PREEMPTIBLE_USAGE_FACTOR;
    }
    table.set("usage_factor", &mut class.usage_factor, |item| item.number(0.0, 1000.0))?;
    class.max_time = table.optional("max_time", TomlItem::positive_duration)?;
    class.user_limits = limits(&table, LIMITS_PER_USER, Limits::default())?;

    // Naming who may use a class closes it to everyone else, unless `open` says otherwise.
    let nobody = Access::Only { members: Members::default(), accounts: Vec::new() };
    match (table.optional("open", TomlItem::flag)?, access(&table)?) {
        (Some(true), _) => class.access = Access::Everyone,
        (_, Some(named)) => class.access = named,
        (Some(false), None) => class.access = nobody,
        (None, None) => {}
    }
    Ok(())
}

/// Reads what each `[[node]]` table says of its owner and its guests.
pub fn read_owners(items: &[TomlItem], settings: &mut Settings) -> Result<(), Invalid> {
    for item in items {
        let table = item.table(&super::nodes::NODE_KEYS)?;
        let guests = table.optional("guests", TomlItem::parse)?.unwrap_or_default();
        let max_time = table.optional("guest_max_time", TomlItem::positive_duration)?;
        let Some(owner) = table.optional("owner", TomlItem::parse::<Name>)? else {
            if let Some(item) = table.get("guests").or(table.get("guest_max_time")) {
                return Err(item.error(
                    "only a node with an owner has guests: give it one, or remove the key",
                ));
            }
            continue;
        };
        settings.accounts.entry(owner.clone()).or_default();
        if guests != Guests::Any || max_time.is_some() {
            let nodes = table.require("name")?.read(expand_hosts)?;
            settings.guest_rules.push(GuestRule { owner, nodes, guests, max_time });
        }
    }
    Ok(())
}

/// Who may use a class or a partition, if its table names anyone.
pub fn access(table: &TomlTable) -> Result<Option<Access>, Invalid> {
    if ["users", "groups", "accounts"].iter().all(|key| table.get(key).is_none()) {
        return Ok(None);
    }
    let accounts = table.optional("accounts", TomlItem::list)?.unwrap_or_default();
    Ok(Some(Access::Only { members: members(table)?, accounts }))
}

pub fn known_class(item: &TomlItem, settings: &Settings) -> Result<Label, Invalid> {
    let name: Label = item.parse()?;
    if settings.find_class(&name).is_none() {
        let remedy = suggestion(&name, settings.classes.iter().map(|class| &*class.name));
        return Err(item.error(format!("no [qos] class is named {}; {remedy}", quoted(&name))));
    }
    Ok(name)
}

fn quota(table: &TomlTable, mut quota: Quota) -> Result<Quota, Invalid> {
    table.set("shares", &mut quota.shares, |item| item.number(0.001, 1e9))?;
    quota.limits = limits(table, OWN_LIMITS, quota.limits)?;
    table.set("max_gpus_by_type", &mut quota.gpus_by_type, |item| by_gpu_type(item, gpus))?;
    quota.budget.most = table.optional("gpu_hours", |item| item.number(0.0, 1e12))?.map(GpuHours);
    table.set("budget_period", &mut quota.budget.period, TomlItem::parse)?;
    Ok(quota)
}

fn limits(table: &TomlTable, keys: LimitKeys, default: Limits) -> Result<Limits, Invalid> {
    Ok(Limits {
        jobs: table.optional(keys.jobs, |item| item.number(1, u32::MAX))?.or(default.jobs),
        gpus: table.optional(keys.gpus, gpus)?.or(default.gpus),
    })
}

fn gpus(item: &TomlItem) -> Result<Gpus, Invalid> {
    let count: f64 = item.number(0.0, 1e9)?;
    Ok(Gpus((count * Gpus::ONE.0 as f64).round() as u64))
}

/// Reads a table such as `{ h100 = 8, a100 = 16 }`.
pub fn by_gpu_type<T>(
    item: &TomlItem,
    read: impl Fn(&TomlItem) -> Result<T, Invalid>,
) -> Result<BTreeMap<Label, T>, Invalid> {
    let mut by_type = BTreeMap::new();
    for (name, value) in item.entries()? {
        let gpu_type = name.parse().map_err(|why| value.error(why))?;
        if by_type.insert(gpu_type, read(&value)?).is_some() {
            return Err(value.error("names match in any case, so this one is given twice"));
        }
        if by_type.len() > MAX_GPU_TYPES {
            return Err(value.error(format!("name at most {MAX_GPU_TYPES} types")));
        }
    }
    Ok(by_type)
}

fn members(table: &TomlTable) -> Result<Members, Invalid> {
    let list = |key| table.optional(key, TomlItem::list).map(Option::unwrap_or_default);
    Ok(Members { users: list("users")?, groups: list("groups")? })
}
