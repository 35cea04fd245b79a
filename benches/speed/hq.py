"""HyperQueue's embedded cluster, driven a line at a time. It answers as it submits, and when the job has ended."""

import os
import sys

# The package draws its progress on standard output.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

with LocalCluster(sys.argv[1], WorkerConfig(cores=int(sys.argv[2]))) as cluster:
    client = cluster.client()
    for line in sys.stdin:
        count, *command = line.rstrip("\n").split("\t")
        job = Job()
        for _ in range(int(count)):
            job.program(command, stdout=None, stderr=None)
        print(file=answers, flush=True)
        client.wait_for_jobs([client.submit(job)])
        print(file=answers, flush=True)
