//! `ttctl slurm import`.

use crate::harness::{Lab, has_all, repo, run};
use crate::users::{as_user, open_up};

const SITE: &str = "\
ClusterName=site
TopologyPlugin=topology/tree
NodeName=DEFAULT CPUs=8 RealMemory=32000
NodeName=g[1-2] Gres=gpu:a100:2
NodeName=c1
PartitionName=open Nodes=g1,c1 Default=YES MaxTime=12:00:00
PartitionName=robots Nodes=g2 AllowAccounts=robotics
";

#[test]
fn an_imported_file_loads_with_the_sites_nodes_and_limits() {
    let importer = Lab::empty();
    importer.write("slurm.conf", SITE);
    let imported = importer.ask("slurm import slurm.conf");
    has_all(&imported.err, &["not carried over", "TopologyPlugin"]);

    let lab = Lab::simulate(&imported.out);
    let shown = lab.slurm("sinfo").args(["-h", "-o", "%P %l %N"]).output().unwrap();
    let shown = String::from_utf8(shown.stdout).unwrap();
    has_all(&shown, &["open* 12:00:00 c1,g1\n", "robots infinite g2\n"]);
    has_all(&imported.out, &["accounts = [\"robotics\"]"]);
}

#[test]
fn a_malformed_file_and_one_that_includes_itself_are_refused_with_the_line() {
    let lab = Lab::empty();
    lab.write("bad.conf", "ClusterName=site\nNodeName=n1 CPUs=many\n");
    lab.ask("slurm import bad.conf").fails(1, &["bad.conf:2", "CPUs"]);
    lab.write("loop.conf", "ClusterName=site\n\nInclude loop.conf\n");
    lab.ask("slurm import loop.conf").fails(1, &["loop.conf:3", "itself"]);
}

#[test]
#[ignore = "needs root"]
fn as_root_an_imported_lab_closes_its_condo_to_all_but_that_account() {
    let importer = Lab::empty();
    importer.write(
        "accounts.cfg",
        "Cluster - 'mllab'\nParent - 'root'\nAccount - 'vision'\nAccount - 'speech'\n\
        Parent - 'vision'\nUser - 'daemon'\nParent - 'speech'\nUser - 'nobody'\n",
    );
    let site = repo("tests/slurm/lab.conf");
    let imported = importer.ctl(&["slurm", "import", &site, "--accounts", "accounts.cfg"]).ok();

    let lab = Lab::simulate(&imported);
    open_up(&lab);
    let submit = |user: &str, options: &str| {
        let words = format!("submit --hold {options} -- true");
        run(as_user(&lab, user, "ttctl").args(words.split(' ')))
    };
    for partition in ["main", "debug", "scavenger"] {
        submit("daemon", &format!("--partition {partition}")).ok();
        submit("nobody", &format!("--partition {partition}")).ok();
    }
    submit("daemon", "--partition vision").ok();
    submit("nobody", "--partition vision").fails(1, &["partition vision"]);
    submit("nobody", "--partition vision --account vision").fails(1, &["vision"]);
}
