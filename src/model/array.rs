//! Job arrays. An array stays one record, and a task gets its own only when it needs one.

use std::fmt::Write;
use std::str::FromStr;

use super::{Invalid, JobState, invalid, quoted};

/// A set of task indices.
pub type TaskSet = roaring::RoaringBitmap;

pub const MAX_TASKS: u64 = 1_000_000;
const MAX_INDEX: u32 = 10_000_000;
/// An array's sets are compacted each time that this many more of its tasks have ended.
const COMPACT_EVERY: u64 = 256;

/// `--array`: `0-15:4`, `1,3,7`, `1-100%5`.
#[derive(Debug, Clone, PartialEq)]
pub struct ArraySpec {
    pub tasks: TaskSet,
    /// The most tasks that run at once.
    pub throttle: Option<u32>,
}

/// An array's progress.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Array {
    pub all: TaskSet,
    pub throttle: Option<u32>,
    /// Waiting, with no record of their own.
    pub pending: TaskSet,
    /// Cancelled before they had a record of their own.
    pub dropped: TaskSet,
    pub started: TaskSet,
    /// How the tasks with records ended.
    pub succeeded: TaskSet,
    pub cancelled: TaskSet,
    pub failed: TaskSet,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskEvent {
    /// It has been given a record of its own.
    Split,
    /// It has been cancelled without one.
    Dropped,
    Started,
    Ended(JobState),
    /// It had ended, and is to run again.
    Revived,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskOutcome {
    Unfinished,
    Succeeded,
    Unsuccessful,
}

impl Array {
    pub fn new(spec: ArraySpec) -> Self {
        Self {
            all: spec.tasks.clone(),
            pending: spec.tasks,
            throttle: spec.throttle,
            ..Self::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty() && self.ended_count() == self.all.len()
    }

    fn ended_count(&self) -> u64 {
        [&self.succeeded, &self.failed, &self.cancelled, &self.dropped]
            .iter()
            .map(|set| set.len())
            .sum()
    }

    /// A task that was cancelled while it waited counts as having started.
    pub fn have_all_started(&self) -> bool {
        self.pending.is_empty() && &self.started | self.unsuccessful() == self.all
    }

    pub fn outcome_of(&self, index: u32) -> TaskOutcome {
        if self.succeeded.contains(index) {
            TaskOutcome::Succeeded
        } else if [&self.failed, &self.cancelled, &self.dropped]
            .iter()
            .any(|set| set.contains(index))
        {
            TaskOutcome::Unsuccessful
        } else {
            TaskOutcome::Unfinished
        }
    }

    /// The tasks that ended without completing.
    pub fn unsuccessful(&self) -> TaskSet {
        &self.failed | &self.cancelled | &self.dropped
    }

    pub fn record(&mut self, index: u32, event: TaskEvent) {
        match event {
            TaskEvent::Split => _ = self.pending.remove(index),
            TaskEvent::Dropped => {
                self.pending.remove(index);
                self.dropped.insert(index);
            }
            TaskEvent::Started => _ = self.started.insert(index),
            TaskEvent::Ended(state) => self.record_end(index, state),
            TaskEvent::Revived => {
                for set in [&mut self.succeeded, &mut self.cancelled, &mut self.failed] {
                    set.remove(index);
                }
            }
        }
    }

    fn record_end(&mut self, index: u32, state: JobState) {
        match state {
            JobState::Completed => self.succeeded.insert(index),
            JobState::Cancelled => self.cancelled.insert(index),
            _ => self.failed.insert(index),
        };
        if self.ended_count().is_multiple_of(COMPACT_EVERY) {
            self.compact();
        }
    }

    /// Run-length encodes the sets, which keeps the stored record small.
    pub fn compact(&mut self) {
        let Self { pending, dropped, cancelled, started, succeeded, failed, .. } = self;
        for set in [pending, dropped, cancelled, started, succeeded, failed] {
            set.optimize();
        }
    }
}

impl FromStr for ArraySpec {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| invalid!("{} is not an array: {why}", quoted(text));
        let malformed =
            || refuse("use indices and rising ranges, as in 1,3,7 or 0-15:4 or 1-100%5");
        let number = |digits: &str| digits.trim().parse::<u32>().map_err(|_| malformed());

        let body = text.trim().trim_start_matches('[').trim_end_matches(']');
        let (ranges, throttle) = body.split_once('%').unwrap_or((body, "0"));
        let (mut tasks, mut named) = (TaskSet::new(), 0);
        for part in ranges.split(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            if first > last || step == 0 {
                return Err(malformed());
            }
            named += u64::from((last - first) / step) + 1;
            if named > MAX_TASKS || last > MAX_INDEX {
                return Err(refuse(&format!(
                    "use at most {MAX_TASKS} tasks, with indices up to {MAX_INDEX}"
                )));
            }
            if step == 1 {
                tasks.insert_range(first..=last);
            } else {
                tasks.extend((first..=last).step_by(step as usize));
            }
        }
        tasks.optimize();
        Ok(Self { tasks, throttle: Some(number(throttle)?).filter(|&most| most > 0) })
    }
}

/// Writes a set the way `--array` reads it.
pub fn format_tasks(tasks: &TaskSet) -> String {
    let mut text = String::new();
    let mut indices = tasks.iter().peekable();
    while let Some(first) = indices.next() {
        // A stepped range is worth writing from three terms on.
        let step = indices.peek().map(|next| next - first);
        let step = step.filter(|&step| step == 1 || tasks.contains(first + 2 * step));
        let mut last = first;
        while let Some(next) = indices.next_if(|&next| Some(next - last) == step) {
            last = next;
        }
        text.push_str(if text.is_empty() { "" } else { "," });
        let _ = match step {
            _ if last == first => write!(text, "{first}"),
            Some(step) if step > 1 => write!(text, "{first}-{last}:{step}"),
            _ => write!(text, "{first}-{last}"),
        };
    }
    text
}

/// Writes numbers as in `0-3,7`, for readers that know no steps.
pub fn format_ranges(numbers: &TaskSet) -> String {
    let mut numbers = numbers.iter();
    let ranges = std::iter::from_fn(|| numbers.next_range()).map(|range| {
        let (first, last) = range.into_inner();
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    });
    ranges.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_lists_steps_and_a_throttle_are_read() {
        let spec: ArraySpec = "7,0-9:4,20-22,7%2".parse().unwrap();
        assert_eq!(spec.tasks.iter().collect::<Vec<_>>(), [0, 4, 7, 8, 20, 21, 22]);
        assert_eq!(spec.throttle, Some(2));
        for bad in ["", "5-1", "1-5:0", "-1", "a", "1-3%x", "0-1000000", "0-4000000000:9999"] {
            assert!(bad.parse::<ArraySpec>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_set_is_written_as_it_is_read() {
        for text in ["5", "1-3,7,10-12", "0-999998:2", "1,3", "1,4-5"] {
            assert_eq!(format_tasks(&text.parse::<ArraySpec>().unwrap().tasks), text);
        }
    }
}
