//! Going on under other settings or another policy.

use std::sync::Arc;

use crate::engine::lifecycle::nodes;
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
    let rebuilt = snapshot.restore(settings, policy, now);
    let old = std::mem::replace(engine, rebuilt.map_err(BadRequest::UnusableSettings)?);

    for id in old.jobs.changed() {
        engine.jobs.mark_changed(id);
    }
    engine.outbox.advance_reservations_changed |= old.outbox.advance_reservations_changed;
    engine.outbox.past_attempts = old.outbox.past_attempts;
    engine.nodes = old.nodes;
    for node in engine.cluster().ids() {
        nodes::update_open(engine, node);
        let withheld = old.sched.state().withheld_on(node);
        let cards: Vec<_> = withheld.iter().map(|share| share.card).collect();
        nodes::withhold(engine, node, &cards);
    }
    engine.outbox.effects.splice(..0, old.outbox.effects);
    Ok(())
}
