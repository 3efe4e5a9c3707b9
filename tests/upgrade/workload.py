"""Jobs of every kind, as a user of the last release submits them."""

import os
from contextlib import ExitStack

from tests.support.installation import CHECKOUT
from tests.support.waiting import until
from tests.support.wheels import OFFLINE, make_wheel

RESOURCES = "cpu=100,memory=64Gi,gpu=1,seat=3"
SECRET = "open-sesame-4711"
GPU = {"resources": {"gpu": 1}}
URGENT = {"priority": 1, "env": {"LR": "1.10"}}
EXIT_CODES = {"transient": [42]}
QUEUES = """
half_life: 1d
queues:
  - name: research
    weight: 2
    guaranteed: {cpu: 8}
    per_user: {max_running: 20}
    queues: [{name: vision}, {name: speech, order: fifo}]
  - name: services
    kept: {cpu: 2}
    bookings: [{start: 2090-01-31T09:00Z, end: 2090-01-31T12:00Z, resources: {cpu: 4}}]
  - name: others
    template: {max: {cpu: 90}}
rules:
  - {queue: "others.{user}"}
"""

# `step GATE [CODE]` notes its start, waits at that gate, and exits with the code.
STEP = """#!/bin/sh
echo "$MUSTER_JOB_NAME/$MUSTER_ROLE-$MUSTER_INDEX.$MUSTER_ATTEMPT $$" >>"${0%/*}/starts"
echo "began $$"
read -r _ <"${0%/*}/$1.gate"
echo "ended $$"
exit "${2:-0}"
"""
SBATCH = """
#!/bin/sh
#SBATCH --job-name=NAME --ntasks=2 FLAGS
./step late
srun sh -c 'echo "$SLURM_JOB_NAME $SLURM_PROCID/$SLURM_NTASKS"'
"""
FUTURES = """
import subprocess, muster
def square(number):
    subprocess.run(f"MUSTER_JOB_NAME=square-{number} ./step late", shell=True, check=True)
    return number * number
with muster.Executor(name="call", max_workers=2) as pool:
    print(list(pool.map(square, [3, 4, 5])))
"""

# The attempts that wait at a gate when the upgrade begins.
RUNNING = [
    *(f"{name}/worker-0.1" for name in (
        "holder", "to-fail", "to-cancel", "unwatched", "gang", "telling", "elastic", "to-retry",
        "transient", "early", "staging", "with-packages", "array-1", "grid-1", "grid-2", "train",
        "ticking-1", "sbatch", "tes",
    )),
    "gang/worker-1.1", "elastic/worker-1.1", "reacting/crawl-1.2",
]  # fmt: skip


class Gates(ExitStack):
    """Named pipes at which tasks wait, with no polling. A task passes by reading a line."""

    def __init__(self, directory, *names):
        super().__init__()
        self._pipes = {}
        (directory / "open.gate").write_text("\n")
        for name in names:
            os.mkfifo(path := directory / f"{name}.gate")
            self._pipes[name] = os.open(path, os.O_RDWR)
            self.callback(os.close, self._pipes[name])

    def open(self, name):
        os.write(self._pipes[name], b"\n" * 4096)


def starts(release):
    """The process ids of the steps that have begun, by `JOB/TASK.ATTEMPT`."""
    found = {}
    for line in (release.directory / "starts").read_text().splitlines():
        attempt, pid = line.split()
        found.setdefault(attempt, []).append(int(pid))
    return found


def fill(release, sdk):
    release.write("step", STEP).chmod(0o755)
    release.write("starts", "")
    release.run("queues", "apply", release.write("queues.yaml", QUEUES))
    release.run("secrets", "set", "password", input=SECRET)
    for part in (_finished, _running, _waiting, _with_data, _parents, _served, _of_other_systems):
        part(release, sdk)
    _until_started(release, *RUNNING)


def _submit(sdk, name, command=None, **fields):
    return sdk.submit(name=name, **({"command": command} if command else {}), **fields)["id"]


def _until_started(release, *attempts):
    until(lambda: starts(release).keys() >= {*attempts}, f"{attempts} to start")


def _finished(release, sdk):
    _submit(sdk, "succeeded", "./step open", queue="research.vision", priority=3, key="only-once")
    _submit(sdk, "failed", "./step open 7", retries=1, env={"ANSWER": "no", "VERSION": "1.10"})
    _submit(sdk, "timed-out", ["sleep", "600"], timeout=0.1)
    _submit(sdk, "skipped", "./step open", after_failure="succeeded")
    _submit(sdk, "told", "echo $PASSWORD", secrets={"PASSWORD": "password"})
    _submit(sdk, "finished-array", "./step open $MUSTER_ARRAY_INDEX", array=2)
    _submit(sdk, "cancelled", "./step late", resources={"cpu": "500m", "memory": "1Gi"})
    _until_started(release, "cancelled/worker-0.1")
    release.run("cancel", "cancelled")
    for name in ("failed", "timed-out", "skipped", "told", "finished-array", "cancelled"):
        sdk.wait(name)


def _running(release, sdk):
    gang = './step late && echo "$RANK/$WORLD_SIZE $MASTER_PORT"'
    crawl = {
        "command": "case $MUSTER_INDEX.$MUSTER_ATTEMPT in 0.1) ./step open 3;; "
        "1.1) ./step open 4;; *) ./step late 4;; esac",
        "replicas": 2,
        "on": [
            {"exit_codes": [3], "do": "ignore"},
            {"event": "failed", "do": "restart_task", "retries": 2},
        ],
    }
    _submit(sdk, "holder", "./step late", preemptible=False, **GPU)
    _submit(sdk, "to-fail", "./step late 9")
    _submit(sdk, "to-cancel", "./step never")
    _submit(sdk, "unwatched", "./step down 5", resources={"seat": 1})
    _submit(sdk, "gang", gang, framework="pytorch", replicas=2, queue="research.speech")
    _submit(sdk, "telling", "./step late; echo $PASSWORD", secrets={"PASSWORD": "password"})
    _submit(sdk, "reacting", roles={"crawl": crawl})
    _until_started(release, "holder/worker-0.1", "unwatched/worker-0.1", "reacting/crawl-1.2")
    sizes = {"min": 1, "max": 3}
    _submit(sdk, "elastic", "./step elastic", replicas=sizes, resources={"seat": 1})
    _submit(sdk, "to-retry", "./step late $((MUSTER_ATTEMPT < 2))", retries=1)
    _submit(sdk, "transient", "./step late $((MUSTER_ATTEMPT < 2 ? 42 : 0))", exit_codes=EXIT_CODES)
    _submit(sdk, "early", "./step installed")
    _until_started(release, "elastic/worker-1.1")


def _waiting(release, sdk):
    once = "if [ $MUSTER_ATTEMPT = 1 ]; then ./step never; else ./step open; fi"
    _submit(sdk, "suspended", once)
    _submit(sdk, "backing-off", "./step open $((MUSTER_ATTEMPT < 2))", retries=5, backoff="1h")
    _submit(sdk, "second-in-line", "./step open", **GPU)
    _submit(sdk, "first-in-line", "./step open; echo $OF_THE_SHELL $LR", **GPU, **URGENT)
    _submit(sdk, "third-in-line", "./step open", **GPU)
    _submit(sdk, "after", "./step open", after=["holder", "succeeded"])
    _submit(sdk, "after-in-vain", "./step open", after="to-fail")
    _submit(sdk, "after-end", "./step open", after="succeeded", after_end="to-fail")
    _submit(sdk, "after-failure", "./step open", after_failure=["holder", "to-fail"])
    _submit(sdk, "to-skip", "./step open", after_failure="holder")
    _submit(sdk, "to-tell", "echo $KEY ${#KEY}", secrets={"KEY": "password"}, after="holder")
    _until_started(release, "suspended/worker-0.1")
    release.run("suspend", "suspended")
    until(lambda: sdk.status("suspended")["tasks"][0]["state"] != "stopping", "the suspension")
    until(lambda: sdk.status("backing-off")["retries_used"] == 1, "the pause before a retry")


def _with_data(release, sdk):
    folder = release.directory
    release.write("words", "pear\napple\n")
    make_wheel(folder / "wheels", "greeting", "1.0")
    work = (
        'sort "$MUSTER_INPUT_WORDS" >"$MUSTER_OUTPUT_RESULT/sorted" && '
        'echo "$MUSTER_JOB_NAME" >"$MUSTER_CHECKPOINT_DIR/state"'
    )
    for name, gate, more in [
        ("staging", "late", {}),
        ("staging-between", "late", {"after": "early"}),
        ("staging-later", "open", {"after": "holder"}),
    ]:
        data = {
            "inputs": {"words": f"file://{folder}/words"},
            "outputs": {"result": f"{folder}/results/${{MUSTER_JOB_NAME}}"},
            "checkpoint_store": f"{folder}/checkpoints/{name}",
        }
        _submit(sdk, name, f"./step {gate} && {work}", **data, **more)
    packages = {"pip": ["greeting"], "env": OFFLINE | {"PIP_FIND_LINKS": f"{folder}/wheels"}}
    _submit(sdk, "with-packages", "./step late && greeting", **packages)
    _submit(sdk, "with-packages-later", "./step open && greeting", after="holder", **packages)
    _submit(sdk, "saving", 'echo weights >"$MUSTER_CHECKPOINT_DIR/model"')
    load = {"checkpoints_of": {"MODEL": "saving"}, "after": ["saving", "holder"]}
    _submit(sdk, "loading", 'cat "$MODEL/model"', **load)


def _parents(release, sdk):
    first_passes = "./step $([ $MUSTER_ARRAY_INDEX = 0 ] && echo open || echo late)"
    _submit(sdk, "array", first_passes, array={"count": 4, "parallel": 1})
    grid = {"grid": {"LR": ["0.10", "010"], "SEED": [1, 2]}, "parallel": 2}
    _submit(sdk, "grid", f"{first_passes}; echo $LR $SEED", array=grid)
    jobs = [
        {"name": "prepare", "command": "./step open"},
        {"name": "train", "after": "prepare", "command": "./step late"},
        {"name": "score", "after": "train", "array": 2, "command": "./step open"},
        {"name": "report", "after_end": "score", "command": "./step open; echo $STAGE"},
        {"name": "alert", "after_failure": ["prepare", "train"], "command": "./step open"},
    ]
    _submit(sdk, "workflow", jobs=jobs, env={"STAGE": "nightly"})
    leap_days = {"cron": "0 0 29 2 *", "timezone": "America/New_York"}
    _submit(sdk, "rare", "./step open", schedule=leap_days)
    _submit(sdk, "paused", "./step open", schedule="0 0 29 2 *")
    release.run("schedules", "pause", "paused")
    often = {"cron": "* * * * * *", "overlap": "wait"}
    run = "./step $([ $MUSTER_JOB_NAME = ticking-1 ] && echo late || echo never)"
    _submit(sdk, "ticking", f"echo $OF_THE_SHELL; {run}", schedule=often)


def _served(release, sdk):
    app = [str(release.python), str(CHECKOUT / "tests" / "services" / "app.py")]
    service = {"health": "/healthz"}
    _submit(sdk, "service", app, ports=["http"], service=service, env={"VERSION": "one"})
    sdk.settle("service", 240)
    release.run("update", "service", "-e", "VERSION=two")
    page = ["env", "MUSTER_LISTEN_HOST=127.0.0.1", "VERSION=page", *app]
    _submit(sdk, "linked", page, ports=["http"], links=["http"])


def _of_other_systems(release, sdk):
    for name, flags in [("sbatch", ""), ("sbatch-later", "--dependency=afterok:holder")]:
        script = SBATCH.replace("NAME ", f"{name} ", 1).replace("FLAGS", flags)
        release.run("run", "-d", release.write(f"{name}.sbatch", script))

    def run_over_tes(name, command, **fields):
        task = {"name": name, "executors": [{"image": "alpine", "command": command}], **fields}
        release.request("POST", "/ga4gh/tes/v1/tasks", json=task)

    run_over_tes("tes-finished", ["echo", "done"], tags={"kind": "greeting"})
    run_over_tes("tes", [f"{release.directory}/step", "late"])
    run_over_tes(  # it names paths, so its stored command names a file of the package
        "tes-later",
        ["sort", "-o", "/data/sorted", "/data/words"],
        inputs=[{"path": "/data/words", "content": "pear\napple\n"}],
        outputs=[{"path": "/data/sorted", "url": f"{release.directory}/results/tes-later/sorted"}],
        resources={"backend_parameters": {"gpu": "1"}},
    )
