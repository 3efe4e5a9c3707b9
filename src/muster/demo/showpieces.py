"""Jobs of the last hours, so that every page has something to show at any time of day."""

from __future__ import annotations

from muster.demo.habits import Fields, Wish, task
from muster.model.usage.ledger import HOUR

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
