"""Runs the same jobs on a real Slurm and on ttcc, and fails if a field of the listings differs.

Run it as root in an empty directory, in a network namespace that has only loopback. ttcc's commands must be
first on the PATH, and reach a new controller of compared.toml. fields.toml says how each field is compared.
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

HERE = Path(__file__).parent
FIELDS = tomllib.loads((HERE / "fields.toml").read_text())
MANUAL = (HERE / "../../docs/slurm.md").read_text()

SLURM_SETTINGS = """\
ClusterName=ttcc
MinJobAge=300
PriorityType=priority/multifactor
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
AccountingStoreFlags=job_comment
"""

# Each job, with the state in which it is compared.
JOBS = [
    ("""-J done -t5 --comment=hello -n2 --mem=1G --wrap 'srun sleep 2; srun --exact -n1 sh -c "sleep 2; exit 3"; true'""",
     "COMPLETED"),
    ("-J bad -t5 --wrap 'sleep 2; exit 7'", "FAILED"),
    ("-J run -t20 --gres=gpu:a100:1 -n2 -c2 --mem=2G -o out -e err --wrap 'srun sleep 600'", "RUNNING"),
    ("-J held -H -N1 -t30 --gpus=2 --mem-per-cpu=500 --nice=5 -p short --wrap true", "PENDING"),
    ("-J array -H -a 1-6%2 -t 1:30:00 -d afterok:3 -o %A_%a --wrap true", "PENDING"),
]

SCONTROL_RECORDS = {"job": "1 3 4", "node": "node1", "partition": "batch short"}

MASKS = [
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "DATE"),
    (rf"\b(localhost|{re.escape(socket.gethostname())})\b", "HOST"),
    # The manual says that energy is not measured, and that only sstat has virtual memory.
    (r"energy=\w+,|,vmem=\w+", ""),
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
            command, shell=True, cwd=self.directory, env=self.environment, capture_output=True, text=True, timeout=120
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
            self.ask(f"sbatch --account lab --qos normal {options}")
            self.wait_for(f"squeue -h -t all -j {number} -o %T", state)
        self.wait_for("sacct -nP -o JobID,State", "3.0|RUNNING")
        self.wait_for("sacct -nP -j 4 -o State", "PENDING")

    def masked(self, command):
        text = self.ask(f"{command} 2>&1 || echo refused").replace(str(self.directory), "DIRECTORY")
        for pattern, mask in MASKS:
            text = re.sub(pattern, mask, text)
        return [line.rstrip() for line in text.splitlines()]

    def run_and_read(self, sacct_fields):
        """Maps a table and a field to its heading and its values."""
        self.run_jobs()
        values = {}
        for table, command in [("squeue", "squeue -S i"), ("steps", "squeue -s -S i"), ("sinfo", "sinfo")]:
            for field in FIELDS[table]["names"].split():
                values[table, field] = self.masked(f"{command} -O {field}:200")
            for code in FIELDS[table]["codes"]:
                values[table, f"%{code}"] = self.masked(f"{command} -o %{code}")
        for field in sacct_fields:
            if listed(("sacct", field), FIELDS["usage"]):
                values["sacct", field] = self.masked(f"sacct -P -j 1 -o {field},JobID | grep -v batch")
            else:
                values["sacct", field] = self.masked(f"sacct -P -j 1,2,3,4 -o {field}")
        for table, names in SCONTROL_RECORDS.items():
            for name in names.split():
                for line in self.masked(f"scontrol show {table} {name}"):
                    for key, value in re.findall(r"(?:^| )([A-Z][\w/:]*)=(\S*)", line):
                        values.setdefault((table, key), []).append(value)
        return values


def without_numbers(values):
    """Keeps the form of each value: whether it is blank, and what surrounds its numbers."""
    return [re.sub(r"\d+(\.\d+)?[KMG]?|TIME", "N", value) for value in values]


def listed(key, names):
    table, field = key
    return any(fnmatchcase(f"{table}:{field}", name) for name in names.split())


def fault(key, theirs, ours):
    """What is wrong with our values of one field, if anything."""
    if ours is None:
        return "it is missing"
    if any("refused" in value or "error" in value for value in theirs + ours):
        return "it is refused"
    if listed(key, FIELDS["numbers_vary"]) or listed(key, FIELDS["usage"]):
        theirs = without_numbers(theirs)
        ours = without_numbers(ours)
    difference = next((each for each in FIELDS["difference"] if listed(key, each["fields"])), None)
    if difference is None:
        return None if theirs == ours else "it differs"
    if difference["manual"] not in MANUAL:
        return "its difference is not in the manual"
    if theirs == ours:
        return "it is listed as different, and is not"
    has_heading = key[0] not in SCONTROL_RECORDS
    if len(theirs) != len(ours) or (has_heading and theirs[0] != ours[0]):
        return "its heading or its number of rows differs"
    return None


def compare(slurm, ttcc):
    """Returns the number of fields that are wrong."""
    slurm.ask("sacctmgr --immediate add account lab && sacctmgr --immediate add user root account=lab")
    sacct_fields = slurm.ask("sacct --helpformat").split()
    with ThreadPoolExecutor() as threads:
        theirs, ours = threads.map(lambda cluster: cluster.run_and_read(sacct_fields), [slurm, ttcc])

    faults = {key: why for key in theirs if (why := fault(key, theirs[key], ours.get(key)))}
    for key, why in faults.items():
        print(f"{':'.join(key)}: {why}\n  Slurm: {theirs[key]}\n  ttcc:  {ours.get(key)}")
    print(f"{len(theirs)} fields were compared")
    return len(faults)


def main(state):
    # MUNGE refuses a directory that others cannot enter.
    os.chmod(state, 0o755)
    Path("settings").write_text(SLURM_SETTINGS)
    slurm = Cluster("slurm", PATH="/usr/bin:/bin", SLURM_CONF=f"{state}/slurm.conf", SLURM_LOCAL_DBD="1")
    try:
        slurm.ask(f"{HERE}/slurm-local up {state} 16 ../settings")
        return compare(slurm, Cluster("ttcc"))
    finally:
        slurm.ask(f"{HERE}/slurm-local down {state}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(main(directory) > 0)
