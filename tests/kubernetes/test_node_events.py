"""Changes of nodes and pods, in orders and at times that a real cluster does not give on demand."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec
import pytest

from muster.backends.kubernetes import view as view_module
from muster.backends.kubernetes.api.objects import KubeNode, Pod
from muster.backends.kubernetes.nodes.inventory import Inventory
from muster.backends.kubernetes.tasks import removal
from muster.model.cluster import ClusterSpec

GPU = "nvidia.com/gpu"


class Feed:
    """Puts objects into a view's informers, as their lists and watches would."""

    def __init__(self, view):
        self.view, self.events = view, []
        self._versions = itertools.count()
        self._inventory = Inventory(view, self.events.append)
        self._inventory.adopted = True

    def node(self, ready="True"):
        conditions = [{"type": "Ready", "status": ready}]
        status = {"allocatable": {"cpu": "8", GPU: "8"}, "conditions": conditions}
        self._put(self.view.nodes, KubeNode, "n1", status=status)

    def foreign_pod(self, gpus):
        container = {"resources": {"limits": {GPU: str(gpus)}}}
        self._put(self.view.pods, Pod, "other", spec={"nodeName": "n1", "containers": [container]})

    def listed(self, *informers):
        for informer in informers or self.view._informers:
            informer.listed = True
            informer._set_state(True, None)

    def told(self):
        """Each state of a node that the scheduler has heard of."""
        self._inventory.flush()
        return [node for events in self.events for node in events.changed]

    def _put(self, informer, kind, name, **fields):
        metadata = {"name": name, "resourceVersion": str(next(self._versions))}
        informer._put(msgspec.convert({"metadata": metadata, **fields}, kind))


@asynccontextmanager
async def fed(**settings):
    view = view_module.ClusterView(ClusterSpec.parse({"name": "east", **settings}), "test")
    async with view.client:
        yield Feed(view)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, time=time.time, monotonic=lambda: clock.now)
    for module in (view_module, removal):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize("order", [("pods", "nodes"), ("nodes", "pods")], ids="-then-".join)
def test_c17_a_node_is_never_offered_without_the_pods_that_are_on_it(order):
    async def scenario():
        async with fed() as feed:
            for kind in order:
                feed.foreign_pod(4) if kind == "pods" else feed.node()
                feed.listed(getattr(feed.view, kind))
                feed.told()
            feed.listed()
            return feed.told()

    [node] = asyncio.run(scenario())

    assert (node.ready, node.resources["gpu"], node.foreign["gpu"]) == (True, 8000, 4000)


def test_c10_only_one_unbroken_silence_counts_towards_the_loss_of_a_node(clock):
    async def scenario():
        async with fed(node_timeout="30s") as feed:
            feed.listed()

            def at(moment, ready):
                clock.now = moment
                feed.node(ready)
                return removal.time_until_lost(feed.view, "n1", None, grace=10)

            assert [at(0, "True"), at(10, "Unknown"), at(25, "True")] == [None, 30, None]
            assert [at(100, "True"), at(110, "Unknown"), at(139, "Unknown")] == [None, 30, 1]
            assert at(140, "Unknown") == "was lost with node n1, which is down for 30s"

    asyncio.run(scenario())


def test_c19_a_pod_that_never_goes_is_given_up_and_its_dead_node_is_not_free(clock):
    async def scenario():
        async with fed(node_timeout="1h", stuck_timeout="120s") as feed:
            feed.node()
            feed.listed()
            assert feed.told()[-1].ready
            feed.node("Unknown")

            clock.now = 129
            assert removal.time_until_lost(feed.view, "n1", 0, grace=10) == 1
            clock.now = 130
            assert "was given up" in removal.time_until_lost(feed.view, "n1", 0, grace=10)
            assert not feed.told()[-1].ready

    asyncio.run(scenario())
