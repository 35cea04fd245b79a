//! Signs of life, which can be read even while the controller's thread is stuck.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Health {
    began: Instant,
    /// In microseconds since `began`.
    last_pass: AtomicU64,
    /// In microseconds since `began`.
    last_batch: AtomicU64,
    pub pass_seconds: Histogram,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            last_pass: AtomicU64::new(0),
            last_batch: AtomicU64::new(0),
            pass_seconds: Histogram::new(exponential_buckets(1.0 / 16_384.0, 4.0, 9)),
        }
    }
}

impl Health {
    pub fn since_last_pass(&self) -> Duration {
        self.since(&self.last_pass)
    }

    /// There is a batch every two seconds, even with nothing to do.
    pub fn since_last_batch(&self) -> Duration {
        self.since(&self.last_batch)
    }

    pub(super) fn record_pass(&self, took: Duration) {
        self.pass_seconds.observe(took.as_secs_f64());
        self.set_to_now(&self.last_pass);
    }

    pub(super) fn record_batch(&self) {
        self.set_to_now(&self.last_batch);
    }

    fn set_to_now(&self, mark: &AtomicU64) {
        mark.store(self.began.elapsed().as_micros() as u64, Ordering::Relaxed);
    }

    fn since(&self, mark: &AtomicU64) -> Duration {
        self.began.elapsed().saturating_sub(Duration::from_micros(mark.load(Ordering::Relaxed)))
    }
}
