"""Draws small, overloaded scenarios that mix the scheduler's features."""

from __future__ import annotations

import random
from typing import Any

_LONGEST_RUN = 2000
_LAST_ARRIVAL = 3000
_NAMES = ("db", "cache")  # that affinity rules refer to


def scenario(seed: int) -> dict[str, Any]:
    rng = random.Random(seed)
    nodes = [
        {
            "name": f"r{rack}n{number}",
            "resources": {"cpu": 32, "gpu": rng.choice([8, 8, 4])},
            "labels": {"rack": f"r{rack}"},
        }
        for rack in range(rng.randint(1, 2))
        for number in range(rng.randint(1, 3))
    ]
    gpus = sum(node["resources"]["gpu"] for node in nodes)
    jobs = [_job(rng, number) for number in range(rng.randint(4, 14))]
    return {
        "nodes": nodes,
        "queues": [_queue(rng, name, gpus) for name in "abc"],
        "jobs": jobs,
        "events": [event for node in nodes if rng.random() < 0.15 for event in _outage(rng, node)],
        "exit_delay": rng.choice([0, 0, 10]),
        "until": "3d",
    }


def _some(rng: random.Random, **fields: tuple[float, list[Any]]) -> dict[str, Any]:
    """Each field has a chance of being set, and the values to choose from."""
    return {k: rng.choice(values) for k, (p, values) in fields.items() if rng.random() < p}


def _queue(rng: random.Random, name: str, gpus: int) -> dict[str, Any]:
    return {"name": name} | _some(
        rng,
        weight=(0.2, [2, 3]),
        guaranteed=(0.25, [{"gpu": gpus // 4}, {"gpu": gpus // 3}]),
        max=(0.15, [{"gpu": gpus // 2}]),
        order=(0.2, ["fifo", "priority", "shortest"]),
        min_runtime=(0.1, [120]),
    )


def _job(rng: random.Random, number: int) -> dict[str, Any]:
    least = rng.choice([1, 1, 1, 2, 3])
    job = {
        "name": _NAMES[number] if number < len(_NAMES) else f"j{number}x",
        "queue": rng.choice("abc"),
        "user": rng.choice("uv"),
        "at": rng.randrange(_LAST_ARRIVAL),
        "resources": {
            "gpu": rng.choice([0.25, 0.5, 1, 1, 2, 2, 4, 8]),
            "cpu": rng.choice([1, 4, 8]),
        },
        "replicas": {"min": least, "max": least + rng.choice([0, 0, 0, 1, 3])},
    } | _some(
        rng,
        priority=(0.3, [1, 1, 5]),
        checkpoints=(0.5, [30, 300, 900]),
        within=(0.2, ["rack"]),
        max_per=(0.1, [{"node": 1}]),
        select=(0.05, [{"rack": "r0"}]),
        preemptible=(0.1, [False]),
    )
    if number >= len(_NAMES):
        rules = [{"job": name} for name in _NAMES]
        job |= _some(rng, anti_affinity=(0.15, rules)) or _some(rng, affinity=(0.03, rules))
    if rng.random() < 0.9:
        job["runs"] = rng.randint(30, _LONGEST_RUN)
        job |= _some(rng, timeout=(0.2, [20 * _LONGEST_RUN, 4 * _LONGEST_RUN]))
    return job


def _outage(rng: random.Random, node: dict[str, Any]) -> list[dict[str, Any]]:
    at, how = rng.randrange(_LAST_ARRIVAL), rng.choice(["fail", "fail", "drain"])
    back = at + rng.randint(1, 1500)
    return [{"at": at, how: node["name"]}, {"at": back, "recover": node["name"]}]
