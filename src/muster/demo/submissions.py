"""The jobs that the demo's teams submit, and when."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from random import Random
from typing import Any

from muster.model.usage.ledger import DAY, HOUR

Fields = dict[str, Any]

_JOBS_A_DAY = 215  # on average
_FAILURE_RATE = 0.07


@dataclass(frozen=True, slots=True)
class Submission:
    at: float
    user: str
    job: Fields


@dataclass(frozen=True, slots=True)
class _JobProfile:
    weight: int
    queue: str
    users: tuple[str, ...]
    names: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]  # tasks, and GPUs for each
    hours: float  # the median length
    gpu_load: float = 0.9


_PROFILES = (
    _JobProfile(
        9,
        "research.language",
        ("ann", "bob", "cho"),
        ("finetune-7b", "finetune-13b", "reward-model", "long-context", "distil-3b"),
        ((1, 8), (2, 8), (2, 8), (4, 8), (8, 8)),
        4.2,
    ),
    _JobProfile(
        14,
        "research.vision",
        ("dee", "eli"),
        ("segment-base", "detect-large", "video-encoder", "depth-ablation"),
        ((1, 2), (1, 4), (1, 8), (2, 8)),
        4.0,
    ),
    _JobProfile(
        8,
        "research.speech",
        ("fay", "gus"),
        ("transcribe-small", "speaker-id", "vocoder"),
        ((1, 1), (1, 4), (2, 4)),
        4.5,
        0.7,
    ),
    _JobProfile(
        11,
        "product.ranking",
        ("hal", "ranking-bot"),
        ("ranker-daily", "two-tower", "click-model"),
        ((1, 4), (1, 8), (2, 8)),
        2.5,
    ),
    _JobProfile(
        10,
        "product.search",
        ("ivy", "search-bot"),
        ("embed-corpus", "reranker", "evaluate-recall"),
        ((1, 1), (1, 2), (4, 1), (1, 6)),
        2.0,
        0.6,
    ),
    _JobProfile(
        12,
        "data",
        ("jon", "pipeline"),
        ("deduplicate", "tokenise", "features-hourly", "compact-logs"),
        ((2, 0), (4, 0), (8, 0)),
        1.5,
    ),
    _JobProfile(8, "sandbox", ("ann", "eli", "gus"), ("scratch", "profile"), ((1, 1),), 2.0, 0.25),
)


def task(runs: float, gpus: float, gpu_load: float = 0.9, exit_code: int = 0) -> Fields:
    """The fields of a role whose tasks run for `runs` seconds."""
    script = {"RUNS": f"{runs:.0f}s", "CPU": 0.55, "MEMORY": 0.6, "GPU": gpu_load}
    script |= {"EXIT_CODE": exit_code} if exit_code else {}
    resources = {"cpu": 8 * gpus, "memory": f"{64 * gpus:.0f}Gi", "gpu": gpus}
    return {
        "command": "python train.py" if gpus else "python process.py",
        "resources": resources if gpus else {"cpu": 32, "memory": "96Gi"},
        "env": {f"SIMULATE_{name}": str(value) for name, value in script.items()},
    }


def regular_jobs(random: Random, since: float, until: float) -> Iterator[Submission]:
    """Most of it comes on weekdays, in this machine's working hours."""
    at, peak_rate = since, 2.4
    while (at := at + random.expovariate(peak_rate * _JOBS_A_DAY / DAY)) < until:
        if random.random() * peak_rate < _arrival_rate(at):
            profile = _pick_profile(random)
            runs = profile.hours * HOUR * min(random.lognormvariate(0, 0.6), 4)
            yield _submission(random, profile, at, runs, random.choice(profile.sizes))


def small_job(random: Random, now: float) -> Submission:
    """A job that ends while somebody watches."""
    profile = _pick_profile(random)
    return _submission(random, profile, now, random.uniform(25, 240), profile.sizes[0])


def _pick_profile(random: Random) -> _JobProfile:
    return random.choices(_PROFILES, [profile.weight for profile in _PROFILES])[0]


def _arrival_rate(at: float) -> float:
    local = datetime.fromtimestamp(at)
    daytime = math.exp(-(((local.hour + local.minute / 60 - 13) / 4.2) ** 2))
    return 0.45 + (1.95 if local.weekday() < 5 else 0.3) * daytime


def _submission(
    random: Random, profile: _JobProfile, at: float, runs: float, size: tuple[int, int]
) -> Submission:
    (tasks, gpus), fails = size, random.random() < _FAILURE_RATE
    job = {"name": random.choice(profile.names), "queue": profile.queue, "replicas": tasks}
    job |= task(runs / 4 if fails else runs, gpus, profile.gpu_load, int(fails))
    job |= {"timeout": f"{math.ceil(runs * 1.5 / HOUR)}h"}
    job |= {} if gpus else {"select": {"pool": "cpu"}}
    return Submission(at, random.choice(profile.users), job)


MINUTE = 60

NODE_OUTAGE = (3 * HOUR, "h100-b-3")  # how long ago, and which node; it returns an hour later
NODE_DRAIN = (40 * MINUTE, "a100-g-7")
NODE_DOWN = (25 * MINUTE, "l4-h-9")


def featured_jobs(now: float) -> list[Submission]:
    """Recent jobs, so that every page has something to show at any time of day."""

    def entry(ago: float, user: str, queue: str, name: str, *parts: Fields) -> Submission:
        job = {"name": name, "queue": queue} | {k: v for part in parts for k, v in part.items()}
        return Submission(now - ago, user, job)

    language, vision, search = "research.language", "research.vision", "product.search"
    protected = {"priority": 10, "preemptible": False}  # to run however full the cluster is
    pretrain = protected | {"replicas": 16, "checkpoints": "30m", "timeout": "3d"}
    pretrain |= {"select": {"gpu_model": "H100"}}
    elastic = {"replicas": {"min": 2, "max": 10}, "checkpoints": "10m", "timeout": "1d"}
    grid = {"LR": ["1e-4", "3e-4", "1e-3", "3e-3"], "BATCH": [64, 128, 256], "SEED": [1, 2, 3, 4]}
    shards = {"replicas": 1000, "resources": {"cpu": 1, "memory": "2Gi"}, "select": {"pool": "cpu"}}
    # These three have a rack to themselves. A reservation keeps the third from backfilling.
    trial = {"select": {"gpu_model": "H200"}, "tolerate": ["on-trial"]}
    burn_in = trial | {"replicas": 5, "timeout": "9h", "preemptible": False}
    large = trial | {"replicas": 5, "timeout": "8h"}
    non_preemptible = {"preemptible": False, "timeout": "12h"}
    return [
        entry(7 * HOUR, "ann", language, "pretrain-70b", task(60 * HOUR, 8, 0.94), pretrain),
        entry(6 * HOUR, "pipeline", "data", "ingest", task(300, 0), {"schedule": "*/30 * * * *"}),
        entry(5 * HOUR, "dee", vision, "video-elastic", task(20 * HOUR, 8, 0.85), elastic),
        entry(4 * HOUR, "gus", "sandbox", "left-running", task(30 * HOUR, 4, 0.01), protected),
        entry(2 * HOUR, "ranking-bot", "product.ranking", "release", _release()),
        entry(100 * MINUTE, "eli", vision, "lr-sweep", task(40 * MINUTE, 1), _sweep(grid)),
        entry(70 * MINUTE, "ivy", search, "reranker-wide", _one_fails(), protected),
        entry(50 * MINUTE, "jon", "data", "crawl-shards", task(9 * HOUR, 0), shards, protected),
        entry(45 * MINUTE, "ivy", search, "embed-queries", task(8 * HOUR, 0.5), {"replicas": 5}),
        entry(3 * HOUR, "cho", language, "burn-in", task(8 * HOUR, 6), burn_in),
        entry(20 * MINUTE, "cho", language, "mixture-of-experts", task(6 * HOUR, 8), large),
        entry(
            9 * MINUTE, "cho", language, "tune-kernels", task(9 * HOUR, 4), trial, non_preemptible
        ),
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
