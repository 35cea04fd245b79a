"""HyperQueue's embedded cluster, driven a line at a time. It prints a line as it submits, and one when the job has ended."""

import sys

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

with LocalCluster(sys.argv[1], WorkerConfig(cores=int(sys.argv[2]))) as cluster:
    client = cluster.client()
    for line in sys.stdin:
        count, *command = line.rstrip("\n").split("\t")
        job = Job()
        for _ in range(int(count)):
            job.program(command, stdout=None, stderr=None)
        print(flush=True)
        client.wait_for_jobs([client.submit(job)])
        print(flush=True)
