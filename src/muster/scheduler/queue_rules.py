"""Which queue a job goes to."""

from __future__ import annotations

from collections.abc import Iterator

from muster.model.errors import Refused, quoted, suggestion
from muster.model.queue.user_queues import own_queues
from muster.model.state.job import Submitter
from muster.scheduler.state.queue_tree import Queue, QueueTree


def route(tree: QueueTree, wanted: str | None, submitter: Submitter) -> Queue:
    """The queue may not exist yet. Raises Refused."""
    if wanted and wanted not in tree.queues:
        wanted = tree.config.spelt_out(wanted)
    path = wanted or next(own_queues(tree.config, submitter))
    known = tree.queues.get(path)
    if (
        wanted
        and (known is None or known.on_demand)
        and path not in own_queues(tree.config, submitter)
    ):
        choices = {*_leaves(tree.root), *own_queues(tree.config, submitter)}
        raise _refusal(f"there is no queue {quoted(path)}; {suggestion(path, choices)}")
    queue = known or tree.preview(path)
    if queue.children and (leaves := list(_leaves(queue))):
        raise _refusal(f"{path} has children, so jobs cannot run in it; {suggestion('', leaves)}")
    if queue.state != "open":
        raise _refusal(f"queue {path} is {queue.state} and takes no new jobs; choose another")
    return queue


def _refusal(message: str) -> Refused:
    return Refused.at(("queue",), message)


def _leaves(queue: Queue) -> Iterator[str]:
    """The queues below it that the file names, and that take jobs."""
    for below in queue.descendants():
        if not below.on_demand and all(child.on_demand for child in below.children.values()):
            yield below.name
