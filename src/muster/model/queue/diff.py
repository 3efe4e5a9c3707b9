"""A one-line summary of the differences between two queue files."""

from __future__ import annotations

from typing import Any

from muster.model.queue.spec import QueueConfig


def differences(old: QueueConfig, new: QueueConfig) -> str:
    before, after, changes = _fields(old), _fields(new), []
    for path in before | after:
        if path not in before or path not in after:
            changes.append(f"{path} {'added' if path in after else 'removed'}")
        elif fields := [
            f for f in before[path] | after[path] if _differs(f, before[path], after[path])
        ]:
            changes.append(f"{', '.join(fields)} of {path}")
    return "; ".join(changes) or "no change"


def _differs(field: str, before: dict[str, Any], after: dict[str, Any]) -> bool:
    return before.get(field) != after.get(field)


def _fields(config: QueueConfig) -> dict[str, dict[str, Any]]:
    levels = {"the top": config} | {path: queue for path, _, queue in config.walk()}
    return {
        path: level.model_dump(mode="json", exclude={"queues"}, exclude_defaults=True)
        for path, level in levels.items()
    }
