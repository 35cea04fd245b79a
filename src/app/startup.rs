//! What every controller on the real clock starts from.

use std::path::Path;

use super::http;
use crate::config::ClusterFile;
use crate::model::Invalid;
use crate::sched::PolicyKind;

/// Reads the cluster file again, with what the command line overrides.
pub type Reread<'a> = &'a dyn Fn() -> Result<(ClusterFile, PolicyKind), Invalid>;

pub struct Startup<'a> {
    pub file: ClusterFile,
    pub policy: PolicyKind,
    pub reread: Reread<'a>,
    pub state_dir: &'a Path,
    pub socket: &'a Path,
    pub http: &'a http::Options,
}
