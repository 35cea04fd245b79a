//! One copy in memory of what many jobs have in common.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use crate::model::{JobSpec, Name, Program, Request};

/// A set that reaches this size starts afresh. What it shared stays shared.
const MAX_KNOWN: usize = 4096;

#[derive(Default)]
pub struct Sharing {
    names: HashSet<Name>,
    requests: HashSet<Arc<Request>>,
    programs: HashSet<Arc<Program>>,
}

fn share<T: Clone + Eq + Hash>(known: &mut HashSet<T>, value: &mut T) {
    if let Some(same) = known.get(value) {
        return value.clone_from(same);
    } else if known.len() == MAX_KNOWN {
        known.clear();
    }
    known.insert(value.clone());
}

impl Sharing {
    pub fn apply(&mut self, spec: &mut JobSpec) {
        share(&mut self.names, &mut spec.user);
        spec.account.iter_mut().for_each(|account| share(&mut self.names, account));
        // A request may list every node, and is not worth keeping for that.
        if spec.request.only_nodes.is_empty() && spec.request.excluded_nodes.is_empty() {
            share(&mut self.requests, &mut spec.request);
        }
        spec.program.iter_mut().for_each(|program| share(&mut self.programs, program));
    }
}
