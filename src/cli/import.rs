//! `ttctl slurm import`.

use std::path::PathBuf;

use crate::config::slurm::{Sources, import};
use crate::model::Invalid;
use crate::report::{print, print_json, remark};

#[derive(clap::Args)]
#[command(after_help = "Example:
  sacctmgr dump mycluster file=accounts.cfg
  ttctl slurm import /etc/slurm/slurm.conf --gres /etc/slurm/gres.conf --accounts accounts.cfg >cluster.toml")]
pub struct Import {
    /// The site's slurm.conf
    file: PathBuf,
    /// Its gres.conf, which gives the types of GPUs where slurm.conf does not
    #[arg(long, value_name = "FILE")]
    gres: Option<PathBuf>,
    /// What `sacctmgr dump` wrote, with the accounts and their users
    #[arg(long, value_name = "FILE")]
    accounts: Option<PathBuf>,
}

impl Import {
    pub(super) fn run(self, as_json: bool) -> Result<(), Invalid> {
        let imported = import(&Sources {
            conf: &self.file,
            gres: self.gres.as_deref(),
            accounts: self.accounts.as_deref(),
        })?;
        if as_json {
            return print_json(
                &serde_json::json!({ "cluster_file": imported.text, "not_carried_over": imported.omissions }),
            );
        }
        for omission in &imported.omissions {
            remark(format_args!("not carried over: {omission}"));
        }
        print(imported.text)
    }
}
