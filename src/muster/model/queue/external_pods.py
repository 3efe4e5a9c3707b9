"""The queues and the priority that external pods get. Their namespace alone decides."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from muster.model.errors import Refused
from muster.model.queue.restrictions import Restrictions
from muster.model.queue.spec import QueueConfig
from muster.model.queue.user_queues import as_queue_name, queues_by_rules
from muster.model.state.job import Submitter


def default_queue(config: QueueConfig, namespace: str, is_open: Callable[[str], bool]) -> str:
    """`is_open` tells whether the namespace's pods may name a queue. Raises Refused."""
    if by_rule := next(queues_by_rules(config, Submitter(namespace, namespace=namespace)), None):
        return by_rule
    own = as_queue_name(namespace)
    if config.lists(own):
        return own
    restrictions = Restrictions.of(config)
    if not restrictions.anywhere:
        return own
    leaves = [path for path, _, queue in config.walk() if not queue.queues and is_open(path)]
    if len(leaves) == 1:
        return leaves[0]
    if restrictions.caps_own_queues or not (restrictions.in_queues or restrictions.assigns_queues):
        return own
    if leaves:
        fix = f"label the pod `muster.dev/queue` with one of {', '.join(leaves[:30])}"
        raise Refused.at(("queue",), f"namespace {namespace} may use several queues; {fix}")
    fix = "an operator can add it to a queue's `pods.namespaces`"
    raise Refused.at(("queue",), f"no queue is open to namespace {namespace}; {fix}")


def queue_of_namespace(config: QueueConfig, namespace: str) -> str | None:
    """The listed queue whose own namespace this is, if there is exactly one."""
    by_rule = (
        r.queue for r in config.rules if namespace in r.namespaces and not r.users + r.groups
    )
    stating = [p for p, _, q in config.walk() if q.pods and q.pods.namespace == namespace]
    topmost = [path for path in stating if not any(path.startswith(f"{p}.") for p in stating)]
    choices = (*topmost[: len(topmost) == 1], *by_rule, as_queue_name(namespace))
    found = (path.replace("{namespace}", as_queue_name(namespace)) for path in choices)
    return next(filter(config.lists, found), None)


def may_name(
    config: QueueConfig, namespace: str, queue: str, is_open: Callable[[str], bool]
) -> bool:
    if is_open(queue) and (queue != as_queue_name(namespace) or config.lists(queue)):
        return True
    with suppress(Refused):
        return queue == default_queue(config, namespace, is_open)
    return False


def granted_priority(config: QueueConfig, queue: str, asked: int) -> int:
    """Lowered and not refused, since a cluster may give every pod a PriorityClass."""
    if asked <= 0 or config.states(queue, "max_priority"):
        return asked
    return 0 if Restrictions.of(config).anywhere else asked
