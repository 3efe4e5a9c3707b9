"""Jobs that leave evidence of every run, and the checks of that evidence."""

import itertools
import random
from dataclasses import dataclass

from muster import Output
from tests.support.waiting import written

LINES = 50

# The last task of a gang is the one that fails, once its peers have said all that they will.
TASK = """
    me=$MUSTER_JOB_NAME.$MUSTER_ATTEMPT.$MUSTER_INDEX
    echo "start $me" >> journal
    for n in $(seq {lines}); do echo "$me line $n"; done
    sleep "$SECONDS_TO_RUN"
    if [ -n "$UNTIL_CANCELLED" ]; then
        trap 'echo "end $me" >> journal; exit 0' TERM
        echo yes > "$me.held"
        sleep 600 & wait
    fi
    echo "end $me" >> journal
    [ $((MUSTER_INDEX + 1)) = "$MUSTER_WORLD_SIZE" ] || exit 0
    until [ "$(grep -c "^end $MUSTER_JOB_NAME.$MUSTER_ATTEMPT." journal)" = "$MUSTER_WORLD_SIZE" ]
    do sleep 0.02; done
    [ "$MUSTER_ATTEMPT" -gt "$FAILURES" ] || exit "$CODE"
""".replace("{lines}", str(LINES))


@dataclass(frozen=True)
class Plan:
    name: str
    tasks: int = 1
    seconds: float = 0.0
    failures: int = 0  # how many of its first attempts fail
    retries: int = 0
    code: int = 1
    cancelled: bool = False

    @property
    def attempts(self):
        return range(1, min(self.failures, self.retries) + 2)

    @property
    def runs(self):
        return [f"{self.name}.{a}.{index}" for a in self.attempts for index in range(self.tasks)]

    @property
    def end(self):
        if self.cancelled:
            return "cancelled", 130
        return ("failed", self.code) if self.failures > self.retries else ("succeeded", 0)

    @property
    def output(self):
        return {run: "".join(f"{run} line {n + 1}\n" for n in range(LINES)) for run in self.runs}


def random_plans(seed, count):
    chance = random.Random(seed)
    for number in range(count):
        shape = f"job{number:03}", chance.choice([1, 1, 2, 3]), chance.choice([0, 0, 0.1, 0.5])
        if chance.random() < 0.15:
            yield Plan(*shape, cancelled=True)
        else:
            yield Plan(
                *shape, chance.choice([0, 0, 1, 2]), chance.randrange(2), chance.randrange(1, 99)
            )


def carry_out(plan, client, muster):
    """Submit a job and follow it to its end. Returns its status and what was streamed."""
    env = {"SECONDS_TO_RUN": plan.seconds, "FAILURES": plan.failures, "CODE": plan.code}
    job = client.submit(
        name=plan.name,
        command=TASK,
        replicas=plan.tasks,
        retries=plan.retries,
        env=env | muster.mark | {"UNTIL_CANCELLED": "yes" if plan.cancelled else ""},
        directory=muster.directory,
    )
    if plan.cancelled:
        for run in plan.runs:
            written(muster.directory / f"{run}.held")
        client.cancel(job)
    streamed = output_of(plan, client.stream(job))
    return client.wait(job), streamed


def output_of(plan, records):
    """By run. Only the attempts that printed are counted."""
    output, printed = {}, [record for record in records if isinstance(record, Output)]
    attempts = sorted({record.attempt for record in printed})
    for record in printed:
        number = attempts.index(record.attempt) + 1
        run = f"{plan.name}.{number}.{record.task.removeprefix('worker-')}"
        output[run] = output.get(run, "") + record.data.decode()
    return output


def check_journal(plans, directory, cpus):
    entries = [line.split() for line in (directory / "journal").read_text().splitlines()]
    expected = sorted(run for plan in plans for run in plan.runs)
    for kind in ("start", "end"):
        assert sorted(run for event, run in entries if event == kind) == expected
    assert max(itertools.accumulate(1 if e == "start" else -1 for e, _ in entries)) <= cpus

    # No task of an attempt starts until every task of the one before has ended.
    for plan in plans:
        attempts = [run.split(".")[1] for _, run in entries if run.startswith(f"{plan.name}.")]
        assert attempts == sorted(attempts)
