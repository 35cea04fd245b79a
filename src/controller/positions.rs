//! Each waiting job's place in the queue, which is too slow to work out for every listing of a long one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Controller;
use crate::engine::query::{self, QueuePositions};

/// With no more unfinished jobs than this, positions are always fresh.
const SHORT_QUEUE: usize = 1000;
/// Otherwise they are kept for this many times as long as they took to work out.
const KEPT_PER_WORK: u32 = 200;
const MAX_AGE: Duration = Duration::from_secs(10);

pub struct CachedPositions {
    positions: Arc<QueuePositions>,
    good_until: Instant,
}

impl Controller {
    pub(super) fn queue_positions(&self) -> Arc<QueuePositions> {
        let began = Instant::now();
        let mut cached = self.positions.borrow_mut();
        if self.engine.record_count() > SHORT_QUEUE
            && let Some(cached) = cached.as_ref().filter(|cached| began < cached.good_until)
        {
            return cached.positions.clone();
        }
        let positions = Arc::new(query::queue_positions(&self.engine));
        let good_until = began + (KEPT_PER_WORK * began.elapsed()).min(MAX_AGE);
        *cached = Some(CachedPositions { positions: positions.clone(), good_until });
        positions
    }
}
