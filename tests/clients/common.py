"""What the clients' tests share."""

import subprocess
import time


def until(holds):
    """The test's own time limit ends a wait that is in vain."""
    while not holds():
        time.sleep(0.05)


def output(command):
    return subprocess.check_output(command, shell=True, text=True).strip()


def states():
    return output("sacct -X -n -P -o State").split()
