"""FrameworkLauncher's description of a framework. It has no name and no image."""

from __future__ import annotations

from muster.formats.importers import metadata
from muster.formats.importers.assembly import assemble
from muster.formats.importers.launcher import policies
from muster.formats.importers.localizing import Localizer
from muster.formats.parsing.fields import Field, Fields, stated
from muster.model.units import MIB, format_bytes

_EXIT_CODES = {
    "transient": [130, 137, 143, 154, 193],
    "permanent": [132, 135, 136, 139, 141, 194],
}
_MAX_PORTS = 64  # that a role may have


def read_description(description: Field) -> Fields:
    description["description"].ignore("a job has only its name")
    description["user"].ignore("a job runs as the one who submits it")
    description["parentFramework"].ignore("use a workflow to stop jobs together")
    if description["executionType"].choice("START", "STOP") == "STOP":
        description["executionType"].refuse("a job starts when it is submitted; write START")
    platform, files = description["platformSpecificParameters"], Localizer()
    platform.skip("gangAllocation")  # every job is one
    for key in ("amResource", "amNodeLabel"):
        platform[key].ignore("a job has no application master")
    roles: dict[str, Fields] = {}
    policed = []
    for name, role in description["taskRoles"].entries().items():
        if not role["taskNumber"].required().whole(0):
            role.ignore("it has no tasks")
            continue
        roles[name] = _role(role, platform, files)
        completion = role["applicationCompletionPolicy"]
        policed.append(policies.TaskRole(roles[name], role["taskRetryPolicy"], completion))
    if not roles:
        raise description["taskRoles"].error(
            "no role has a `taskNumber`, so there is nothing to run"
        )
    job = stated(
        queue=metadata.queue_path(platform["queue"]),
        dialect="launcher",
        env=stated(FRAMEWORK_VERSION=description["version"].text()),
        inputs=files.inputs,
        max_per={"node": 1} if platform["antiaffinityAllocation"].flag() else None,
    )
    return assemble(job | policies.apply(description["retryPolicy"], policed, _EXIT_CODES), roles)


def _role(role: Field, platform: Field, files: Localizer) -> Fields:
    service, own = role["taskService"].required(), role["platformSpecificParameters"]
    resource = service["resource"].required()
    for key in ("gpuAttribute", "diskMB"):
        if resource[key].whole(0, least=None):
            resource[key].ignore("Muster chooses a task's GPUs, and counts no disk on this machine")
    resource.skip("diskType")
    megabytes = resource["memoryMB"].required().whole(0, least=1)
    steps = [files.unpacked(source) for source in service["sourceLocations"].items()]
    label = (own["taskNodeLabel"] or platform["taskNodeLabel"]).text()
    models = (own["taskNodeGpuType"] or platform["taskNodeGpuType"]).text()
    return stated(
        command=files.before(service["entryPoint"].required(), steps),
        replicas=role["taskNumber"].whole(0),
        resources=stated(
            cpu=resource["cpuNumber"].required().whole(least=1),
            memory=resource["memoryMB"].gives(format_bytes(megabytes * MIB)),
            gpu=resource["gpuNumber"].whole() or None,
        ),
        ports=_ports(resource["portDefinitions"]),
        env=stated(SERVICE_VERSION=service["version"].text()),
        select={label: "*"} if label else None,
        gpu_model=[model.strip() for model in models.split(",") if model.strip()],
    )


def _ports(definitions: Field) -> Fields:
    """Those of one label are `http-0`, `http-1` and so on, or just `http`."""
    ports = {}
    for label, definition in definitions.entries().items():
        start, count = definition["start"].whole(0), definition["count"].whole(0, most=_MAX_PORTS)
        for offset in range(count):
            name = label if count == 1 else definition.gives(f"{label}-{offset}")
            ports[name] = definition["start"].gives(start and start + offset)
    return ports
