//! Going on under other settings or another policy.

use std::sync::Arc;

use crate::engine::lifecycle::nodes;
use crate::engine::{BadRequest, Engine, Refusal, Snapshot};
use crate::model::Settings;
use crate::sched::PolicyKind;

/// Rebuilds the engine as a restart would, and carries over what a restart would lose.
pub fn reconfigure(
    engine: &mut Engine,
    settings: Arc<Settings>,
    policy: PolicyKind,
) -> Result<(), Refusal> {
    let rebuilt = Snapshot::of(engine).restore(settings, policy, engine.now);
    let old = std::mem::replace(engine, rebuilt.map_err(BadRequest::UnusableSettings)?);

    for id in old.jobs.changed() {
        engine.jobs.mark_changed(id);
    }
    engine.outbox.advance_reservations_changed |= old.outbox.advance_reservations_changed;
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
