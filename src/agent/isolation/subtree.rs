//! The part of the cgroup v2 tree that is the agent's to divide.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, Pid, Uid, access};

const MOUNT: &str = "/sys/fs/cgroup";
/// Where the supervisors live, since a cgroup with children can have no processes.
const LEAF: &str = "ttcc-agent";
const CONTROLLERS: [&str; 4] = ["cpuset", "cpu", "memory", "pids"];

/// The cgroup under which the agent may create its jobs' cgroups.
pub struct CgroupSubtree {
    dir: PathBuf,
    controllers: Vec<&'static str>,
}

/// This process's cgroup, if the machine has only cgroup v2.
fn own() -> Option<PathBuf> {
    let listed = fs::read_to_string("/proc/self/cgroup").ok()?;
    let dir = Path::new(MOUNT).join(listed.lines().find_map(|line| line.strip_prefix("0::/"))?);
    dir.join("cgroup.controllers").exists().then_some(dir)
}

/// The cgroup of the package's `ttcc-jobs.service`, if the daemon runs under one of the package's units.
fn of_jobs_unit() -> Option<PathBuf> {
    std::env::var_os("TTCC_JOBS_CGROUP").map(PathBuf::from)
}

/// The cgroup whose limits bind all this machine's jobs.
pub fn around_jobs() -> Option<PathBuf> {
    of_jobs_unit().or_else(own)
}

/// Moves a new supervisor out of the daemon's unit, so that it is not stopped with the daemon.
pub fn move_to_jobs_unit(supervisor: Pid) -> io::Result<()> {
    let Some(dir) = of_jobs_unit() else { return Ok(()) };
    fs::write(dir.join(LEAF).join("cgroup.procs"), supervisor.to_string())
}

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Where the subtree can be.
enum Site {
    /// It has been set up already.
    Ready(PathBuf),
    /// In a new child of the root cgroup, since there is no service manager that could delegate one.
    UnderRoot(PathBuf),
    /// In this process's own cgroup, once the process has moved into a leaf of it.
    Own(PathBuf),
}

impl Site {
    /// This changes nothing. The error says why there can be no subtree.
    fn find() -> Result<Self, String> {
        if let Some(dir) = of_jobs_unit() {
            return Ok(Self::Ready(dir));
        }
        let own = own().ok_or("this machine does not use cgroup v2")?;
        let marked = |name| rustix::fs::getxattr(&own, name, &mut [0u8; 8]).is_ok();
        let delegated = !has_systemd()
            || !Uid::effective().is_root()
            || ["trusted.delegate", "user.delegate"].into_iter().any(marked);
        let alone = || {
            fs::read_to_string(own.join("cgroup.procs")).is_ok_and(|all| all.lines().count() == 1)
        };
        if own.ends_with(LEAF) {
            Ok(Self::Ready(own.with_file_name("")))
        } else if !has_systemd() && !own.join("cgroup.type").exists() {
            Ok(Self::UnderRoot(own))
        } else if delegated && alone() {
            Ok(Self::Own(own))
        } else {
            Err("it has no cgroup of its own".into())
        }
    }
}

impl CgroupSubtree {
    /// Finds or makes the subtree, and enables its controllers. The error says why there can be none.
    pub fn claim() -> Result<Self, String> {
        let unusable =
            |own: &Path, why| format!("its cgroup {} cannot be divided ({why})", own.display());
        let dir = match Site::find()? {
            Site::Ready(dir) => dir,
            Site::UnderRoot(root) => {
                fs::create_dir_all(root.join("ttcc")).map_err(|why| unusable(&root, why))?;
                root.join("ttcc")
            }
            Site::Own(own) => {
                fs::create_dir_all(own.join(LEAF))
                    .and_then(|()| fs::write(own.join(LEAF).join("cgroup.procs"), "0"))
                    .map_err(|why| unusable(&own, why))?;
                own
            }
        };
        let enable =
            |name: &&str| fs::write(dir.join("cgroup.subtree_control"), format!("+{name}")).is_ok();
        let controllers = CONTROLLERS.into_iter().filter(enable).collect();
        Self::unless_empty(dir, controllers)
    }

    /// What [`Self::claim`] would give, found without changing anything. With `as_service`, it is what
    /// the package's units would get.
    pub fn foresee(as_service: bool) -> Result<Self, String> {
        let offered = if as_service && own().is_some() {
            Path::new(MOUNT).join("cgroup.controllers")
        } else {
            let offered = match Site::find()? {
                Site::Ready(dir) | Site::Own(dir) => dir.join("cgroup.controllers"),
                Site::UnderRoot(root) => root.join("cgroup.subtree_control"),
            };
            let control = offered.with_file_name("cgroup.subtree_control");
            access(&control, AccessFlags::W_OK)
                .map_err(|why| format!("its cgroup cannot be divided ({why})"))?;
            offered
        };
        let names = fs::read_to_string(&offered).unwrap_or_default();
        let is_offered = |name: &&str| names.split_whitespace().any(|offered| offered == *name);
        Self::unless_empty(
            offered.with_file_name(""),
            CONTROLLERS.into_iter().filter(is_offered).collect(),
        )
    }

    fn unless_empty(dir: PathBuf, controllers: Vec<&'static str>) -> Result<Self, String> {
        if controllers.is_empty() {
            return Err("its cgroup has no controllers that it may use".into());
        }
        Ok(Self { dir, controllers })
    }

    pub fn has(&self, controller: &str) -> bool {
        self.controllers.contains(&controller)
    }

    pub fn path_for(&self, name: &str) -> String {
        self.dir.join(format!("job-{name}")).to_string_lossy().into()
    }
}
