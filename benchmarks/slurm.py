"""A throwaway one-node Slurm, tuned for quick starts, as a peer for benchmarks.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. It touches no control
group. Call `network.confine` first.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import network

_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "srun", "munged")
_SETTINGS = """\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000,sched_interval=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES State=UP
"""
_NO_CONTROL_GROUPS = "CgroupPlugin=cgroup/v1\nCgroupAutomount=no\nCgroupMountpoint={folder}/empty\n"


def available() -> bool:
    return network.can_confine() and all(map(shutil.which, _PROGRAMS))


@contextmanager
def running(folder: Path, settings: str = "") -> Iterator[list[int]]:
    """Points Slurm's commands at a new cluster, and yields its daemons' process ids."""
    for name in ("state", "spool", "empty"):
        (folder / name).mkdir(parents=True)
    (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder) + settings)
    (folder / "cgroup.conf").write_text(_NO_CONTROL_GROUPS.format(folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    subprocess.run(["mungekey", "--create", "--keyfile", folder / "munge.key"], check=True)
    files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "-F", "-f", *(f"--{k}={folder}/munge.{v}" for k, v in files.items())]

    with ExitStack() as stack:
        log, pids = stack.enter_context((folder / "log").open("w")), []
        for command in (munged, ["slurmctld", "-D", "-i"], ["slurmd", "-D", "-N", "localhost"]):
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            pids.append(daemon.pid)
            time.sleep(1)
        subprocess.run(["srun", "true"], check=True, timeout=60)
        yield pids
