"""The queues that the rules give a submitter."""

from __future__ import annotations

import re
from collections.abc import Iterator

from muster.model.queue.spec import QueueConfig, Rule
from muster.model.state.job import Submitter

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def own_queues(config: QueueConfig, submitter: Submitter) -> Iterator[str]:
    """The queues that the rules give this submitter, in order, then the one named after them."""
    yield from queues_by_rules(config, submitter)
    yield as_queue_name(submitter.user)
    if submitter.namespace:
        yield as_queue_name(submitter.namespace)


def queues_by_rules(config: QueueConfig, submitter: Submitter) -> Iterator[str]:
    for rule in config.rules:
        yield from _queues_by(rule, submitter)


def as_queue_name(text: str) -> str:
    return _UNSAFE.sub("_", text)[:63] or "_"


def _queues_by(rule: Rule, submitter: Submitter) -> list[str]:
    groups = [group for group in submitter.groups if not rule.groups or group in rule.groups]
    if (
        (rule.users and submitter.user not in rule.users)
        or (rule.groups and not groups)
        or (rule.namespaces and submitter.namespace not in rule.namespaces)
    ):
        return []
    parent, dot, last = rule.queue.rpartition(".")
    names = {
        "{user}": [submitter.user],
        "{group}": groups,
        "{namespace}": [submitter.namespace] if submitter.namespace else [],
    }
    return [parent + dot + as_queue_name(name) for name in names.get(last, [last])]
