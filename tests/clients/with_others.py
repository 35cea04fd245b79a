"""Dask, Snakemake, Parsl and simple-slurm, end to end. The argument names the client."""

import os
import subprocess
import sys
from pathlib import Path

from common import output, states, until


def dask():
    from dask.distributed import Client
    from dask_jobqueue import SLURMCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with SLURMCluster(
        cores=1, memory="1GB", log_directory="logs", scheduler_options=loopback, worker_extra_args=workers
    ) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        assert client.submit(sum, client.map(abs, range(-10, 0))).result() == 55
        assert sorted(client.run(os.getenv, "SLURM_JOB_ID").values()) == ["1", "2"]
    until(lambda: not output("squeue -h"))


SNAKEFILE = """
rule all:
    input: "joined", "broken"
rule part:
    output: "part{n}"
    shell: "echo {wildcards.n} in step $SLURM_STEP_ID >{output}"
rule join:
    input: "part1", "part2"
    output: "joined"
    shell: "cat {input} >{output}"
rule fail:
    output: "broken"
    shell: "exit 3"
"""


def snakemake():
    Path("Snakefile").write_text(SNAKEFILE)
    options = "--executor slurm --jobs 3 --keep-going --slurm-init-seconds-before-status-checks 2"
    ran = subprocess.run(["snakemake", *options.split()], capture_output=True, text=True)
    assert ran.returncode == 1 and "Error in rule fail" in ran.stderr, ran.stderr
    assert Path("joined").read_text() == "1 in step 0\n2 in step 0\n"
    assert sorted(states()) == ["COMPLETED"] * 3 + ["FAILED"]


def parsl():
    import parsl
    from parsl.launchers import SrunLauncher
    from parsl.providers import SlurmProvider

    @parsl.python_app
    def square(number):
        import os

        return number**2, os.environ["SLURM_JOB_NUM_NODES"]

    provider = SlurmProvider(nodes_per_block=2, init_blocks=1, max_blocks=1, launcher=SrunLauncher())
    pool = parsl.HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)
    with parsl.load(parsl.Config(executors=[pool], usage_tracking=0)):
        assert [each.result() for each in map(square, range(3))] == [(0, "2"), (1, "2"), (4, "2")]
        assert [status.state.name for status in provider.status(list(provider.resources))] == ["RUNNING"]
    until(lambda: states() == ["CANCELLED"])


def simple_slurm():
    from simple_slurm import Slurm

    first = Slurm(job_name="first", array=range(3, 5), output="%A_%a.out", time="0-00:05:00")
    array = first.sbatch("echo", Slurm.SLURM_ARRAY_TASK_ID)
    second = Slurm(job_name="second", cpus_per_task=2, dependency={"afterok": array})
    job = second.sbatch("sleep 200")
    until(lambda: states() == ["COMPLETED", "COMPLETED", "RUNNING"])
    assert Path(f"{array}_4.out").read_text() == "4\n"
    second.squeue.update_squeue()
    assert {id: row["NAME"] for id, row in second.squeue.jobs.items()} == {job: "second"}
    second.scancel.cancel_job(job)
    until(lambda: states()[-1] == "CANCELLED")
    assert Slurm(ntasks=2).srun("touch ran") == 0 and Path("ran").exists()


if __name__ == "__main__":
    {"dask": dask, "snakemake": snakemake, "parsl": parsl, "simple_slurm": simple_slurm}[sys.argv[1]]()
