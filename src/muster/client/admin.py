"""The SDK's calls for operators: queues, nodes and clusters."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from muster.client.calls import Calls, fits_in_path, with_fields
from muster.model.errors import NotFound, quoted, suggestion
from muster.model.ha import ReplicaStatus
from muster.model.state.maintenance import Downtime
from muster.model.views.jobs import ClusterStatus, Finding

# These need Pydantic, so the methods that return them import them.
if TYPE_CHECKING:
    from muster.model.queue.spec import QueueConfig
    from muster.model.simulation.history import History
    from muster.model.views.scheduler import NodeStatus, QueueStatus


class AdminCalls(Calls):
    def queues(self) -> list[QueueStatus]:
        from muster.model.views.scheduler import QueueStatus

        return [*map(QueueStatus.model_validate, self._call("GET", "/queues", list[object]))]

    def queue_file(self) -> dict[str, Any]:
        """The queue file in force."""
        return self._call("GET", "/queues/config", dict[str, Any])

    def queue_text(self) -> str:
        """The queue file in force, with its comments if it was applied as text."""
        return self._call("GET", "/queues/file", dict[str, str])["text"]

    def apply_queues(self, config: QueueConfig | Mapping[str, Any] | str) -> list[str]:
        """Replace the queue tree, all or nothing, and return any warnings. Text is a queue file."""
        is_text = isinstance(config, str)
        body = {"text": config} if isinstance(config, str) else with_fields(config, {})
        path = "/queues/file" if is_text else "/queues/config"
        reply = self._call("PUT", path, dict[str, Any], body=body)
        return list(reply["warnings"])

    def replicas(self) -> list[ReplicaStatus]:
        """The servers that share the database. The list is empty on SQLite."""
        return self._call("GET", "/replicas", list[ReplicaStatus])

    def nodes(self) -> list[NodeStatus]:
        from muster.model.views.scheduler import NodeStatus

        return [*map(NodeStatus.model_validate, self._call("GET", "/nodes", list[object]))]

    def drain_node(
        self,
        node: str,
        *,
        deadline: float | str | None = None,
        max_extension: float | str | None = None,
        reason: str | None = None,
        replace: bool = False,
    ) -> Downtime:
        """Empty a node. `deadline` counts from now, and only `replace` can postpone one."""
        body = {"deadline": deadline, "max_extension": max_extension, "reason": reason}
        body |= {"replace": True} if replace else {}
        return self._call("POST", f"{_path('node', node)}/drain", Downtime, body=body)

    def resume_node(self, node: str) -> None:
        """Put back a node that was drained or quarantined."""
        self._connection.request("POST", f"{_path('node', node)}/resume")

    def check_node(self, node: str) -> Downtime:
        """Whether a node may go down now and, if not, when."""
        return self._call("GET", f"{_path('node', node)}/downtime", Downtime)

    def cluster_file(self, name: str) -> dict[str, Any]:
        """A cluster's settings, as `apply_cluster` takes them."""
        known = {cluster.name: cluster.spec for cluster in self.clusters()}
        if name not in known:
            hint = suggestion(name, known) if known else "add one: muster clusters add"
            raise NotFound(f"there is no cluster {quoted(name)}; {hint}")
        return known[name]

    def apply_cluster(self, cluster: Mapping[str, Any], *, check: bool = True) -> ClusterStatus:
        """Add a cluster, given as a cluster file's fields, or replace its settings."""
        return self._call("PUT", "/clusters", ClusterStatus, body=cluster, query={"check": check})

    def drain_cluster(self, name: str, *, evict: bool = False) -> ClusterStatus:
        """Start no more jobs on a cluster and, with `evict`, preempt those that it has."""
        path = f"{_path('cluster', name)}/drain"
        return self._call("POST", path, ClusterStatus, query={"evict": evict})

    def resume_cluster(self, name: str) -> ClusterStatus:
        """Start jobs on a drained cluster again."""
        return self.apply_cluster(self.cluster_file(name) | {"drained": False})

    def remove_cluster(self, name: str, *, evict: bool = False, force: bool = False) -> None:
        """With `evict`, this waits for its jobs to stop. With `force`, their pods are left."""
        if evict:
            cluster = self.drain_cluster(name, evict=True)
            while cluster.tasks and cluster.state != "unreachable":
                time.sleep(0.2)
                cluster = self.drain_cluster(name, evict=True)
        self._connection.request("DELETE", _path("cluster", name), query={"force": force})

    def doctor(self) -> list[Finding]:
        """Check that each cluster answers, and allows all that Muster needs of it."""
        return self._call("GET", "/doctor", list[Finding])

    def history(self, since: float | None = None) -> History:
        """What was submitted since a time, in seconds since the epoch, for the simulator."""
        from muster.model.simulation.history import History

        return History.model_validate(self._call("GET", "/history", object, query={"since": since}))


def _path(kind: str, name: str) -> str:
    if not fits_in_path(name):
        raise NotFound(f"there is no {kind} {quoted(name)}; `muster {kind}s` lists them")
    return f"/{kind}s/{quote(name)}"
