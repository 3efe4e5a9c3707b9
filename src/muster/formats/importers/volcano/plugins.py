"""A Volcano Job's plugins. What `env` and `svc` give comes with the dialect `volcano`."""

from __future__ import annotations

from collections.abc import Callable

from muster.formats.importers.volcano.policies import VolcanoTask
from muster.formats.parsing.fields import Field, Fields
from muster.model.errors import quoted, suggestion
from muster.model.job.spec import variable_suffix

_FIXED_SIZE_PLUGINS = ("mpi", "pytorch", "tensorflow")


class _Flags:
    """A plugin's `--name=value` arguments."""

    def __init__(self, plugin: Field, tasks: list[VolcanoTask]) -> None:
        self.plugin = plugin
        self.tasks = tasks
        self.unread: dict[str, tuple[Field, str]] = {}
        for item in plugin.items():
            name, _, value = item.raw_text().lstrip("-").replace(" ", "=", 1).partition("=")
            self.unread[name] = item, value or "true"

    def take(self, name: str, default: str) -> str:
        item, value = self.unread.pop(name, (self.plugin, default))
        return item.located(value)

    def task(self, flag: str) -> VolcanoTask | None:
        name = self.take(flag, flag)
        return next((task for task in self.tasks if task.name == name), None)

    def required_task(self, flag: str) -> VolcanoTask:
        if task := self.task(flag):
            return task
        raise self.plugin.error(f"needs a task called {flag}, or --{flag}=NAME of one of the job's")

    def ignore(self, name: str, why: str) -> None:
        if name in self.unread:
            self.unread.pop(name)[0].ignore(why)

    def refuse(self, name: str, why: str, unless: str = "") -> None:
        item, value = self.unread.pop(name, (self.plugin, unless))
        if value != unless:
            item.refuse(why)


def apply(plugins: Field, tasks: list[VolcanoTask], job: Fields) -> bool:
    """Changes the tasks and the job. Returns whether the job needs all its tasks at once."""
    for name, plugin in plugins.entries().items():
        if name not in _PLUGINS:
            raise plugin.error(f"{quoted(name)} is not a plugin; {suggestion(name, _PLUGINS)}")
        flags = _Flags(plugin, tasks)
        _PLUGINS[name](flags, job)
        for unknown in list(flags.unread):
            flags.ignore(unknown, "Muster does not know this flag")
    return any(name in _FIXED_SIZE_PLUGINS for name in plugins.entries())


def _svc(flags: _Flags, job: Fields) -> None:
    flags.take("publish-not-ready-addresses", "")  # they always are
    flags.take("inject-hosts-env", "")
    if flags.take("disable-network-policy", "false") == "false":
        flags.plugin.warn("Muster makes no NetworkPolicy, so other pods can reach the job's")


def _ssh(flags: _Flags, job: Fields) -> None:
    for name in ("ssh-private-key", "ssh-public-key"):
        flags.refuse(name, "a job's file is no place for a key; Muster makes one for each job")
    flags.refuse("ssh-port", "give the port to ssh itself, with -p", unless="22")
    job["pod"] = job["pod"] | {"ssh_keys": flags.take("ssh-key-file-path", "/root/.ssh")}


def _mpi(flags: _Flags, job: Fields) -> None:
    master, worker = flags.required_task("master"), flags.task("worker")
    flags.take("port", "")  # it only declares the port
    master.pod.add_env(MPI_HOST=_hosts(worker) if worker else "")
    job["pod"] = {"ssh_keys": "/root/.ssh"} | job["pod"]


def _pytorch(flags: _Flags, job: Fields) -> None:
    master, worker = flags.task("master"), flags.task("worker")
    for name in ("wait-master-enabled", "wait-master-timeout", "wait-master-image"):
        flags.ignore(name, "all tasks start together, and PyTorch waits for its master")
    if master is None:
        flags.plugin.warn("does nothing, as in Volcano, since no task is the master")
        return
    ranks = [master, *filter(None, [worker])]
    flags.tasks.sort(key=lambda task: (task is not master, task is not worker))
    if len(ranks) == len(flags.tasks):
        flags.ignore("port", "Muster chooses the port, and gives it in MASTER_PORT")
        job["framework"] = "pytorch"
        return
    port, size = flags.take("port", "23456"), sum(task.replicas for task in ranks)
    for task in ranks:  # the other roles are no part of the world
        task.pod.add_env(
            MASTER_ADDR=_hosts(master, "[0]"),
            MASTER_PORT=port,
            WORLD_SIZE=str(size),
            RANK="$(MUSTER_RANK)",
        )


def _tensorflow(flags: _Flags, job: Fields) -> None:
    flags.ignore("port", "Muster chooses the ports, and gives them in TF_CONFIG")
    for kind in ("ps", "worker", "chief", "evaluator"):
        if (task := flags.task(kind)) and task.name != kind:
            task.spec["name"].refuse(f"Muster knows TensorFlow's roles by name; call it {kind}")
    if sum(task.replicas for task in flags.tasks) > 1:
        job["framework"] = "tensorflow"


def _ray(flags: _Flags, job: Fields) -> None:
    head, worker = flags.required_task("head"), flags.task("worker")
    port = flags.take("port", "6379")
    for name in ("headContainer", "workerContainer"):
        flags.take(name, "")  # the task is its first container
    start = ["ray", "start", "--block"]
    head.pod.role["command"] = [
        *start,
        "--head",
        f"--port={port}",
        "--dashboard-host=0.0.0.0",
        f"--dashboard-port={flags.take('dashboardPort', '8265')}",
        f"--ray-client-server-port={flags.take('clientPort', '10001')}",
    ]
    if worker:
        worker.pod.role["command"] = [*start, f"--address={_hosts(head, '[0]')}:{port}"]
    flags.plugin.warn("Muster makes no Service for the head; `muster status` shows its host")


def _hosts(task: VolcanoTask, index: str = "") -> str:
    return f"$(MUSTER_HOSTS_{variable_suffix(task.name)}{index})"


_PLUGINS: dict[str, Callable[[_Flags, Fields], None]] = {
    "env": lambda flags, job: None,
    "mpi": _mpi,
    "pytorch": _pytorch,
    "ray": _ray,
    "ssh": _ssh,
    "svc": _svc,
    "tensorflow": _tensorflow,
}
