//! The cluster for a replay that is given none.

use std::sync::Arc;

use super::{DEFAULT_MEMORY_PERCENTILE, Estimates, Scenario};
use crate::model::{Invalid, NodeSpec};
use crate::sched::PolicyKind;
use crate::trace::{SizedCluster, Trace, size_cluster};

/// How many times machines are added. Each time adds twice as many as the last.
const MAX_ENLARGEMENTS: u32 = 8;

/// The nodes, and words that say how they were chosen. With a percentile, memory is as scarce as Bede's
/// rule makes it.
pub fn infer_cluster(
    trace: &Trace,
    memory_percentile: Option<f64>,
) -> Result<(Vec<NodeSpec>, String), Invalid> {
    let usual = trace.is_for_bedes_rule().then_some(DEFAULT_MEMORY_PERCENTILE);
    let (nodes, how) = if let Some(cores) = trace.processors {
        let node = NodeSpec { name: "machine".into(), cores, ..NodeSpec::default() };
        (vec![node], format!("one pool of {cores} cores, as the trace's header says"))
    } else if let Some(percentile) = memory_percentile.or(usual) {
        let cluster = size_cluster(trace, percentile)?;
        let memory = if cluster.is_memory_raised {
            "raised to fit the largest job".into()
        } else {
            format!("at percentile {percentile}")
        };
        (cluster.nodes(), format!("{cluster}, by Bede's rule (memory {memory})"))
    } else {
        let cluster = with_room_for(trace.as_it_ran())?;
        (cluster.nodes(), format!("{cluster}, for all that ran at once"))
    };
    Ok((nodes, format!("inferred: {how}; give the real one with --config FILE")))
}

/// Machines for the peak of every resource may still be too few, since jobs do not pack perfectly. So the
/// scheduler is tried on them, and more are added until no job waits.
fn with_room_for(trace: Trace) -> Result<SizedCluster, Invalid> {
    let mut cluster = size_cluster(&trace, 100.0)?;
    let trace = Arc::new(trace);
    let first_step = cluster.machines.div_ceil(32);
    for step in (0..MAX_ENLARGEMENTS).map(|doublings| first_step << doublings) {
        let scenario = Scenario {
            trace: trace.clone(),
            nodes: cluster.nodes().into(),
            settings: Arc::default(),
            estimates: Estimates::Exact,
        };
        if scenario.run(PolicyKind::default(), false, |_| {}).summary.max_wait == 0.0 {
            break;
        }
        cluster.machines += step;
        if !cluster.is_allowed() {
            cluster.machines -= step;
            break;
        }
    }
    Ok(cluster)
}
