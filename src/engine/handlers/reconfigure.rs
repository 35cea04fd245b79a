//! Going on under other settings or another policy.

use std::sync::Arc;

use crate::engine::{BadRequest, Engine, Refusal, Snapshot};
use crate::model::{Settings, Time};
use crate::sched::PolicyKind;

pub fn reconfigure(
    engine: &mut Engine,
    settings: Arc<Settings>,
    policy: PolicyKind,
) -> Result<(), Refusal> {
    rebuild(engine, Snapshot::of(engine), settings, policy, engine.now)
}

/// Rebuilds the engine as a restart would, and carries over what a restart would lose.
pub(super) fn rebuild(
    engine: &mut Engine,
    snapshot: Snapshot,
    settings: Arc<Settings>,
    policy: PolicyKind,
    now: Time,
) -> Result<(), Refusal> {
    let mut outline = engine.outline();
    outline.settings = settings;
    outline.policy = policy;
    outline.now = now;
    let rebuilt = snapshot.restore_with(outline);
    let old = std::mem::replace(engine, rebuilt.map_err(BadRequest::UnusableSettings)?);

    for id in old.jobs.changed() {
        engine.jobs.mark_changed(id);
    }
    engine.outbox.advance_reservations_changed |= old.outbox.advance_reservations_changed;
    engine.outbox.past_attempts = old.outbox.past_attempts;
    engine.outbox.effects.splice(..0, old.outbox.effects);
    Ok(())
}
