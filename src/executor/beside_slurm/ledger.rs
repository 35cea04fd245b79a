//! What we have changed in Slurm's jobs. It is saved before each change, so that after a crash the next
//! run can tell our values from the users', and still put the old ones back.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::queue::{Listed, Queue, SlurmId};
use crate::config::shown;
use crate::model::{Invalid, invalid};

/// Within the state directory.
const FILE: &str = "beside-slurm.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The job's own, if we have set another.
    pub old_site_factor: Option<i64>,
    /// The value of ours that the job had at the last look, and any that we have sent since. It had none before.
    pub our_prefers: BTreeSet<String>,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: BTreeMap<SlurmId, Entry>,
    path: PathBuf,
}

impl Ledger {
    pub fn open(state_dir: &Path) -> Result<Self, Invalid> {
        let path = state_dir.join(FILE);
        let entries = match std::fs::read(&path) {
            Err(why) if why.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let entries = entries.map_err(|why| {
            invalid!(
                "cannot read {}: {why}; move it aside, and the jobs keep the values that they have",
                shown(&path)
            )
        })?;
        Ok(Self { entries, path })
    }

    pub fn save(&self) -> Result<(), Invalid> {
        let save = || {
            let mut draft = tempfile::NamedTempFile::new_in(self.path.with_file_name("."))?;
            draft.write_all(&serde_json::to_vec(&self.entries)?)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path).map_err(|failure| failure.error)
        };
        save()
            .map(drop)
            .map_err(|why| invalid!("cannot write {}: {why}; check the disk", shown(&self.path)))
    }

    /// Forgets the jobs that have left the queue, and takes our `Prefer` out of what the users are said to want.
    pub fn follow(&mut self, queue: &mut Queue) {
        for (&id, listed) in queue.iter() {
            // A task takes its array's values with it when it gets a record of its own, and shares in later updates.
            if let Some(inherited) = self.entries.get(&listed.array).cloned() {
                let entry = self.entries.entry(id).or_default();
                entry.old_site_factor = entry.old_site_factor.or(inherited.old_site_factor);
                entry.our_prefers.extend(inherited.our_prefers);
            }
        }
        for (id, Listed { job, prefer, .. }) in queue.iter_mut() {
            let Some(entry) = self.entries.get_mut(id) else { continue };
            entry.our_prefers.retain(|ours| ours == prefer);
            if !entry.our_prefers.is_empty() {
                job.own_prefer.clear();
            }
        }
        self.entries.retain(|id, _| queue.contains_key(id));
    }
}

#[cfg(test)]
mod tests {
    use super::super::queue::listed;
    use super::*;

    #[test]
    fn a_saved_ledger_tells_our_prefer_from_a_users_even_in_a_task() {
        let dir = tempfile::tempdir().unwrap();
        let saved = r#"{"7":{"old_site_factor":5,"our_prefers":["t4"]},"8":{"old_site_factor":null,"our_prefers":["t4"]},
            "9":{"old_site_factor":0,"our_prefers":[]}}"#;
        std::fs::write(dir.path().join(FILE), saved).unwrap();
        let mut ledger = Ledger::open(dir.path()).unwrap();
        let mut queue = Queue::from([
            listed(7, &[("Prefer", "t4")]),
            listed(8, &[("Prefer", "a100")]),
            listed(10, &[("Prefer", "t4"), ("ArrayJobID", "7")]),
            listed(11, &[("Prefer", "t4")]),
        ]);
        ledger.follow(&mut queue);
        let own: Vec<_> = queue.values().map(|listed| listed.job.own_prefer.as_str()).collect();
        assert_eq!(own, ["", "a100", "", "t4"]);

        ledger.entries.get_mut(&SlurmId(7)).unwrap().our_prefers.insert("a100".into());
        for (shown, own) in [("a100", ""), ("t4", "t4")] {
            queue.extend([listed(7, &[("Prefer", shown)])]);
            ledger.follow(&mut queue);
            assert_eq!(queue[&SlurmId(7)].job.own_prefer, own);
        }

        ledger.save().unwrap();
        let entries = Ledger::open(dir.path()).unwrap().entries;
        let old: Vec<_> = entries.iter().map(|(id, entry)| (id.0, entry.old_site_factor)).collect();
        assert_eq!(old, [(7, Some(5)), (8, None), (10, Some(5))]);
    }
}
