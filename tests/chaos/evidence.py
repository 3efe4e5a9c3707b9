"""Jobs that write down what they do, and the checker that reads it."""

import itertools
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

LINES = 20

# It says `end` only if it was left alone. Half of its output comes before the faults, half after.
TASK = f"""
    me=$MUSTER_JOB_NAME.$MUSTER_INDEX journal=$EVIDENCE/$MUSTER_JOB_NAME
    echo "start $MUSTER_INDEX" >> $journal
    for n in $(seq {LINES}); do
        echo "$me $n"
        [ $n != {LINES // 2} ] || sleep $SECONDS_TO_RUN
    done
    while [ -n "$HELD" ] && [ ! -e $EVIDENCE/release ]; do sleep 1; done
    echo "end $MUSTER_INDEX" >> $journal
    [ $(grep -c start $journal) -gt $FAILURES ] || exit $CODE
"""


@dataclass(frozen=True)
class Plan:
    name: str
    on_cluster: bool = False
    tasks: int = 1
    seconds: int = 0
    held: bool = False  # it runs through all the faults
    failures: int = 0  # how many of its first runs fail; only for a job with one task
    retries: int = 0
    code: int = 1

    @property
    def runs(self):
        return min(self.failures, self.retries) + 1

    @property
    def end(self):
        return ("failed", self.code) if self.failures > self.retries else ("succeeded", 0)

    @property
    def output(self):
        """By task."""
        return {
            f"worker-{i}": "".join(f"{self.name}.{i} {n + 1}\n" for n in range(LINES)) * self.runs
            for i in range(self.tasks)
        }


@dataclass(frozen=True)
class Seen:
    """What a user was told of a job."""

    end: tuple[str, int]
    streamed: dict[str, str]  # as it ran, across every break
    kept: dict[str, str]  # once the faults were over


def plans(seed, cluster_share):
    chance = random.Random(seed)
    for number in itertools.count():
        common = f"job{number:05}", chance.random() < cluster_share
        seconds = chance.choice([0, 0, 1, 2, 5])
        if chance.random() < 0.4:
            yield Plan(*common, tasks=chance.choice([2, 3]), seconds=seconds)
        else:
            failures, retries = chance.choice([0, 0, 1, 2]), chance.randrange(2)
            code = chance.randrange(1, 75)  # from there on, some say whether to retry
            yield Plan(*common, 1, seconds, False, failures, retries, code)


def faults_in(seen, listed, journals):
    """Every broken promise, in words. `seen` is by plan, and `journals` by the job's name."""
    found, stored = [], Counter(listed)
    for plan, told in seen.items():
        if stored.pop(plan.name, 0) != 1:
            found.append(f"{plan.name} was acknowledged, but is not stored exactly once")
        if told.end != plan.end:
            found.append(f"{plan.name} ended as {told.end}, and not as {plan.end}")
        for how, output in (("streamed", told.streamed), ("kept", told.kept)):
            if output != plan.output:
                found.append(f"{plan.name} {how} other output than it wrote: {output}")
        found += _faults_in_journal(plan, journals.get(plan.name, ""))
    return found + [f"{name} was never acknowledged" for name in stored]


def _faults_in_journal(plan, journal):
    by_task = defaultdict(list)
    for event, index in map(str.split, journal.splitlines()):
        by_task[int(index)].append(event)
    for index in range(plan.tasks):
        task, events = f"{plan.name}.{index}", by_task[index]
        if events.count("start") > events.count("end"):
            yield f"{task} was interrupted"
        elif ("start", "start") in itertools.pairwise(events):
            yield f"{task} ran twice at once"
        elif events.count("start") != plan.runs:
            yield f"{task} ran {events.count('start')} times, and not {plan.runs}"
