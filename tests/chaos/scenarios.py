"""Jobs that mix features. Each is judged by its results, whatever befell the servers meanwhile."""

import urllib.request
from contextlib import suppress

from tests.chaos.sites import PATIENCE, patiently
from tests.support.kubernetes import SMALL
from tests.support.waiting import until

LONG = "".join(f"{n}\n" for n in range(1, 30001))
# On Slurm a job has no outputs.
PRELUDE = "set -e; out=${MUSTER_OUTPUT_OUT:-$HERE}; saved=$MUSTER_CHECKPOINT_DIR\n"


def sweep(user):
    """Each member fails once, and then needs what it saved."""
    script = """
        if [ ! -e $saved/rate ]; then
            echo $RATE > $saved/rate; echo early $RATE > $out/early-$RATE; exit 1
        fi
        seq 30000 > $out/late-$RATE; echo loss=0.$(cat $saved/rate)"""
    job = user.submit(PRELUDE + script, array={"grid": {"RATE": [7, 3, 5]}}, retries=1, backoff=1)

    user.finish(job)

    assert [user.printed(f"{job.id}-{n}") for n in range(3)] == [[f"loss=0.{r}"] for r in (7, 3, 5)]
    assert user.client.results(job, by="loss").best == f"{job.id}-1"
    early = {f"early-{rate}": f"early {rate}\n" for rate in (7, 3, 5)}
    user.expect_outputs(early | {f"late-{rate}": LONG for rate in (7, 3, 5)})


def workflow(user):
    """An array reads what a gang has saved, and a step for failures stays out of it."""
    script = """
        case $1 in
            train) echo rank $MUSTER_INDEX > $saved/$MUSTER_INDEX; seq 30000 > $out/$MUSTER_INDEX;;
            test) cat $MODEL/$MUSTER_ARRAY_INDEX | tee $out/$MUSTER_ARRAY_INDEX;;
            *) exit 1;;
        esac"""
    steps = {
        "train": {"replicas": 2},
        "test": {"after": "train", "array": 2, "checkpoints_of": {"MODEL": "train"}},
        "alarm": {"after_failure": "test"},
    }
    jobs = [
        {"name": name, "command": f"sh task.sh {name}", "resources": SMALL, **own}
        for name, own in steps.items()
    ]
    job = user.submit(PRELUDE + script, jobs=jobs)

    user.finish(job)

    assert [user.printed(f"{job.id}-1-{n}") for n in range(2)] == [["rank 0"], ["rank 1"]]
    tested = {f"test/{n}": f"rank {n}\n" for n in range(2)}
    user.expect_outputs(tested | {f"train/{n}": LONG for n in range(2)})


def suspended(user):
    """It saves when it is told to stop, and goes on from there."""
    script = """
        [ ! -e $saved/state ] || { cat $saved/state; seq 30000 > $out/late; exit; }
        trap 'echo resumed > $saved/state; exit 0' TERM
        echo early > $out/early; echo began; while :; do sleep 1 || :; done 2>/dev/null"""
    job = user.submit(PRELUDE + script, command="exec sh task.sh", grace=60)
    user.until_printed(job, ["began"])

    user.client.suspend(job)
    until(lambda: user.client.status(job).state == "suspended", "it to stop", patience=PATIENCE)
    user.client.resume(job)

    user.finish(job)
    assert user.printed(job) == ["began", "resumed"]
    user.expect_outputs({"early": "early\n", "late": LONG})


def elastic(user):
    """A gang grows, and no task starts again for that."""
    script = """
        echo up $MUSTER_INDEX; until [ -e $HERE/enough ]; do sleep 1; done
        seq 30000 > $out/$MUSTER_INDEX"""
    job = user.submit(PRELUDE + script, replicas={"min": 1, "max": 2})
    user.until_printed(job, ["up 0", "up 1"])

    patiently(lambda: user.client.scale(job, {"min": 1, "max": 3}))
    user.until_printed(job, ["up 0", "up 1", "up 2"])
    (user.directory / "enough").touch()

    user.finish(job)
    assert user.printed(job) == ["up 0", "up 1", "up 2"]
    user.expect_outputs(dict.fromkeys("012", LONG))


def service(user):
    """It answers at one address before and after an update."""
    script = """
        mkdir -p $HERE/$MUSTER_JOB-$WORD; cd $HERE/$MUSTER_JOB-$WORD; echo $WORD > index.html
        exec busybox httpd -f -p ${MUSTER_LISTEN_HOST}:$MUSTER_PORT_HTTP"""
    env = user.env | {"HERE": str(user.directory)}
    fields = {"ports": ["http"], "service": {"public": True, "drain": 1}, "grace": 1}
    job = user.submit(script, env=env | {"WORD": "one"}, **fields)
    address = until(lambda: user.client.service(job).address, "an address", patience=PATIENCE)
    until(lambda: _answer(address) == "one\n", "the first revision's answer", patience=PATIENCE)

    (user.directory / "code/task.sh").write_text(script)  # a local update takes today's code
    patiently(lambda: user.client.update(job, env=env | {"WORD": "two"}))

    until(lambda: _answer(address) == "two\n", "the second revision's answer", patience=PATIENCE)
    assert user.client.wait(user.client.cancel(job), timeout=PATIENCE).state == "cancelled"


def _answer(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(address, timeout=10) as reply:
        return reply.read().decode()
    return None


SCENARIOS = (sweep, workflow, suspended, elastic, service)
