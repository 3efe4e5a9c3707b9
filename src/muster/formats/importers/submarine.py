"""A job for Submarine's `job run`, from its YAML file or from flags that are laid out like one."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from muster.formats.importers import metadata
from muster.formats.importers.assembly import Localizer, assemble, job_name, reaction
from muster.formats.parsed_file import ParsedFile
from muster.formats.parsing.document import Document
from muster.formats.parsing.fields import Field, FieldReader, Fields, as_document, compact
from muster.model.errors import FieldPath, Problem, quoted, suggestion
from muster.model.units import MIB, format_bytes

_CHECKPOINTS = "$MUSTER_CHECKPOINT_DIR"
_NAMES = {"vcores": "cpu", "yarn.io/gpu": "gpu", "memory-mb": "memory", "yarn.io/fpga": "fpga"}
_AMOUNT = re.compile(r"([A-Za-z][\w./-]*)\s*=\s*([0-9]{1,12})\s*([MmGg]?)(?:i?[Bb]?)")
_QUICKLINK = re.compile(r"([^=]+)=https?://([a-z]+)-([0-9]{1,6}):([0-9]{1,5})/?")
_TUNES_TONY = re.compile(
    r"tony\.(am\.|history\.|task\.(heartbeat|max-missed)|containers\.resources=.*tony)"
)
_TENSORBOARD = "tensorboard"


def is_job_file(root: Field) -> bool:
    return not root["kind"] and bool(root["spec"]) and bool(root["roles"] or root["configs"])


def from_flags(
    given: Mapping[str, object], places: Mapping[str, tuple[str, ...]], file: Document | None
) -> tuple[ParsedFile, bool]:
    """`places` has each flag's path in the file. Also returns whether to wait for the job."""
    data: Any = file.data if file else {}
    for flag, value in given.items():
        data = _with(data, places[flag], {} if flag == "--tensorboard" else value)
    flagged: dict[FieldPath, Problem] = {
        path: Problem("", source=flag) for flag, path in places.items() if flag in given or not file
    }
    written = Document(file.source if file else "", data, file.lines if file else {}, flagged)
    reader = FieldReader(written)
    job = as_document(read_file(reader.root), reader.root)
    waits = reader.root["configs"]["wait_job_finish"].boolean()
    return ParsedFile(
        written.source, "Submarine job", job, warnings=tuple(reader.warnings())
    ), waits


def _with(data: object, path: tuple[str, ...], value: object) -> object:
    if not path:
        return data if value == {} and data else value
    if not isinstance(fields := data or {}, dict):
        return data  # the file is wrong here, and will be refused for it
    return fields | {path[0]: _with(fields.get(path[0]), path[1:], value)}


def read_file(root: Field) -> Fields:
    spec, configs = root["spec"], root["configs"]
    spec.skip("job_type")
    configs.skip("wait_job_finish")  # for the command to read
    for key in root["security"].children():
        key.ignore(
            "Muster signs in with its own tokens; give a keytab as one of the job's `secrets`"
        )
    for setting in root["conf"].items():
        if not _TUNES_TONY.match(setting.raw_text()):
            setting.refuse("it is a setting for TonY; say it with Submarine's own flags")
        setting.ignore("it is a setting for TonY")
    framework = spec["framework"].choice("tensorflow", "pytorch", default="tensorflow")
    localizer = Localizer()
    roles = _roles(root, framework, localizer)
    job = compact(
        name=job_name(spec["name"], spec["name"].required().text()),
        queue=metadata.queue_path(root["scheduling"]["queue"]),
        framework=framework if "worker" in roles else None,
        dialect="submarine",
        env=dict(map(_variable, configs["envs"].items())),
        inputs=localizer.inputs,
    )
    if root["tensorBoard"].value is not None:
        if framework == "pytorch":
            root["tensorBoard"].warn(
                "Submarine has no TensorBoard for PyTorch, but Muster starts it"
            )
        roles[_TENSORBOARD] = _tensorboard(root, job, alone=not roles)
    if not roles:
        raise root["roles"]["worker"]["replicas"].error("is 0, and there is no TensorBoard to run")
    if "master" in roles and len(roles) > 1:  # the job's result is the master's
        job["completion"] = {"roles": ["master"]}
        for name in roles.keys() - {"master"}:
            roles[name]["on"] = [reaction("failed", "ignore")]
    for link in configs["quicklinks"].items():
        _add_link(link, job, roles)
    return assemble(job, roles)


def _roles(root: Field, framework: str, localizer: Localizer) -> dict[str, Fields]:
    written = root["roles"]
    workers, servers = (
        written["worker"]["replicas"].integer(1),
        written["ps"]["replicas"].integer(0),
    )
    if servers and framework == "pytorch":
        raise written["ps"]["replicas"].error("PyTorch has no parameter servers")
    if servers and workers < 2:
        raise written["ps"]["replicas"].error("parameter servers need at least 2 workers")
    steps = [_localized(each, localizer) for each in root["configs"]["localizations"].items()]
    roles = {}
    for name, kind, count in (
        ("master", "worker", min(workers, 1)),
        ("worker", "worker", workers - 1),
        ("ps", "ps", servers),
    ):
        if count > 0:
            role, command = written[kind], written[kind]["launch_cmd"].required()
            roles[name] = {
                "image": (role["docker_image"] or root["configs"]["docker_image"]).text(),
                "command": localizer.before(command, steps, _substituted(command, root["configs"])),
                "replicas": role["replicas"].located(count),
                "resources": _resources(role["resources"].required()),
            }
    root["configs"].skip("docker_image", "input_path", "checkpoint_path", "saved_model_path")
    return roles


def _substituted(command: Field, configs: Field) -> str:
    checkpoints = configs["checkpoint_path"].text(_CHECKPOINTS)
    values = {
        "%input_path%": configs["input_path"].text(),
        "%checkpoint_path%": checkpoints,
        "%saved_model_path%": configs["saved_model_path"].text(checkpoints),
    }
    text = command.raw_text()
    if "%input_path%" in text and not configs["input_path"]:
        raise configs["input_path"].error("is required, since a command has %input_path%")
    return re.sub("|".join(values), lambda found: values[found[0]], text)


def _resources(field: Field, default: str = "") -> Fields:
    amounts: Fields = {}
    for part in filter(None, map(str.strip, field.text(default).strip("[]").split(","))):
        match = _AMOUNT.fullmatch(part)
        if match is None or (match[3] and match[1] not in ("memory", "memory-mb")):
            raise field.error(f"{quoted(part)} is not like memory=8G, vcores=2 or gpu=1")
        name, count = _NAMES.get(match[1], match[1]), int(match[2])
        if name == "memory":
            amounts[name] = field.located(
                format_bytes(count * MIB * (1024 if match[3] in ("G", "g") else 1))
            )
        elif count:
            amounts[name] = field.located(count)
    return amounts


def _tensorboard(root: Field, job: Fields, *, alone: bool) -> Fields:
    board, checkpoint_path = root["tensorBoard"], root["configs"]["checkpoint_path"].text()
    board.skip()
    logdir = shlex.quote(checkpoint_path) if checkpoint_path else f'"{_CHECKPOINTS}"'
    if alone and not checkpoint_path:  # one TensorBoard for all the user's jobs
        job["checkpoints_of"], logdir = {"LOGS_OF": "*"}, ""
    job["links"] = {_TENSORBOARD: {"role": _TENSORBOARD}}
    # Plain `tensorboard` would show the logs to every account on the machine.
    program = shlex.quote((files("muster") / "tensorboard_task.py").read_text())
    return {
        "image": (board["docker_image"] or root["configs"]["docker_image"]).text(),
        "command": f"python3 -c {program} {logdir}",
        "resources": _resources(board["resources"], "memory=4G,vcores=1"),
        "ports": {_TENSORBOARD: 0},
    }


def _add_link(field: Field, job: Fields, roles: dict[str, Fields]) -> None:
    if (match := _QUICKLINK.fullmatch(field.text())) is None:
        raise field.error(
            f"write it like Notebook=http://master-0:8080, not {quoted(field.text())}"
        )
    label, role, index, number = match[1], match[2], int(match[3]), int(match[4])
    if role not in roles or index >= roles[role].get("replicas", 1):
        tasks = [
            f"{name}-{n}" for name in roles for n in range(min(roles[name].get("replicas", 1), 9))
        ]
        raise field.error(
            f"there is no task {role}-{index}; {suggestion(f'{role}-{index}', tasks)}"
        )
    name = field.located(re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:32])
    ports = roles[role].setdefault("ports", {})
    port = next((known for known, used in ports.items() if used == number), name)
    ports[port] = field.located(number)
    job.setdefault("links", {})[name] = compact(
        role=role, index=index or None, port=None if port == name else port
    )


def _variable(field: Field) -> tuple[str, str]:
    name, equals, value = field.raw_text().partition("=")
    if not equals:
        raise field.error(f"write NAME=VALUE, not {quoted(name)}")
    return field.located(name), field.located(value)


def _localized(field: Field, localizer: Localizer) -> str:
    source, _, destination = re.sub(r":rw$", "", field.text(), flags=re.IGNORECASE).rpartition(":")
    if not source or destination.startswith("//") or destination.lower() == "ro":
        raise field.error("write SOURCE:DESTINATION, as in hdfs:///data/vocab.txt:./vocab.txt")
    if "/" in (name := destination.removeprefix("./")):
        field.refuse("a file can only be put in the working directory; write ./NAME")
    return localizer.linked(field, source, "" if name == "." else name)
