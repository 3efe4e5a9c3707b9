"""Jobs on a real Slurm of two nodes, which the server reaches through a real sshd."""

import importlib.util
import os
import random
import re
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from muster import Refused
from muster.backends.slurm.submitter import due_now
from tests.frameworks.test_pytorch import results
from tests.support.browsing import Visitor, execute
from tests.support.frameworks import copy_example, installed
from tests.support.installation import Installation
from tests.support.long_runs import check_continuation, check_resuming_and_fetching
from tests.support.slurm import Slurm
from tests.support.waiting import until
from tests.support.wheels import OFFLINE, make_wheel

pytestmark = pytest.mark.xdist_group("slurm-backend")

FOREVER = "echo up; sleep 600"
ON_HPC = {"select": {"cluster": "hpc"}, "grace": 2}
# Stands before the real sbatch. It notes each call, and acts as the file `fault` says.
SBATCH = """#!/bin/bash
cd -P "$(dirname "$0")" && here=$PWD && cd - >/dev/null
echo "$*" >>$here/calls
fault=$(cat $here/fault 2>/dev/null)
if [[ $fault = limit && $* =~ --array=0-([0-9]+) && ${BASH_REMATCH[1]} -ge 3 ]]; then
  echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1
fi
/usr/bin/sbatch "$@" || exit
if [[ $fault = lost ]]; then
  rm $here/fault; echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1
fi
"""


@pytest.fixture(scope="module")
def slurm():
    # It forgets a job soon, but not before Muster has asked how it ended.
    with Slurm(
        "MinJobAge=10", "PreemptType=preempt/partition_prio", "PreemptMode=CANCEL"
    ) as started:
        (tools := started.directory / "home/bin").mkdir()
        (tools / "sbatch").write_text(SBATCH)
        (tools / "sbatch").chmod(0o755)
        (started.directory / "home/.bash_profile").write_text("echo Welcome; PATH=~/bin:$PATH\n")
        started.tools = tools
        yield started


@pytest.fixture(scope="module")
def server(slurm, tmp_path_factory):
    folder, path = tmp_path_factory.mktemp("hpc"), slurm.path_with_ssh()
    with closing(Installation(folder, "cpu=1,memory=1Gi", PATH=path)) as made:
        added = made.run("clusters", "add", "hpc", "--slurm", "--ssh", "login").stdout
        assert "2 of 2 nodes ready" in added
        yield made


@pytest.fixture
def muster(server, slurm):
    for name in ("calls", "fault"):
        (slurm.tools / name).unlink(missing_ok=True)
    yield server
    server.cancel_all()
    until(lambda: not slurm.run("squeue", "--noheader").stdout, "Slurm to be empty")
    assert "Traceback" not in server.home.server_log.read_text()


def calls(slurm):
    return (slurm.tools / "calls").read_text().splitlines()


def slurm_id(slurm):
    return slurm.run("squeue", "--noheader", "--states=R", "--format=%i").stdout.split()[0]


def started(muster, command=FOREVER, **fields):
    job = muster.submit(command, **ON_HPC | fields)
    until(lambda: "up\n" in muster.client.logs(job), "its first line")
    return job


def test_a_step_reads_its_own_workflows_checkpoints_wherever_a_namesake_ran(muster):
    def read(word, **place):
        train = {"name": "train", "command": f"echo {word} > $MUSTER_CHECKPOINT_DIR/a", **place}
        test = {"name": "test", "command": "cat $M/a", "checkpoints_of": {"M": "train"}}
        job = muster.finish(jobs=[train, test | {"after": "train"}])
        return muster.client.logs(f"{job.id}-1")

    assert read("there", **ON_HPC) == "there\n"
    assert read("here") == "here\n"


def test_a_gang_gets_its_code_its_peers_its_gpus_and_its_secrets(muster, slurm):
    muster.write("greeting.txt", "hello")
    muster.client.set_secret("word", "open-sesame")
    show = "$(cat greeting.txt) $(hostname) $MUSTER_HOSTS_WORKER $CUDA_VISIBLE_DEVICES $WORD $ODD"
    fields = {"replicas": 2, "resources": {"gpu": 2}, "secrets": {"WORD": "word"}}

    job = muster.finish(f'echo "{show}"', env={"ODD": "a'$b"}, **ON_HPC, **fields)

    assert job.state == "succeeded"
    for index, node in enumerate(("node1", "node2")):
        line = muster.client.logs(job, task=f"worker-{index}")
        assert line == f"hello {node} node1,node2 0,1 *** a'$b\n"
        assert job.tasks[index].node == f"{node}@hpc"
    runs = slurm.directory / "home/.muster-slurm"
    [greeting] = runs.glob(f"*/code/{job.id}/greeting.txt")
    assert str(greeting.parent.relative_to(runs.parent)) in muster.run("status", job.id).stdout
    until(lambda: not [*runs.glob("*/runs/*"), *runs.glob("*/batches/*")], "its secrets to go")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_trains_across_two_nodes(muster):
    copy_example(muster, "pytorch")
    shape = "--cluster", "hpc", "--framework", "pytorch", "-n", "2", "--cpu", "3", "--name", "train"

    printed = muster.run("run", *shape, "--", sys.executable, "train.py").stdout

    assert {task.node for task in muster.client.status("train").tasks} == {"node1@hpc", "node2@hpc"}
    first, second = results(printed)
    assert (first[1:] == second[1:], float(first[2]) > 95) == (True, True)


SCRIPT = """#!/bin/bash
#SBATCH --nodes=2 --ntasks=2 --array=1,3 --job-name=mine
#SBATCH --output=%x-%a.out --open-mode=append
#SBATCH --time=5
echo "$1 $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT:" $(srun hostname | sort)
[ $SLURM_ARRAY_TASK_ID = 1 ] || [ "$SLURM_RESTART_COUNT" ] || exec scontrol requeue $SLURM_JOB_ID
exit $((SLURM_ARRAY_TASK_ID - 1))
"""


def test_an_sbatch_script_goes_to_slurm_as_it_is_and_may_requeue_itself(muster, slurm):
    muster.write("job.sh", SCRIPT)
    refused = muster.run("run", "--cluster", "hpc", "--timeout", "1h", "job.sh", code=2)
    assert "change its #SBATCH lines" in refused.stderr

    sweep = muster.wait(muster.run("run", "-d", "--cluster", "hpc", "job.sh", "hi").stdout.strip())

    assert [muster.client.status(f"{sweep.id}-{n}").exit_code for n in (1, 3)] == [0, 2]
    assert "hi 1 of 2: node1 node2\n" in muster.client.logs(f"{sweep.id}-1")
    [output] = slurm.directory.glob(f"home/.muster-slurm/*/code/{sweep.id}/mine-3.out")
    assert output.read_text().count("hi 3 of 2") == 2


def test_directives_that_only_slurm_can_honour_are_left_to_it(muster):
    directives = '#SBATCH --constraint="new|fast" --begin=now --comment=mine --gres=gpu:1'
    muster.write("job.sh", f"#!/bin/sh\n{directives}\nhostname; squeue -hj $SLURM_JOB_ID -o %k")
    muster.write("waits.sh", "#!/bin/sh\n#SBATCH --wait\ntrue")

    done = muster.run("run", "--cluster", "hpc", "job.sh")

    assert (done.stdout.split()[-2:], "warning" in done.stderr) == (["node2", "mine"], False)
    assert "job.sh:2: --begin" in muster.run("run", "job.sh", code=2).stderr
    assert "waits.sh:2: --wait" in muster.run("run", "--cluster", "hpc", "waits.sh", code=2).stderr


@pytest.mark.skipif(not importlib.util.find_spec("jupyterlab"), reason="needs JupyterLab")
def test_a_notebook_is_reached_through_the_tunnel_on_its_own_node(muster):
    blob = random.Random(0).randbytes(300_000)
    (muster.directory / "blob").write_bytes(blob)
    path = f"PATH={Path(sys.executable).parent}:/usr/bin:/bin"

    ticket = muster.json("notebook", "--cluster", "hpc", "--gpu", "1", "--env", path)

    visitor = Visitor.signed_in(ticket["url"])
    assert execute(visitor, "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])") == "0"
    assert visitor.get("/files/blob").content == blob
    (muster.directory / "blob").unlink()


def test_packages_are_installed_and_a_command_gets_a_terminal(muster, tmp_path):
    make_wheel(tmp_path, "greeting", "1.0")
    env = OFFLINE | {
        "PIP_FIND_LINKS": str(tmp_path),
        "PATH": f"{Path(sys.executable).parent}:/usr/bin",
    }
    show = "python -c 'import greeting; print(greeting.VERSION)'"
    job, printed = started(muster, f"{show}; {FOREVER}", pip=["greeting"], env=env), []

    def write(_, data):
        printed.append(data)

    assert "\n1.0\nup\n" in muster.client.logs(job)
    assert muster.client.exec(job, "test -t 1 && echo terminal; exit 4", write=write, tty=True) == 4
    assert b"terminal" in b"".join(printed)


def test_slurms_reason_for_a_wait_is_shown_and_a_waiting_job_is_cancelled(muster, slurm):
    slurm.run("sbatch", "-N2", "--exclusive", "--time=30", "-o/dev/null", "--wrap=sleep 600")
    job = muster.submit("true", timeout="5m", **ON_HPC)

    until(lambda: "(Resources)" in muster.run("why", job.id).stdout, "Slurm's reason")
    assert muster.wait(muster.client.cancel(job)).state == "cancelled"
    assert not slurm.run("squeue", "--noheader", "--states=PD").stdout
    slurm.run("scancel", slurm_id(slurm))


def test_what_slurm_or_muster_refuses_says_why(muster):
    job = muster.finish("true", env={"SBATCH_PARTITION": "nowhere"}, retries=3, **ON_HPC)
    assert (job.state, job.retries_used, "invalid partition" in job.reason) == ("failed", 0, True)
    with pytest.raises(Refused, match="largest node"):
        muster.submit("true", resources={"gpu": 3}, **ON_HPC)
    with pytest.raises(Refused, match="a job on Slurm cannot have the framework mpi"):
        muster.submit("true", framework="mpi", **ON_HPC)
    with pytest.raises(Refused, match="an image while Apptainer is not on the PATH"):
        muster.submit("true", image="busybox", **ON_HPC)


def test_a_command_runs_beside_a_task_and_a_cancel_gives_every_task_its_grace(muster):
    script = "trap 'sleep 1; echo saved; exit 0' TERM; echo up; sleep 600 & wait"
    job = started(muster, script, replicas=2, resources={"cpu": 4}, grace=20)
    until(lambda: muster.client.logs(job).count("up") == 2, "both tasks")

    beside = "exec", job.id, "--task", "worker-1", "--", "sh", "-c", "echo $MUSTER_RANK; hostname"
    assert muster.run(*beside).stdout.split() == ["1", "node2"]
    assert muster.wait(muster.client.cancel(job)).state == "cancelled"
    assert muster.client.logs(job).count("saved") == 2


# A handler would take two signals that come close together for one, so it counts the wakeups.
COUNTS_SIGNALS = """import os, select, signal, time
received, wakeup = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(wakeup)
signal.signal(signal.SIGTERM, lambda *_: None)
os.write(1, b"up\\n")
select.select([received], [], [])
time.sleep(0.5)
os.write(1, b"told %d\\n" % len(os.read(received, 100)))
"""
# Where it tracks processes by cgroup, Slurm signals only the batch script, as `--batch` does here.
STOPS = {"slurm": [], "slurm-first-process": ["--batch", "--signal=TERM"]}


@pytest.mark.parametrize(
    ("stop", "replicas"), [("muster", 1), ("muster", 4), ("slurm", 1), ("slurm-first-process", 1)]
)
def test_every_process_gets_one_sigterm_whoever_stops_the_job(muster, slurm, stop, replicas):
    muster.write("count.py", COUNTS_SIGNALS)
    script = "python3 count.py & setsid python3 count.py & wait"
    job = started(muster, script, replicas=replicas, grace=20)
    until(lambda: muster.client.logs(job).count("up\n") == 2 * replicas, "every process")

    if stop == "muster":
        muster.client.cancel(job)
    else:
        slurm.run("scancel", *STOPS[stop], slurm_id(slurm))

    assert told(muster, job, 2 * replicas) == ["1"] * 2 * replicas


@pytest.mark.parametrize("stop", ["slurm", "slurm-first-process"])
def test_an_sbatch_script_gets_one_sigterm(muster, slurm, stop):
    muster.write("count.py", COUNTS_SIGNALS)
    muster.write("job.sh", "#!/bin/sh\n#SBATCH -n1\nexec python3 count.py")
    job = muster.run("run", "-d", "--cluster", "hpc", "job.sh").stdout.strip()
    until(lambda: "up\n" in muster.client.logs(job), "its first line")

    slurm.run("scancel", *STOPS[stop], slurm_id(slurm))

    assert told(muster, job, 1) == ["1"]


def test_scripts_that_exit_at_once_on_a_signal_keep_their_exit_codes(muster, slurm):
    script = "trap 'exit 7' USR1; echo up; sleep 600 & wait"
    muster.write("job.sh", f"#!/bin/sh\n#SBATCH --array=0-7\n{script}")
    sweep = muster.run("run", "-d", "--cluster", "hpc", "job.sh").stdout.strip()
    members = [f"{sweep}-{index}" for index in range(8)]
    until(lambda: muster.client.logs(sweep).count("up\n") == 8, "their first lines")

    slurm.run("scancel", "--batch", "--signal=USR1", "--user=root")

    assert [muster.wait(member).exit_code for member in members] == [7] * 8


def told(muster, job, processes):
    until(lambda: muster.client.logs(job).count("told") >= processes, "their counts", 30)
    return re.findall(r"told (\d+)", muster.client.logs(job))


def test_a_preempted_job_goes_on_from_its_checkpoint_though_it_exits_with_0(muster, slurm):
    script = """cd $MUSTER_CHECKPOINT_DIR; [ ! -e saved ] || exec echo resumed
        trap 'touch saved; exit 0' TERM; echo up; while :; do sleep 0.1; done"""
    job = started(muster, script, checkpoints="1m")

    slurm.run("srun", "--partition=urgent", "-N2", "--exclusive", "true")

    job = muster.wait(job)
    assert (job.state, job.preemptions, job.retries_used) == ("succeeded", 1, 0)
    assert muster.client.logs(job).endswith("resumed\n")


def test_a_job_that_checkpoints_is_told_before_the_limit_and_goes_on(muster):
    script = """cd $MUSTER_CHECKPOINT_DIR; [ ! -e saved ] || exec echo resumed
        trap 'touch saved; exit 0' TERM; sleep 600 & wait"""
    fields = {"checkpoints": "10s", "env": {"SBATCH_PARTITION": "short"}, "grace": 30}

    job = muster.finish(script, **ON_HPC | fields)

    assert (job.state, job.retries_used, muster.client.logs(job)) == ("succeeded", 0, "resumed\n")
    assert "after Slurm's time limit" in "".join(event.message for event in job.events)


def test_a_job_is_warned_continued_resumed_and_fetched(muster):
    check_continuation(muster, replicas=2, **ON_HPC)
    check_resuming_and_fetching(muster, **ON_HPC)


def test_a_node_failure_costs_no_retry_and_a_users_scancel_is_final(muster, slurm):
    job = started(muster, retries=3)
    node = muster.client.status(job).tasks[0].node.partition("@")[0]

    for state in ("down", "resume"):
        update = "scontrol", "update", f"nodename={node}", f"state={state}", "reason=test"
        slurm.run(*update, check=state == "down")  # it may come back by itself
    until(lambda: (s := muster.client.status(job)).earlier_attempts and s.state == "running")
    slurm.run("scancel", slurm_id(slurm))

    job = muster.wait(job)
    assert (job.state, job.retries_used, "cancelled in Slurm" in job.reason) == ("failed", 0, True)
    assert "NODE_FAIL" in job.earlier_attempts[0].reason


def test_an_end_is_kept_while_no_server_runs_and_slurm_forgets_the_job(muster, slurm):
    go = slurm.directory / "go"
    job = started(muster, f"echo up; until [ -e {go} ]; do sleep 0.1; done; echo down; exit 7")

    muster.kill_server()
    [runs] = slurm.directory.glob("home/.muster-slurm/*/runs")
    (orphan := runs / "orphan").mkdir()
    go.touch()
    until(lambda: not slurm.run("squeue", "--noheader", "--states=all").stdout, "Slurm to forget")

    job = muster.wait(job)
    assert (job.exit_code, job.earlier_attempts, muster.client.logs(job)) == (7, (), "up\ndown\n")
    assert not orphan.exists()


def test_a_lost_reply_from_sbatch_submits_nothing_twice(muster, slurm):
    (slurm.tools / "fault").write_text("lost")
    job = muster.finish("sleep 6; echo once", **ON_HPC)
    assert (job.state, muster.client.logs(job), len(calls(slurm))) == ("succeeded", "once\n", 1)


def test_a_sweep_beyond_the_limit_refills_half_of_it_at_a_time():
    member, single = (SimpleNamespace(job=SimpleNamespace(member_of=of)) for of in ("sweep", None))
    waiting, in_slurm, arrays = 10_000, 0, []

    while waiting:  # one member ends at a time
        if sent := len(due_now([member] * min(waiting, 1001), 1000 - in_slurm, 1000)):
            arrays.append(sent)
        waiting, in_slurm = waiting - sent, in_slurm + sent - 1

    assert arrays == [1000, *[500] * 18]
    assert due_now([member, member, single], 1, 1000) == [single]


@pytest.mark.heavy
def test_a_job_runs_in_its_image_through_apptainer(muster, tmp_path):
    (root := tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", root)
    subprocess.run([root / "busybox", "--install", root], check=True)
    (root.parent / "which").write_text("image")
    programs, image = installed("apptainer"), tmp_path / "own.sif"
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    subprocess.run([programs / "apptainer", "build", image, root.parent], env=env, check=True)
    settings = {"ssh": "login", "setup": f"PATH={programs}:$PATH; export OF_THE_NODE=1"}
    settings["setup"] += " APPTAINER_NO_PRIVS=1"  # root would ask for every capability
    muster.client.apply_cluster({"name": "hpc", "slurm": settings})
    muster.write("greeting.txt", "hello")
    script = """trap 'echo saved >$MUSTER_CHECKPOINT_DIR/a; cat $MUSTER_CHECKPOINT_DIR/a; exit' TERM
        echo "$(cat /which greeting.txt) $ODD $CUDA_VISIBLE_DEVICES.$OF_THE_NODE up"
        sleep 600 & wait"""
    fields = {"env": {"ODD": "a'$b `c`", "PATH": "/bin"}, "resources": {"gpu": 1}, "grace": 20}

    def submit():
        with suppress(Refused):  # until it has looked at the cluster again
            return muster.submit(script, image=str(image), **ON_HPC | fields)

    job = until(submit)
    until(
        lambda: "imagehello a'$b `c` 0. up\n" in muster.client.logs(job),
        lambda: muster.client.logs(job),
        30,
    )
    assert muster.run("exec", job.id, "--", "cat", "/which").stdout == "image"
    muster.wait(muster.client.cancel(job))
    assert muster.client.logs(job).endswith("saved\n")
    muster.client.apply_cluster({"name": "hpc", "slurm": {"ssh": "login"}})


@pytest.mark.heavy
@pytest.mark.parametrize("framework", ["dask", "ray", "spark"])
def test_a_framework_with_a_lead_computes_on_both_nodes(muster, framework):
    copy_example(muster, framework)
    shape = {"replicas": 2, "resources": {"cpu": 2}, "env": {"PATH": f"{installed()}:/usr/bin"}}

    job = muster.finish("python primes.py", framework=framework, **shape, **ON_HPC)

    assert job.state == "succeeded", muster.client.logs(job)
    assert (" primes" in muster.client.logs(job), len({t.node for t in job.tasks})) == (True, 2)


def test_a_sweep_is_arrays_that_are_halved_to_fit_the_sites_limit(muster, slurm):
    (slurm.tools / "fault").write_text("limit")

    sweep = muster.finish("echo $MUSTER_ARRAY_INDEX", array=8, **ON_HPC)

    assert sweep.state == "succeeded"
    assert [muster.client.logs(f"{sweep.id}-{n}") for n in range(8)] == [f"{n}\n" for n in range(8)]
    assert len(calls(slurm)) < 8
    # Members may reach the backend in several waves, so the first array's size is not known.
    arrays = [re.search(r"--array=0-(\d+)", call) for call in calls(slurm)]
    sizes = [int(array[1]) + 1 if array else 1 for array in arrays]
    refused = [(size, then) for size, then in pairwise(sizes) if size > 3]
    assert {then == size // 2 for size, then in refused} == {True}
    assert sum(size for size in sizes if size <= 3) == 8
