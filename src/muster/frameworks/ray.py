"""Ray: a cluster for the job alone. The command runs on its head, once the workers have joined."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Gang, address, bind_address, whole_cpus
from muster.frameworks.lead_and_workers import LeadAndWorkers
from muster.model.job.dialects import RAY_OPTIONS
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt

_GCS, _RAYLET, _DASHBOARD, _CLIENT = "ray", "raylet", "dashboard", "ray-client"
_OBJECT_STORE_SHARE = 0.3  # as Ray takes of a whole machine
_NEED_RAY = "need ray 'install Ray where the tasks run'\n"
_FIND_MISSING = """\
import sys, time, ray
ray.init(log_to_driver=False)
for _ in range(50):
    joined = {node["NodeName"] for node in ray.nodes() if node["Alive"]}
    if not (missing := [name for name in sys.argv[1:] if name not in joined]):
        sys.exit()
    time.sleep(0.2)
sys.exit("missing " + ", ".join(missing))"""


class Ray(LeadAndWorkers):
    lead = "head"
    lead_ports = (_GCS, _RAYLET, _DASHBOARD, _CLIENT)

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        variables = {
            "RAY_ADDRESS": address(self.lead_of(gang), _GCS),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": gang.job.peer_key,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": scripts.directory_of(gang.job, task),
        }
        if not task.capabilities.own_network:
            # On any system, 0 keeps a head on loopback, and a worker will not start with it.
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(task.role != self.lead))
        return variables

    def lead_script(self, gang: Gang, task: Attempt) -> str:
        head = [
            *_start(gang, task, cpus=0),  # its CPUs are for the driver
            "--head",
            f"--port={task.ports[_GCS]}",
            f"--node-manager-port={task.ports[_RAYLET]}",
            f"--dashboard-host={bind_address(task)}",
            f"--dashboard-port={task.ports[_DASHBOARD]}",
            f"--ray-client-server-port={task.ports[_CLIENT]}",
        ]
        workers = [worker.task for worker in self.workers_of(gang)]
        return (
            _NEED_RAY
            + _with_options(gang, task, scripts.line("beside", "the Ray head", *head))
            + _await_head(task)
            + scripts.line("await", "Ray's workers", "python3", "-c", _FIND_MISSING, *workers)
            + 'exec "$@"'
        )

    def worker_script(self, gang: Gang, task: Attempt) -> str:
        head = self.lead_of(gang)
        worker = _start(gang, task, whole_cpus(gang.role(task)))
        # Ray swaps 127.0.0.1 for the machine's outer address, and leaves this spelling alone.
        host = head.host if task.capabilities.own_network else "0.0.0.0"
        joined = scripts.line("exec", *worker, f"--address={host}:{head.ports[_GCS]}")
        return _NEED_RAY + _await_head(head) + _with_options(gang, task, joined)


def _with_options(gang: Gang, task: Attempt, line: str) -> str:
    stated = (gang.job.spec.env | gang.role(task).env).get(RAY_OPTIONS)
    return f"{line.rstrip()} {stated}\n" if stated else line


def _await_head(head: Attempt) -> str:
    """Its raylet starts last, and a worker that comes before that soon gives up."""
    return scripts.await_port("the Ray head", head, _RAYLET)


def _start(gang: Gang, task: Attempt, cpus: int) -> list[str]:
    command = ["ray", "start", "--block", f"--node-name={task.task}", f"--num-cpus={cpus}"]
    command.append(f"--num-gpus={len(task.devices)}")
    # Several nodes may share a machine, where they would race for Ray's usual sockets and ports.
    command.append(f"--temp-dir={scripts.directory_of(gang.job, task)}/ray")
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    if memory := gang.role(task).resources.get(MEMORY):
        store = int(memory * _OBJECT_STORE_SHARE)
        command += [f"--object-store-memory={store}", f"--memory={memory - store}"]
    return command
