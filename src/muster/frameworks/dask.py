"""Dask: a cluster for the job alone, which `Client()` finds with no arguments."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks import scripts
from muster.frameworks.base import Gang, address, bind_address, whole_cpus
from muster.frameworks.lead_and_workers import LeadAndWorkers
from muster.model.resources import MEMORY
from muster.model.state.job import Attempt

_PORT = "dask"
_SET_UP = """\
need dask 'install dask[distributed] where the tasks run'
printf %s "$MUSTER_PEER_CERTIFICATE" >"$MUSTER_FOLDER/job.pem"
"""
_AWAIT_WORKERS = """\
import sys, distributed
with distributed.Client() as client:
    client.wait_for_workers(int(sys.argv[1]), timeout=10)"""
_NO_PAGES = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Dask(LeadAndWorkers):
    lead = "scheduler"
    lead_ports = (_PORT,)
    needs_certificate = True  # whoever reaches a scheduler or a worker can run code

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        directory = scripts.directory_of(gang.job, task)
        files = "CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"
        return {
            "DASK_SCHEDULER_ADDRESS": f"tls://{address(self.lead_of(gang), _PORT)}",
            "DASK_TEMPORARY_DIRECTORY": directory,
            "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": True,
            "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
            "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
        } | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": f"{directory}/job.pem" for name in files}

    def lead_script(self, gang: Gang, task: Attempt) -> str:
        listen = f"tls://{bind_address(task)}:{task.ports[_PORT]}"
        scheduler = "dask", "scheduler", "--host", listen, "--port", task.ports[_PORT], *_NO_PAGES
        workers = len(self.workers_of(gang))
        return (
            _SET_UP
            + scripts.line("beside", "the Dask scheduler", *scheduler)
            + scripts.line("await", "Dask's workers", "python3", "-c", _AWAIT_WORKERS, workers)
            + 'exec "$@"'
        )

    def worker_script(self, gang: Gang, task: Attempt) -> str:
        role, lead = gang.role(task), self.lead_of(gang)
        worker: list[object] = ["dask", "worker", "--name", f"{task.task}.{task.number}"]
        worker += ["--nthreads", whole_cpus(role), "--memory-limit", role.resources.get(MEMORY, 0)]
        worker += ["--resources", f"GPU={len(task.devices)}"] if task.devices else []
        worker += [] if task.capabilities.own_network else ["--host", task.host]
        return (
            _SET_UP
            + scripts.await_port("the Dask scheduler", lead, _PORT)
            + scripts.line("exec", *worker, *_NO_PAGES)
        )
