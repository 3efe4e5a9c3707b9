"""However a multi-GPU job is typed, each GPU gets a rank of one world. The GPUs are declared."""

import importlib.util
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from muster import InvalidInput
from muster.frameworks import resolve_job
from muster.model.job.spec import JobSpec
from tests.support.waiting import until

needs_torch = pytest.mark.skipif(
    importlib.util.find_spec("torch") is None, reason="PyTorch is not installed"
)
SHOW = """
    import json, os, sys
    env = os.environ
    device = env["CUDA_VISIBLE_DEVICES"].split(",")[int(env["LOCAL_RANK"])]
    world = int(env["PL_TRAINER_NUM_NODES"]) * int(env["PL_TRAINER_DEVICES"])
    names = "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMP_NUM_THREADS"
    seen = json.dumps([*(int(env[name]) for name in names), world, device, sys.argv[1:]])
    os.write(1, f"seen {seen}\\n".encode())
    """


@needs_torch
@pytest.mark.parametrize(
    ("flags", "launcher", "local"),
    [
        ("-n 4 --gpu 1 --cpu 2 --framework pytorch", "python", 4),
        ("--gpu 4 --cpu 8 --framework pytorch", "python", 4),
        ("-n 2 --gpu 2 --cpu 4 --framework pytorch", "python", 2),
        ("-n 2 --gpu 2 --cpu 4", "torchrun", 2),
        ("--gpu 4 --cpu 8 --framework mpi", "deepspeed --hostfile x --num_gpus=4", 4),
    ],
)
def test_each_gpu_gets_a_rank_and_a_share_of_the_threads(muster, flags, launcher, local):
    muster.write("show.py", SHOW)
    muster.write("deepspeed", "#!/bin/sh\necho the real one would number the GPUs anew; exit 1")
    (muster.directory / "deepspeed").chmod(0o755)
    path = {"PATH": f"{muster.env['PATH']}:{muster.directory}"}

    done = muster.run("run", *flags.split(), "--", *launcher.split(), "show.py", "a b", env=path)

    ranks = sorted(map(json.loads, re.findall("seen (.*)", done.stdout)))
    assert [rank[:5] for rank in ranks] == [[number, 4, local, 2, 4] for number in range(4)]
    assert sorted(rank[5] for rank in ranks) == ["0", "1", "2", "3"]
    given = ["--local_rank=3"] if launcher.startswith("deepspeed") else []
    assert ranks[-1][6] == [*given, "a b"]


@pytest.mark.parametrize(
    ("command", "gpus", "line"),
    [
        ("torchrun --standalone --nproc-per-node 2 t.py --lr 1", 2, "torchrun t.py --lr 1"),
        ("torchrun --nnodes=1 -m pkg", 0, "torchrun -m pkg"),
        ("torchrun --nnodes 3 t.py", 1, "torchrun t.py"),
        ("accelerate launch --num_processes 2 t.py", 0, "python t.py"),
        ("accelerate launch t.py --standalone", 8, "python t.py --standalone"),
    ],
)
def test_a_command_that_would_hang_is_refused_with_the_line_to_type(command, gpus, line):
    job = {"framework": "pytorch", "replicas": 2, "resources": {"gpu": gpus}}
    with pytest.raises(InvalidInput, match=f"type `{line}`"):
        resolve_job(JobSpec.parse(job | {"command": command}))
    assert resolve_job(JobSpec.parse(job | {"command": line})).max_tasks == 2


def test_a_script_that_starts_its_own_ranks_can_be_left_alone(muster):
    flags = "--gpu", "2", "--framework", "pytorch", "--env", "PET_NPROC_PER_NODE=1"
    show = "from os import environ as e; print(e['TORCHELASTIC_USE_AGENT_STORE'], e['RANK'])"
    assert muster.run("run", *flags, "--", "python", "-c", show).stdout == "False 0\n"


def test_a_services_replicas_do_not_become_one_world():
    job = {"command": "torchrun serve.py", "replicas": 2, "resources": {"gpu": 2}}
    assert resolve_job(JobSpec.parse(job)).framework == "pytorch"
    assert resolve_job(JobSpec.parse(job | {"service": True, "ports": ["http"]})).framework is None


@pytest.mark.skipif(
    not shutil.which("py-spy", path=Path(sys.executable).parent), reason="no py-spy"
)
def test_a_hang_names_its_rank_on_request_and_when_the_watchdog_fires(muster):
    muster.write(
        "hang.py",
        """
        import os, time
        def all_reduce(): time.sleep(600)
        def read_shard(): time.sleep(600)
        open("up" + os.environ["RANK"], "w").close(); (read_shard if os.environ["RANK"] == "2" else all_reduce)()
        """,  # noqa: E501
    )
    job = {"replicas": 3, "framework": "pytorch", "watchdog": {"silence": "1h"}}
    asked = muster.until_state(muster.submit(["python", "hang.py"], **job), "running")
    until(lambda: len(list(muster.directory.glob("up?"))) == 3, "the ranks")
    verdict = "rank 2 (worker-2) is in read_shard (hang.py:4), while the other 2 are in all_reduce"

    until(lambda: re.sub(r"py:\d", "py:4", muster.run("stacks", asked.id).stdout).count(verdict))
    hung = muster.finish(["python", "hang.py"], **job | {"watchdog": {"silence": "5s"}})

    assert verdict in re.sub(r"py:\d", "py:4", hung.reason)
    assert any("<module> (hang.py" in event.message for event in hung.events)
