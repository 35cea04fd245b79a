"""Runs the same jobs on a real Slurm and on ttcc, and prints each field of the listings that differs.

Run it as root in an empty directory, in a network namespace that has only loopback. ttcc's commands must be
first on the PATH, and reach a new controller of cluster.toml. The argument is a script that starts and stops
a private Slurm with the same node, as `SCRIPT up DIRECTORY CPUS SETTINGS` and `SCRIPT down DIRECTORY`.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
FIELDS = tomllib.loads((HERE / "fields.toml").read_text())

SLURM_SETTINGS = """\
ClusterName=ttcc
MinJobAge=300
PriorityType=priority/multifactor
JobAcctGatherType=jobacct_gather/linux
AccountingStoreFlags=job_comment
"""

# Each job, with the state in which it is compared.
JOBS = [
    ("""-J done -t5 --comment=hello -n2 --mem=1G --wrap 'srun true; srun -n1 sh -c "exit 3"; true'""", "COMPLETED"),
    ("-J bad -t5 --wrap 'exit 7'", "FAILED"),
    ("-J run -t20 --gres=gpu:a100:1 -n2 -c2 --mem=2G -o out -e err --wrap 'srun -n1 sleep 600'", "RUNNING"),
    ("-J held -H -N1 -t30 --gpus=2 --mem-per-cpu=500 --nice=5 -p short --wrap true", "PENDING"),
    ("-J array -H -a 1-6%2 -t 1:30:00 -d afterok:3 --wrap true", "PENDING"),
]

MASKS = [
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "DATE"),
    # Time used is under a minute or two, and time left is just under the running job's limit.
    (r"\b(00:0[01]:\d\d|00:0\d\.\d{3}|[01]:\d\d|19:\d\d|20:00)(?![:\d])", "TIME"),
]


class Cluster:
    def __init__(self, name, **variables):
        self.directory = Path(name).resolve()
        self.directory.mkdir()
        self.environment = os.environ | variables

    def ask(self, command):
        ran = subprocess.run(
            command, shell=True, cwd=self.directory, env=self.environment, capture_output=True, text=True, timeout=60
        )
        assert ran.returncode == 0, (self.directory.name, command, ran.stderr)
        return ran.stdout

    def wait_for(self, command, text):
        deadline = time.monotonic() + 60
        while text not in self.ask(command):
            assert time.monotonic() < deadline, (self.directory.name, command, text)
            time.sleep(0.1)

    def run_jobs(self):
        for number, (options, state) in enumerate(JOBS, 1):
            self.ask(f"sbatch {options}")
            self.wait_for(f"squeue -h -t all -j {number} -o %T", state)
        self.wait_for("sacct -nP -o JobID,State", "3.0|RUNNING")
        self.wait_for("sacct -nP -j 4 -o State", "PENDING")

    def masked(self, command):
        text = self.ask(f"{command} 2>&1 || echo refused").replace(str(self.directory), "DIRECTORY")
        for pattern, mask in MASKS:
            text = re.sub(pattern, mask, text)
        return [line.rstrip() for line in text.splitlines()]

    def read(self, sacct_fields):
        """Maps a table and a field to its heading and its values."""
        values = {}
        for table, command in [("squeue", "squeue -S i"), ("steps", "squeue -s -S i"), ("sinfo", "sinfo")]:
            for field in FIELDS[table]["names"].split():
                values[table, field] = self.masked(f"{command} -O {field}:200")
            for code in FIELDS[table]["codes"]:
                values[table, f"%{code}"] = self.masked(f"{command} -o %{code}")
        for field in sacct_fields:
            values["sacct", field] = self.masked(f"sacct -P -j 1,2,3,4 -o {field}")
        for table, names in [("job", "1 3 4"), ("node", "node1"), ("partition", "batch short")]:
            for name in names.split():
                for line in self.masked(f"scontrol show {table} {name}"):
                    for key, value in re.findall(r"(?:^| )([A-Z][\w/:]*)=(\S*)", line):
                        values.setdefault((table, key), []).append(value)
        return values


def compare(slurm, ttcc):
    slurm.run_jobs()
    ttcc.run_jobs()
    sacct_fields = slurm.ask("sacct --helpformat").split()
    theirs = slurm.read(sacct_fields)
    ours = ttcc.read(sacct_fields)

    different = [key for key in theirs if theirs[key] != ours.get(key)]
    for key in different:
        print(*key, "\n  Slurm:", theirs[key], "\n  ttcc: ", ours.get(key))
    print(f"{len(different)} of {len(theirs)} fields differ")


def main(slurm_local, state):
    # MUNGE refuses a directory that others cannot enter.
    os.chmod(state, 0o755)
    Path("settings").write_text(SLURM_SETTINGS)
    slurm = Cluster("slurm", PATH="/usr/bin:/bin", SLURM_CONF=f"{state}/slurm.conf")
    try:
        subprocess.run([slurm_local, "up", state, "16", "../settings"], check=True, cwd=slurm.directory,
                       env=slurm.environment | {"SLURM_LOCAL_DBD": "1"})
        compare(slurm, Cluster("ttcc"))
    finally:
        subprocess.run([slurm_local, "down", state], check=True, env=slurm.environment)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], directory)
