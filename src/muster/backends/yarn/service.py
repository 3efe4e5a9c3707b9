"""Writes what YARN is given for one run of a job: its service, and each task's orders."""

from __future__ import annotations

import hashlib
import hmac
import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from muster.backends.pip import with_packages
from muster.backends.placing.backend import port_of
from muster.backends.placing.runs import HOST
from muster.backends.yarn.layout import HERE, Orders
from muster.backends.yarn.site import GPU_RESOURCE, Site
from muster.model.cluster import YarnSettings, split_node_name
from muster.model.launch import THREAD_COUNTS, Launch
from muster.model.proxy_routes import Gate
from muster.model.resources import CPU, GPU, MEMORY
from muster.model.state.job import Attempt, Job
from muster.model.units import MIB, MILLI
from muster.staging.plan import plan_for

_START = """\
mkdir work && {{ [ ! -e code.tar.gz ] || tar -xzof code.tar.gz -C work; }} || exit
[ ! -d environment ] || PATH=$PWD/environment/bin:$PATH
here=$PWD
{setup}
cd "$here" && exec python3 -I muster.zip {settings} "$@"
"""


def name_of(site: Site, run: str) -> str:
    """YARN takes only short names in lower case."""
    digest = hashlib.sha256(f"{site.root}/{run}".encode()).hexdigest()
    return f"muster-{run.partition('-')[0].lower()}-{digest[:10]}"


def gate_of(job: Job, attempt: Attempt) -> Gate:
    key = hmac.digest(job.peer_key.encode(), f"gate {attempt.name}".encode(), "sha256").hex()
    return Gate(split_node_name(attempt.node)[1], port_of(attempt, -1), key)


def start_script(site: Site, settings: YarnSettings, directory: str) -> bytes:
    given = {"hdfs": site.hdfs_urls, "file_system": site.file_system, "user": site.user}
    text = shlex.quote(json.dumps(given | {"run": directory}))
    return _START.format(setup=settings.setup or "", settings=text).encode()


def definition(
    name: str,
    launches: Sequence[Launch],
    site: Site,
    settings: YarnSettings,
    files: Mapping[str, str],
) -> dict[str, Any]:
    """`files` has the paths in HDFS of what each container gets, by its name there."""
    spec = launches[0].job.spec
    by_role = defaultdict(list)
    for launch in launches:
        by_role[launch.attempt.role].append(launch)
    local = [{"type": "STATIC", "dest_file": to, "src_file": at} for to, at in files.items()]
    if settings.environment:
        archive = posixpath.join(site.home, settings.environment)
        local.append({"type": "ARCHIVE", "dest_file": "environment", "src_file": archive})
    # Muster judges failures. YARN would end the whole service at a role's eleventh.
    properties = {"yarn.service.container-failure-per-component.threshold": str(len(launches))}
    service: dict[str, Any] = {
        "name": name,
        "version": "1",
        "components": [_component(each, site, at) for at, each in enumerate(by_role.values())],
        "configuration": {"files": local, "properties": properties | {"docker.network": "host"}},
        "queue": spec.env.get("YARN_QUEUE", settings.queue),
    }
    if settings.principal:
        login = {"principal_name": settings.principal, "keytab": settings.keytab}
        service["kerberos_principal"] = login
    return {key: value for key, value in service.items() if value}


def _component(launches: Sequence[Launch], site: Site, position: int) -> dict[str, Any]:
    first, spec = launches[0], launches[0].job.spec
    role = spec.roles[first.attempt.role]
    resource: dict[str, Any] = {"cpus": first.resources[CPU] // MILLI}
    resource["memory"] = str(_memory(first, site) // MIB)
    if gpus := first.resources.get(GPU, 0) // MILLI:
        resource["additional"] = {GPU_RESOURCE: {"value": gpus}}
    tasks = shlex.join(launch.attempt.task for launch in launches)
    component = {
        "name": f"r{position}-{re.sub('[^a-z0-9]', '', first.attempt.role.lower())[:20]}",
        "number_of_containers": len(launches),
        "launch_command": f"exec bash start.sh ${{COMPONENT_ID}} {tasks}",
        "restart_policy": "NEVER",
        "resource": resource,
    }
    if image := role.image or spec.image:
        component["artifact"] = {"type": "DOCKER", "id": image}
    if labels := sorted(site.node_labels.intersection(spec.select | role.select)):
        within = {"type": "AFFINITY", "scope": "NODE", "node_partitions": labels}
        component["placement_policy"] = {"constraints": [within]}
    return component


def orders(
    launches: Sequence[Launch], site: Site, settings: YarnSettings, secrets: Mapping[str, str]
) -> dict[str, bytes]:
    """By task."""
    job, spec = launches[0].job, launches[0].job.spec
    own = {launch.attempt.host: launch.attempt.task for launch in launches}
    others = {a.host: split_node_name(a.node)[1] for a in [*job.attempts.values()]}
    followed = {name: f"{HERE}/others/{source}" for name, source in spec.checkpoints_of.items()}
    kept = f"hdfs://{site.root}/checkpoints"
    if not (spec.checkpoint_store or spec.is_service):
        job = replace(job, spec=spec.replace(checkpoint_store=f"{kept}/{job.id}"))

    def known(found: re.Match[str]) -> str:
        return found[0] if found[0] in own else others.get(found[0], found[0])

    written = {}
    for launch in launches:
        attempt, data = launch.attempt, f"{HERE}/data"
        plan = plan_for(replace(launch, job=job), f"{HERE}/work", data, data, "", in_pod=True)
        env = dict.fromkeys(THREAD_COUNTS, str(launch.resources[CPU] // MILLI))
        env |= {"PYTHONUNBUFFERED": "1", **launch.env, **secrets, **followed}
        env |= {"MUSTER_ATTEMPT_ID": attempt.name, "MUSTER_CODE_COPY": f"{HERE}/work"}
        env |= {"MUSTER_CHECKPOINT_DIR": f"{data}/checkpoints", **plan.variables}
        gate = gate_of(job, attempt) if spec.links or spec.is_service else None
        each = Orders(
            argv=[*with_packages(launch, f"{HERE}/pip", "/dev/null")],
            env=env,
            hosts=own,
            gang_timeout=settings.gang_timeout,
            timeout=launch.timeout,
            grace=launch.grace,
            memory=_memory(launch, site),
            ports=[*attempt.ports.values()],
            gate=(gate.port, gate.key) if gate else None,
            needs_docker=bool(spec.roles[attempt.role].image or spec.image),
            plan=asdict(plan),
            followed={to: f"{kept}/{posixpath.basename(to)}" for to in followed.values()},
        )
        text = json.dumps(asdict(each))
        written[attempt.task] = re.sub(HOST, known, text).encode()
    return written


def _memory(launch: Launch, site: Site) -> int:
    share = site.memory_per_cpu * launch.resources[CPU] // MILLI
    return -(-(launch.resources.get(MEMORY) or share) // MIB) * MIB
