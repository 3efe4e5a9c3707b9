"""Adds a job's data, packages and container to the order for one of its tasks."""

from __future__ import annotations

import json
import shutil
import threading
from dataclasses import asdict, replace
from pathlib import Path

from muster.backends.local.accounts import provide
from muster.backends.local.messages import ContainerOrder, Order
from muster.backends.pip import with_packages
from muster.home import Home
from muster.model.launch import Launch
from muster.staging.plan import Plan, plan_for


def provided(order: Order, launch: Launch, home: Home, gpus: list[int]) -> Order:
    spec = launch.job.spec
    if not spec.needs_provisions:
        return order
    attempt, account, plan = launch.attempt, order.account, Plan()
    work = home.work_directory_of(attempt.job) / Path(order.folder).name / "work"
    order = replace(order, work=str(provide(work, account)))
    cache = home.work_root / "pip" / (str(account.uid) if account else "")
    if spec.pip:
        provide(cache, account)
    if spec.stages_data:
        directory = json.loads(Path(order.shell_file).read_bytes())["directory"]
        fetched = provide(_fetched(home, attempt.job), account)
        plan = plan_for(launch, directory, str(fetched), order.work)
    env = order.env | plan.variables
    container = None
    if spec.container and spec.image:
        writable = [order.work, env["MUSTER_CHECKPOINT_DIR"], *([str(cache)] if spec.pip else [])]
        writable += ["/tmp"] if "MUSTER_FOLDER" in env else []  # where a framework's tasks meet
        readable = [copy.path for copy in plan.inputs]
        readable += [env[variable] for variable in spec.checkpoints_of]
        image = spec.roles[launch.attempt.role].image or spec.image
        container = ContainerOrder(spec.container, image, writable, readable, gpus)
    return replace(
        order,
        argv=list(with_packages(replace(launch, argv=tuple(order.argv)), str(cache), order.cause)),
        env=env,
        plan=asdict(plan) if spec.stages_data else None,
        container=container,
    )


def drop_inputs(home: Home, job: str) -> None:
    """In the background, since a data set may have millions of files."""
    if (folder := _fetched(home, job)).exists():
        threading.Thread(target=shutil.rmtree, args=(folder, True)).start()


def _fetched(home: Home, job: str) -> Path:
    return home.work_directory_of(job) / "inputs"
