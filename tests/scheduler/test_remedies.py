"""Each remedy that `why` gives on seeded random clusters is carried out, and must start the job."""

import random
import re
from collections import Counter
from dataclasses import replace

from muster.model.errors import InvalidInput
from muster.model.units import parse_duration
from tests.scheduler.bench import Bench
from tests.scheduler.stories import node, queue

FIELDS = {
    "gpu": [1, 1, 2, 3, 4],
    "memory": [None, None, "1000Mi", "2750Mi"],
    "replicas": [None, None, 2, 3],
    "queue": ["org.a", "org.b", "c"],
    "timeout": [None, 100, 1000],
    "within": [None, None, "rack"],
    "ports": [None] * 4 + [{"http": 80}],
    "max_per": [None] * 4 + [{"node": 1}],
}
QUEUE_FIELDS = {"max": [None, None, {"gpu": 6}], "max_running": [None, None, 2]}


def drawn(rng, choices):
    fields = {name: rng.choice(values) for name, values in choices.items()}
    return {name: value for name, value in fields.items() if value is not None}


class Case:
    """A cluster on which the last job waits, and the ways to do what a remedy says."""

    def __init__(self, seed):
        rng = random.Random(seed)
        racks = [node(r, count=2, cpu=8, gpu=4, memory="5Gi", labels={"rack": r}) for r in "xy"]
        self.queues = {n: queue(n, **drawn(rng, QUEUE_FIELDS)) for n in ("org", "a", "b", "c")}
        self.queues["org"]["queues"] = [self.queues["a"], self.queues["b"]]
        self.queues["c"]["backfill"] = rng.random() < 0.7
        self.bench = bench = Bench(*racks, queues=[self.queues["org"], self.queues["c"]])
        if rng.random() < 0.3:
            bench.set_node(replace(bench.engine.nodes["x-0"], cordoned=True))
        self.name = self.fields = None
        for number in range(rng.randint(3, 8)):
            name, fields = f"j{number}", drawn(rng, FIELDS)
            try:
                bench.submit(name, **fields)
            except InvalidInput:
                continue
            if bench.state(name) == "queued":
                self.name, self.fields = name, fields

    def carry_out(self, remedy):
        """Returns the remedy's kind, and the job that should run now."""
        bench, words = self.bench, remedy.split()
        changes = self._changes_to_job(remedy)
        if changes is not None:
            bench.engine.cancel(self.name, "changed", bench.now)
            bench.submit("changed", **self.fields | changes)
            return next(iter(changes)), "changed"
        if words[0] == "raise":
            for field, path, amount in re.findall(r"`(\w+)` of queue ([\w.]+) to (\d+)", remedy):
                limit = {"gpu": int(amount)} if field == "max" else int(amount)
                self.queues[path.rpartition(".")[2]][field] = limit
            bench.apply(queues=[self.queues["org"], self.queues["c"]])
        elif words[0] == "resume":
            bench.set_node(replace(bench.engine.nodes[words[1]], cordoned=False))
        elif words[0] == "cancel":
            for other in bench.why(self.name).ahead:
                bench.engine.cancel(other, "in the way", bench.now)
        else:
            assert words[0] == "wait", remedy
            for other in re.findall(r"j\d+", remedy):
                bench.end(other)
        bench.settle()
        return words[0], self.name

    def _changes_to_job(self, remedy):
        if found := re.fullmatch(r"ask for (\d+) replicas?", remedy):
            return {"replicas": int(found[1])}
        if found := re.fullmatch(r"ask for at most (\S+) (?:of )?(GPU|memory)s?", remedy):
            return {found[2].lower(): found[1]}
        if found := re.fullmatch(r"give it a `timeout` under (\S+)", remedy):
            return {"timeout": parse_duration(found[1]) - 1}
        return {
            "give it `checkpoints`": {"checkpoints": 60},
            "`checkpoints`": {"checkpoints": 60},
            "use `prefer_within` instead": {"within": None, "prefer_within": "rack"},
            "let Muster choose the port": {"ports": ["http"]},
            "drop that rule": {"max_per": None},
        }.get(remedy)


def test_a_remedy_without_a_proviso_starts_the_job():
    kinds = Counter()
    for seed in range(250):
        case = Case(seed)
        remedy = case.name and case.bench.why(case.name).remedy
        if not remedy or re.search("plus what|free capacity|more", remedy):
            continue
        choices = remedy.split(", or ")
        for choice in choices:
            if "leave it capacity" in choices[-1] and choice.startswith(("wait", "resume")):
                continue
            tried = Case(seed) if choice is not choices[-1] else case
            kind, job = tried.carry_out(choice)
            assert tried.bench.state(job) == "running", (seed, choice)
            kinds[kind] += 1
    assert {"raise", "wait", "resume", "replicas", "gpu", "timeout"} <= set(kinds)
