"""reportseff and slurm2sql, on a job that has ended. The argument names the client."""

import sqlite3
import subprocess
import sys

from common import output

# One task holds 200 MiB, and works for two seconds.
WORK = "import time; held = b'x' * (200 << 20)\nwhile time.process_time() < 2: pass"


def run_job():
    options = "--wait --job-name=measured --time=1 --mem=1G --cpus-per-task=1".split()
    subprocess.run(["sbatch", *options, "--wrap", f'srun {sys.executable} -c "{WORK}"'], check=True)


def reportseff():
    header, row = output("reportseff --parsable 1").splitlines()
    job = dict(zip(header.split("|"), row.split("|")))
    assert (job["JobID"], job["State"]) == ("1", "COMPLETED"), job
    assert 19 < float(job["MemEff"].rstrip("%")) < 35, job
    assert float(job["CPUEff"].rstrip("%")) > 0, job


def slurm2sql():
    output("slurm2sql jobs.db -- --starttime=now-1hour")
    query = "select JobID, JobName, State, MaxRSS, TotalCPU from slurm"
    rows = {row[0]: row[1:] for row in sqlite3.connect("jobs.db").execute(query)}
    assert sorted(rows) == ["1", "1.0", "1.batch"], rows
    assert rows["1"][:2] == ("measured", "COMPLETED"), rows
    _, _, peak_bytes, cpu_seconds = rows["1.0"]
    assert peak_bytes > 200 << 20 and cpu_seconds >= 1.9, rows


if __name__ == "__main__":
    run_job()
    {"reportseff": reportseff, "slurm2sql": slurm2sql}[sys.argv[1]]()
