"""submitit, end to end. The argument names the case."""

import os
import sys
import time
from pathlib import Path

import submitit
from common import output, states, until


def executor(**parameters):
    made = submitit.AutoExecutor(folder="logs")
    assert made.cluster == "slurm"
    made.update_parameters(**parameters)
    return made


class Counter:
    """Counts until it is checkpointed. Resumed, it returns what it had reached, and where it ran."""

    def __init__(self):
        self.steps, self.places = 0, []

    def __call__(self):
        self.places.append(os.environ.get("TTCC_GPUS"))
        while len(self.places) == 1:
            self.steps += 1
            Path("counting").touch()
            time.sleep(0.05)
        return self.steps, self.places, os.environ["SLURM_RESTART_COUNT"]

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def whereabouts():
    environment = submitit.JobEnvironment()
    return environment.global_rank, environment.num_tasks, environment.hostnames[environment.node]


def basics():
    assert executor().submit(pow, 2, 5).result() == 32
    tasks = executor(slurm_array_parallelism=2).map_array(pow, [1, 2, 3], [2, 2, 2])
    assert [task.result() for task in tasks] == [1, 4, 9]
    ranks = executor(nodes=2, tasks_per_node=1).submit(whereabouts)
    assert ranks.results() == [(0, 2, "n1"), (1, 2, "n2")]

    job = executor().submit(Counter())
    until(Path("counting").exists)
    assert job.get_info(mode="force")["State"] == "RUNNING"
    job.cancel()
    until(lambda: job.get_info(mode="force")["State"] == "CANCELLED")
    assert states() == ["COMPLETED"] * 5 + ["CANCELLED"]


def limit():
    job = executor(timeout_min=1, slurm_signal_delay_s=45).submit(Counter())
    steps, _, restarts = job.result()
    assert steps > 0 and restarts == "1"
    assert "timed-out" in job.stdout() + job.stderr()
    until(lambda: states() == ["COMPLETED"])


def move():
    holder = output("sbatch --parsable -G 1 --prefer cloud,edge --wrap 'sleep 200'")
    movable = {"slurm_setup": ["#TTCC --movable"], "slurm_additional_parameters": {"prefer": "cloud,edge"}}
    job = executor(gpus_per_node=1, timeout_min=600, **movable).submit(Counter())
    until(Path("counting").exists)
    output("sbatch -G 1 --prefer edge,cloud --wrap true")
    output(f"scancel {holder}")
    steps, places, restarts = job.result()
    assert steps > 0 and places == ["edge:1", "cloud:1"] and restarts == "1"
    assert "gave up edge:1" in output(f"ttctl show {job.job_id}")


{"basics": basics, "limit": limit, "move": move}[sys.argv[1]]()
