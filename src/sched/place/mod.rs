//! Which nodes and cards a job fits, and which of them are best.

mod candidate;
mod feasible;
mod gpu_choice;
mod matching;
mod score;
mod search;
mod waste;

pub use candidate::{NodeCandidate, NodeFilter};
pub use feasible::{fits, fits_now, hosts, lease_on};
pub use matching::{allowed_groups, cores_and_memory, match_request};
pub use score::NodeScorer;
pub use search::NodeSearch;
