"""A network with one hidden layer, which tells the three arms of a noisy spiral apart."""

from __future__ import annotations

import math
import random

ARMS = 3

Layer = list[list[float]]  # each unit's weights, and last its bias
Point = tuple[float, float, int]


def spiral(count: int, seed: int) -> list[Point]:
    chance, points = random.Random(seed), []
    for arm in (position % ARMS for position in range(count)):
        radius = chance.uniform(0.1, 1)
        angle = 2 * math.pi * arm / ARMS + 5 * radius + chance.gauss(0, 0.3)
        points.append((2 * radius * math.cos(angle), 2 * radius * math.sin(angle), arm))
    return points


def untrained(width: int) -> list[Layer]:
    chance = random.Random(0)
    hidden = [[chance.gauss(0, 1) for _ in range(3)] for _ in range(width)]
    return [hidden, [[0.0] * (width + 1) for _ in range(ARMS)]]


def forward(layers: list[Layer], x: float, y: float) -> tuple[list[float], list[float]]:
    """The hidden layer's values, and each arm's probability."""
    hidden = [*(math.tanh(a * x + b * y + bias) for a, b, bias in layers[0]), 1.0]
    scores = [sum(w * h for w, h in zip(unit, hidden, strict=True)) for unit in layers[1]]
    odds = [math.exp(score - max(scores)) for score in scores]
    return hidden, [each / sum(odds) for each in odds]


def learn(layers: list[Layer], point: Point, rate: float, decay: float) -> None:
    """One step of gradient descent."""
    x, y, arm = point
    hidden, odds = forward(layers, x, y)
    errors = [odd - (each == arm) for each, odd in enumerate(odds)]
    kept = 1 - rate * decay
    for at, unit in enumerate(layers[0]):
        blame = sum(error * out[at] for error, out in zip(errors, layers[1], strict=True))
        step = rate * blame * (1 - hidden[at] ** 2)
        unit[:] = kept * unit[0] - step * x, kept * unit[1] - step * y, unit[2] - step
    for error, unit in zip(errors, layers[1], strict=True):
        unit[:] = (kept * w - rate * error * h for w, h in zip(unit, hidden, strict=True))
