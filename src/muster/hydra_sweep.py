"""Runs a batch of Hydra's multirun as one sweep. Each member starts the program anew."""

from __future__ import annotations

import json
import logging
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, configure_log
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from muster.client import Client
from muster.model.errors import MusterError
from muster.model.job.naming import as_job_name
from muster.model.state.job import JobState

_RETURNED = "muster: the run returned "
_OF_THE_SWEEP = re.compile(r"[+~]*hydra[./](mode|launcher|sweeper|sweep)\b")

logger = logging.getLogger(__name__)


class PrintResult(Callback):
    """For a sweeper that optimises what the function returns."""

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        if job_return.status is JobStatus.COMPLETED and job_return.return_value is not None:
            with suppress(TypeError, ValueError):
                print(_RETURNED + json.dumps(job_return.return_value, default=float), flush=True)


def run_sweep(
    context: HydraContext,
    config: DictConfig,
    settings: Mapping[str, Any],
    runs: Mapping[int, Sequence[str]],
) -> list[JobReturn]:
    """`runs` has each one's overrides, by its number."""
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    Path(config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
    words, members = dict[str, str](), []
    for number, overrides in runs.items():
        own = context.config_loader.load_sweep_config(config, [*overrides])
        with open_dict(own):
            own.hydra.job.num = own.hydra.job.id = number
        directory = Path(config.hydra.sweep.dir, str(own.hydra.sweep.subdir))
        members.append(_values([*overrides, f"hydra.job.num={number}"], words))
        members[-1]["directory"] = json.dumps(str(directory), ensure_ascii=False)[1:-1]
    try:
        with Client() as client:
            sweep = client.submit(_job(config, settings, words, members))
            logger.info("Launched %d runs; see them with: muster results %s", len(runs), sweep.id)
            client.wait(sweep)
            results = [_result(client, f"{sweep.id}-{index}") for index in range(len(runs))]
    except MusterError as error:
        sys.exit(f"muster: {error}")
    for result, overrides, values in zip(results, runs.values(), members, strict=True):
        result.overrides, result.working_dir = [*overrides], values["directory"]
    return results


def _values(overrides: Sequence[str], words: dict[str, str]) -> dict[str, str]:
    """Each override is a variable, so that `muster results` has a column for it."""
    values = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        name = re.sub(r"\W|^(?=\d)", "_", key.lstrip("+~"), flags=re.ASCII).lower()
        while words.get(name, key + equals) != key + equals or name in {*os.environ, "directory"}:
            name += "_"
        words[name], values[name] = key + equals, value
    return values


def _job(
    config: DictConfig,
    settings: Mapping[str, Any],
    words: Mapping[str, str],
    members: Sequence[Mapping[str, str]],
) -> dict[str, Any]:
    given = {*config.hydra.overrides.task, *config.hydra.overrides.hydra, "-m", "--multirun"}
    program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    fixed = [
        "python" if settings["image"] or "select" in settings["job"] else sys.executable,
        *program,
        *(word for word in sys.argv[1:] if word not in given),
        *(word for word in config.hydra.overrides.hydra if not _OF_THE_SWEEP.match(word)),
        "hydra.mode=RUN",
        f"+hydra.callbacks.muster._target_={__name__}.{PrintResult.__name__}",
    ]
    if fixed[0] == "python":  # Muster may not be installed there
        fixed.pop()
    line = ["set --"]
    for name, key in words.items():
        line.append(f'[ -z "${{{name}+set}}" ] || set -- "$@" {shlex.quote(key)}"${name}"')
    line.append(f'exec {shlex.join(fixed)} "$@" "hydra.run.dir=\\"$directory\\""')
    return {
        **{name: settings[name] for name in ("queue", "image", "timeout", "retries")},
        "name": as_job_name(settings["name"]),
        "resources": {name: v for name in ("cpu", "memory", "gpu") if (v := settings[name])},
        **settings["job"],
        "command": "\n".join(line),
        "array": {"list": members, **{name: settings[name] for name in ("parallel", "stop_early")}},
    }


def _result(client: Client, member: str) -> JobReturn:
    job, result = client.status(member), JobReturn(status=JobStatus.COMPLETED)
    if job.state is JobState.SUCCEEDED:
        for line in client.logs(job, tail=200).splitlines():
            if line.startswith(_RETURNED):
                result.return_value = json.loads(line.removeprefix(_RETURNED))
    elif not job.reason.startswith("stopped early"):
        problem = f"{job.name} {job.state}: {job.reason}; see `muster logs {job.id}`"
        result.status, result.return_value = JobStatus.FAILED, RuntimeError(problem)
    return result
