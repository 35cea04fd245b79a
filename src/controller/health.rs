//! Signs of life, which can be read even while the controller's thread is stuck.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Health {
    began: Instant,
    /// Each in microseconds since then.
    last_pass: AtomicU64,
    last_batch: AtomicU64,
    /// In seconds.
    pub passes: Histogram,
}

impl Default for Health {
    fn default() -> Self {
        let ((last_pass, last_batch), passes) =
            (Default::default(), Histogram::new(exponential_buckets(1.0 / 16_384.0, 4.0, 9)));
        Self { began: Instant::now(), last_pass, last_batch, passes }
    }
}

impl Health {
    fn mark(&self, last: &AtomicU64) {
        last.store(self.began.elapsed().as_micros() as u64, Ordering::Relaxed);
    }

    pub(super) fn passed(&self, took: Duration) {
        self.passes.observe(took.as_secs_f64());
        self.mark(&self.last_pass);
    }

    pub(super) fn batched(&self) {
        self.mark(&self.last_batch);
    }

    /// Of the last pass, and of the last batch. There is a batch every two seconds, even with nothing to do.
    pub fn ages(&self) -> [Duration; 2] {
        [&self.last_pass, &self.last_batch].map(|last| {
            self.began.elapsed().saturating_sub(Duration::from_micros(last.load(Ordering::Relaxed)))
        })
    }
}
