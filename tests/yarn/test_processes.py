import subprocess
import sys
from contextlib import suppress

from tests.support.waiting import is_gone, kill, until

DIES_AT_THE_START = """
import os, subprocess
from muster.backends.yarn.container.processes import Processes

def start_and_die(argv, start=subprocess.Popen, **options):
    process = start(argv, **options)
    if argv[0] == "sleep":
        print(process.pid, flush=True)
        os.kill(os.getpid(), 9)
    return process

subprocess.Popen = start_and_die
Processes().start(["sleep", "600"], os.environ, subprocess.DEVNULL)
"""


def test_a_command_does_not_outlive_a_container_that_is_killed_as_it_starts():
    pid = int(subprocess.run([sys.executable, "-c", DIES_AT_THE_START], capture_output=True).stdout)

    try:
        until(lambda: is_gone(pid), "the command to end", 20)
    finally:
        with suppress(ProcessLookupError):
            kill(pid)
