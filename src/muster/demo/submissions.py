"""The jobs that the demo's teams submit, and when.

Jobs of the last hours, so that every page has something to show at any time of day.
"""

from __future__ import annotations


import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from random import Random
from typing import Any

from muster.model.usage.ledger import DAY, HOUR



from muster.model.usage.ledger import HOUR

Fields = dict[str, Any]

_JOBS_A_DAY = 215  # in the mean
_FAILING = 0.07


@dataclass(frozen=True, slots=True)
class Wish:
    at: float
    user: str
    job: Fields


@dataclass(frozen=True, slots=True)
class _Habit:
    how_often: int
    queue: str
    users: tuple[str, ...]
    names: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]  # tasks, and GPUs for each
    hours: float  # the median length
    busy: float = 0.9


_HABITS = (
    _Habit(
        9,
        "research.language",
        ("ann", "bob", "cho"),
        ("finetune-7b", "finetune-13b", "reward-model", "long-context", "distil-3b"),
        ((1, 8), (2, 8), (2, 8), (4, 8), (8, 8)),
        4.2,
    ),
    _Habit(
        14,
        "research.vision",
        ("dee", "eli"),
        ("segment-base", "detect-large", "video-encoder", "depth-ablation"),
        ((1, 2), (1, 4), (1, 8), (2, 8)),
        4.0,
    ),
    _Habit(
        8,
        "research.speech",
        ("fay", "gus"),
        ("transcribe-small", "speaker-id", "vocoder"),
        ((1, 1), (1, 4), (2, 4)),
        4.5,
        0.7,
    ),
    _Habit(
        11,
        "product.ranking",
        ("hal", "ranking-bot"),
        ("ranker-daily", "two-tower", "click-model"),
        ((1, 4), (1, 8), (2, 8)),
        2.5,
    ),
    _Habit(
        10,
        "product.search",
        ("ivy", "search-bot"),
        ("embed-corpus", "reranker", "evaluate-recall"),
        ((1, 1), (1, 2), (4, 1), (1, 6)),
        2.0,
        0.6,
    ),
    _Habit(
        12,
        "data",
        ("jon", "pipeline"),
        ("deduplicate", "tokenise", "features-hourly", "compact-logs"),
        ((2, 0), (4, 0), (8, 0)),
        1.5,
    ),
    _Habit(8, "sandbox", ("ann", "eli", "gus"), ("scratch", "profile"), ((1, 1),), 2.0, 0.25),
)


def task(runs: float, gpus: float, busy: float = 0.9, exit_code: int = 0) -> Fields:
    """The fields of a role whose tasks take so many seconds."""
    script = {"RUNS": f"{runs:.0f}s", "CPU": 0.55, "MEMORY": 0.6, "GPU": busy}
    script |= {"EXIT_CODE": exit_code} if exit_code else {}
    resources = {"cpu": 8 * gpus, "memory": f"{64 * gpus:.0f}Gi", "gpu": gpus}
    return {
        "command": "python train.py" if gpus else "python process.py",
        "resources": resources if gpus else {"cpu": 32, "memory": "96Gi"},
        "env": {f"SIMULATE_{name}": str(value) for name, value in script.items()},
    }


def usual_work(random: Random, since: float, until: float) -> Iterator[Wish]:
    """Most of it comes on weekdays, in this machine's working hours."""
    at, most = since, 2.4
    while (at := at + random.expovariate(most * _JOBS_A_DAY / DAY)) < until:
        if random.random() * most < _briskness(at):
            habit = _any_habit(random)
            runs = habit.hours * HOUR * min(random.lognormvariate(0, 0.6), 4)
            yield _wish(random, habit, at, runs, random.choice(habit.sizes))


def small_job(random: Random, now: float) -> Wish:
    """One that ends while somebody watches."""
    habit = _any_habit(random)
    return _wish(random, habit, now, random.uniform(25, 240), habit.sizes[0])


def _any_habit(random: Random) -> _Habit:
    return random.choices(_HABITS, [habit.how_often for habit in _HABITS])[0]


def _briskness(at: float) -> float:
    local = datetime.fromtimestamp(at)
    daytime = math.exp(-(((local.hour + local.minute / 60 - 13) / 4.2) ** 2))
    return 0.45 + (1.95 if local.weekday() < 5 else 0.3) * daytime


def _wish(random: Random, habit: _Habit, at: float, runs: float, size: tuple[int, int]) -> Wish:
    (tasks, gpus), fails = size, random.random() < _FAILING
    job = {"name": random.choice(habit.names), "queue": habit.queue, "replicas": tasks}
    job |= task(runs / 4 if fails else runs, gpus, habit.busy, int(fails))
    job |= {"timeout": f"{math.ceil(runs * 1.5 / HOUR)}h"}
    job |= {} if gpus else {"select": {"pool": "cpu"}}
    return Wish(at, random.choice(habit.users), job)



MINUTE = 60

FAILS = (3 * HOUR, "h100-b-3")  # so long ago, and comes back an hour later
DRAINED = (40 * MINUTE, "a100-g-7")
DOWN = (25 * MINUTE, "l4-h-9")


def showpieces(now: float) -> list[Wish]:
    def wish(ago: float, user: str, queue: str, name: str, *parts: Fields) -> Wish:
        job = {"name": name, "queue": queue} | {k: v for part in parts for k, v in part.items()}
        return Wish(now - ago, user, job)

    language, vision, search = "research.language", "research.vision", "product.search"
    sure = {"priority": 10, "preemptible": False}  # to run however full the cluster is
    pretrain = sure | {"replicas": 16, "checkpoints": "30m", "timeout": "3d"}
    pretrain |= {"select": {"gpu_model": "H100"}}
    elastic = {"replicas": {"min": 2, "max": 10}, "checkpoints": "10m", "timeout": "1d"}
    grid = {"LR": ["1e-4", "3e-4", "1e-3", "3e-3"], "BATCH": [64, 128, 256], "SEED": [1, 2, 3, 4]}
    shards = {"replicas": 1000, "resources": {"cpu": 1, "memory": "2Gi"}, "select": {"pool": "cpu"}}
    # These three have a rack to themselves. The third would pass the second, so room is reserved.
    trial = {"select": {"gpu_model": "H200"}, "tolerate": ["on-trial"]}
    burn_in = trial | {"replicas": 5, "timeout": "9h", "preemptible": False}
    large = trial | {"replicas": 5, "timeout": "8h"}
    unyielding = {"preemptible": False, "timeout": "12h"}
    return [
        wish(7 * HOUR, "ann", language, "pretrain-70b", task(60 * HOUR, 8, 0.94), pretrain),
        wish(6 * HOUR, "pipeline", "data", "ingest", task(300, 0), {"schedule": "*/30 * * * *"}),
        wish(5 * HOUR, "dee", vision, "video-elastic", task(20 * HOUR, 8, 0.85), elastic),
        wish(4 * HOUR, "gus", "sandbox", "left-running", task(30 * HOUR, 4, 0.01), sure),
        wish(2 * HOUR, "ranking-bot", "product.ranking", "release", _release()),
        wish(100 * MINUTE, "eli", vision, "lr-sweep", task(40 * MINUTE, 1), _sweep(grid)),
        wish(70 * MINUTE, "ivy", search, "reranker-wide", _one_fails(), sure),
        wish(50 * MINUTE, "jon", "data", "crawl-shards", task(9 * HOUR, 0), shards, sure),
        wish(45 * MINUTE, "ivy", search, "embed-queries", task(8 * HOUR, 0.5), {"replicas": 5}),
        wish(3 * HOUR, "cho", language, "burn-in", task(8 * HOUR, 6), burn_in),
        wish(20 * MINUTE, "cho", language, "mixture-of-experts", task(6 * HOUR, 8), large),
        wish(9 * MINUTE, "cho", language, "tune-kernels", task(9 * HOUR, 4), trial, unyielding),
    ]


def _sweep(grid: Fields) -> Fields:
    return {"array": {"grid": grid, "parallel": 8}}


def _release() -> Fields:
    def step(name: str, minutes: float, gpus: int, *after: str) -> Fields:
        return {"name": name, "after": after, **task(minutes * MINUTE, gpus)}

    return {
        "jobs": [
            step("extract", 12, 0),
            step("features", 20, 0, "extract"),
            step("labels", 9, 0, "extract"),
            step("train", 300, 8, "features", "labels"),
            step("baseline", 25, 2, "features"),
            step("evaluate", 15, 1, "train", "baseline"),
            step("publish", 2, 0, "evaluate"),
            step("alert", 1, 0) | {"after_failure": ["train"]},
        ]
    }


def _one_fails() -> Fields:
    loader = task(14 * MINUTE, 1, exit_code=1)
    return {
        "retries": 2,
        "roles": {"worker": task(2 * HOUR, 2) | {"replicas": 4}, "scorer": loader},
    }
