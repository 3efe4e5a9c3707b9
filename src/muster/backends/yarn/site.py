"""What a cluster says of itself: where its HDFS is, who the user is, and its nodes."""

from __future__ import annotations

import getpass
import os
import posixpath
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from muster.backends.yarn.rest import Rejected, Rest
from muster.backends.yarn.webhdfs import WebHdfs
from muster.model.cluster import CHECKPOINTS_LABEL, ClusterSpec, node_name
from muster.model.errors import Unavailable
from muster.model.node import CLUSTER_LABEL, Node, Taint
from muster.model.resources import CPU, GPU, MEMORY, Resources
from muster.model.units import MIB, MILLI

GPU_RESOURCE = "yarn.io/gpu"
_MASTER = {CPU: MILLI, MEMORY: 1024 * MIB}  # what a job's application master takes


@dataclass(frozen=True, slots=True)
class Site:
    yarn: Rest
    hdfs: WebHdfs
    hdfs_urls: str
    file_system: str  # what follows hdfs:// in the cluster's own URLs, if it says
    user: str
    home: str
    root: str  # this installation's directory in HDFS
    version: str
    nodes: tuple[Node, ...]
    node_labels: frozenset[str]
    memory_per_cpu: int  # for a task that states none


def look(cluster: ClusterSpec, installation: str) -> Site:
    try:
        return _look(cluster, installation)
    except (Rejected, OSError) as error:
        raise Unavailable(getattr(error, "strerror", None) or str(error)) from None
    except (KeyError, TypeError):
        raise Unavailable("it does not answer as a ResourceManager and a NameNode do") from None


def _look(cluster: ClusterSpec, installation: str) -> Site:
    settings = cluster.yarn
    assert settings is not None
    user = settings.user or os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    yarn = Rest(settings.url, {"user.name": user})
    version = yarn.json("GET", "/ws/v1/cluster/info")["clusterInfo"]["hadoopVersion"]
    try:
        yarn.json("GET", "/app/v1/services/version")
    except (Rejected, Unavailable) as error:
        fix = "it needs Hadoop 3.1 or later, with yarn.webapp.api-service.enable"
        raise Unavailable(f"its Services API does not answer ({error}); {fix}") from None
    known: dict[str, str] = {}
    with suppress(Rejected):  # some show it only to administrators
        known = {each["key"]: each["value"] for each in yarn.json("GET", "/conf")["properties"]}
    file_system = urlsplit(known.get("fs.defaultFS", "")).netloc
    if not (urls := settings.hdfs or _name_nodes(known, file_system)):
        raise Unavailable("it does not say where its HDFS is; give the NameNode's URL as `hdfs`")
    hdfs = WebHdfs(Rest(urls, {"user.name": user}))
    home = hdfs.home()
    if hdfs.rest.uses_kerberos:
        user = posixpath.basename(home)
        if not (settings.principal and settings.keytab):
            raise Unavailable("with Kerberos, YARN's services need a `principal` and its `keytab`")
    root = posixpath.join(home, settings.directory, installation)
    hdfs.make_directory(root, "700")
    listed = yarn.json("GET", "/ws/v1/cluster/nodes", states="RUNNING,DECOMMISSIONING,UNHEALTHY")
    found = sorted((listed["nodes"] or {}).get("node", ()), key=lambda node: str(node["id"]))
    if not found:
        raise Unavailable("it has no NodeManager")
    # So that no job is accepted that would leave its own master no place.
    host = next((n for n in reversed(found) if not n.get("nodeLabels")), None)
    nodes = {(made := _node(cluster, each, each is host)).name: made for each in found}
    per_cpu = min(
        n.resources[MEMORY] * MILLI // max(n.resources[CPU], MILLI) for n in nodes.values()
    )
    place = yarn, hdfs, urls, file_system, user, home, root
    labels = frozenset(label for each in found for label in each.get("nodeLabels", ()))
    return Site(*place, f"Hadoop {version}", (*nodes.values(),), labels, per_cpu)


def _name_nodes(known: dict[str, str], file_system: str) -> str:
    scheme = "https" if known.get("dfs.http.policy") == "HTTPS_ONLY" else "http"
    key = f"dfs.namenode.{scheme}-address"
    names = filter(None, known.get(f"dfs.ha.namenodes.{file_system}", "").split(","))
    addresses = [known.get(f"{key}.{file_system}.{name.strip()}") for name in names]
    host = file_system.partition(":")[0]
    usual = known.get(key, f"0.0.0.0:{9871 if scheme == 'https' else 9870}")
    found = filter(None, addresses or [usual.replace("0.0.0.0", host)] * bool(host))
    return ",".join(f"{scheme}://{address}" for address in found)


def _node(cluster: ClusterSpec, node: dict[str, Any], has_master: bool) -> Node:
    total = node["totalResource"]
    offer = {CPU: total["vCores"] * MILLI, MEMORY: total["memory"] * MIB}
    offer = {name: max(amount - _MASTER[name] * has_master, 0) for name, amount in offer.items()}
    for each in total.get("resourceInformations", {}).get("resourceInformation", ()):
        if each["name"] == GPU_RESOURCE and each["value"]:
            offer[GPU] = each["value"] * MILLI
    labels = cluster.labels | {CLUSTER_LABEL: cluster.name, CHECKPOINTS_LABEL: str(cluster.storage)}
    labels |= dict.fromkeys(node.get("nodeLabels", ()), "true")
    return Node(
        node_name(cluster.name, node["nodeHostName"]),
        Resources(offer),
        labels,
        cluster.name,
        cordoned=cluster.drained or node["state"] != "RUNNING",
        taints=(Taint(key="yarn"),),
        backend=cluster.name,
    )
