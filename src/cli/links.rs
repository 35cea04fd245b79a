//! `ttctl slurm install`.

use std::path::Path;

use crate::config::shown;
use crate::model::{Invalid, invalid};
use crate::report::{print_json, remark};

pub const COMMANDS: [&str; 14] = [
    "sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "seff", "sinfo", "sprio",
    "squeue", "sreport", "srun", "sshare", "sstat",
];

/// Links each of Slurm's commands in `dir` to this program. It replaces only its own links, and
/// makes none if it would have to replace anything else.
pub fn install(dir: &Path, json: bool) -> Result<(), Invalid> {
    let failed =
        |why| invalid!("cannot make links in {}: {why}; choose another directory", shown(dir));
    let own = std::env::current_exe().map_err(failed)?;
    let paths = COMMANDS.map(|name| dir.join(name));
    let is_ours =
        |path: &Path| path.read_link().is_ok_and(|target| target.file_name() == own.file_name());
    if let Some(other) = paths.iter().find(|path| path.symlink_metadata().is_ok() && !is_ours(path))
    {
        return Err(invalid!(
            "{} is another program: remove it, or choose another directory",
            shown(other)
        ));
    }
    std::fs::create_dir_all(dir).map_err(failed)?;
    for path in &paths {
        _ = std::fs::remove_file(path);
        std::os::unix::fs::symlink(&own, path).map_err(failed)?;
    }
    remark(format_args!("linked {} in {}; put it first on PATH", COMMANDS.join(", "), shown(dir)));
    if json { print_json(&paths.map(|path| shown(&path))) } else { Ok(()) }
}
