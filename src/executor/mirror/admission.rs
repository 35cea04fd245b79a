//! Getting a job into the engine, even one that the engine would refuse. The other system has it anyway.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Resources, tell};
use crate::engine::{Action, Command, Engine, Refusal, Submission, Update, WaitingUpdate};
use crate::explain;
use crate::model::{Caller, JobId, JobOptions, JobSpec, Name, Settings};

/// Gives the settings every account that the specs name, with its users in it. The other system has
/// checked who may use which.
pub fn add_accounts<'a>(engine: &mut Engine, specs: impl Iterator<Item = &'a JobSpec>) {
    let is_new = |&(account, user): &(&Name, &Name)| match engine.settings().accounts.get(account) {
        Some(known) => known.is_declared && !known.members.users.contains(user),
        None => true,
    };
    let members = specs.filter_map(|spec| Some((spec.account.as_ref()?, &spec.user)));
    let new: BTreeSet<_> = members.filter(is_new).collect();
    if new.is_empty() {
        return;
    }
    let mut settings = engine.settings().clone();
    for (name, user) in new {
        let account = settings.accounts.entry(name.clone()).or_default();
        account.members.users.extend(account.is_declared.then(|| user.clone()));
    }
    let command = Command::Reconfigure { settings: settings.into(), policy: engine.policy() };
    if let Err(refusal) = tell(engine, command) {
        tracing::error!("cannot add an account: {}", explain::refusal(&refusal));
    }
}

/// A job that is in the engine. A new one is held there.
pub struct Admitted {
    pub id: JobId,
    /// Why the engine has only a placeholder for it.
    pub refusal: Option<String>,
}

/// Submits the job, or changes the `known` one, which is not running.
pub fn admit(
    engine: &mut Engine,
    known: Option<JobId>,
    spec: &JobSpec,
) -> Result<Admitted, String> {
    let put = |engine: &mut Engine, caller, spec| match known {
        Some(id) => update(engine, id, caller, spec).map(|()| id),
        None => submit(engine, caller, spec),
    };
    let worded = |refusal| explain::refusal(&refusal);
    match put(engine, Caller::named(spec.user.clone()), spec.clone()) {
        Ok(id) => Ok(Admitted { id, refusal: None }),
        Err(refusal) => {
            let placeholder = placeholder(spec, engine.settings());
            let id = put(engine, administrator(&spec.user), placeholder).map_err(worded)?;
            Ok(Admitted { id, refusal: Some(worded(refusal)) })
        }
    }
}

pub fn administrator(user: &Name) -> Caller {
    Caller { admin: true, ..Caller::named(user.clone()) }
}

/// The same job, asking for nothing.
fn placeholder(spec: &JobSpec, settings: &Settings) -> JobSpec {
    let is_allowed = |name: &Name| !settings.strict_accounts || settings.declares_account(name);
    JobSpec {
        name: spec.name.clone(),
        user: spec.user.clone(),
        account: spec.account.clone().filter(is_allowed),
        request: Arc::new(Resources::default().on_each_of(1)),
        priority: spec.priority,
        options: JobOptions { preemptible: false, ..spec.options.clone() },
        ..JobSpec::default()
    }
}

fn submit(engine: &mut Engine, caller: Caller, spec: JobSpec) -> Result<JobId, Refusal> {
    let id = engine.next_job_id();
    let submission = Submission { spec, hold: true, ..Submission::default() };
    tell(engine, Command::Submit { caller, submission: submission.into() }).map(|()| id)
}

fn update(engine: &mut Engine, id: JobId, caller: Caller, spec: JobSpec) -> Result<(), Refusal> {
    let default_class = &engine.settings().class(Settings::DEFAULT_CLASS).name;
    // A new request would cost the job the time that it has waited.
    let is_same_request = engine.job(id).is_some_and(|job| job.spec.request == spec.request);
    let update = Update {
        limit: Some(spec.limit),
        qos: Some(spec.qos.unwrap_or_else(|| default_class.clone())),
        nice: spec.options.nice,
        while_waiting: WaitingUpdate {
            request: (!is_same_request).then_some(spec.request),
            account: spec.account,
            preemptible: Some(spec.options.preemptible),
            ..WaitingUpdate::default()
        },
        ..Update::default()
    };
    tell(engine, Command::Update { caller, target: id.into(), update: update.into() })
}

/// A job that the action does not apply to is left as it is.
pub fn control(engine: &mut Engine, id: JobId, by: &str, action: Action) {
    let caller = administrator(&by.into());
    _ = tell(engine, Command::Control { caller, target: id.into(), action });
}
