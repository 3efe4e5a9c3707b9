"""JAX: `jax.distributed.initialize()` needs no arguments."""

from __future__ import annotations

from collections.abc import Mapping

from muster.frameworks.base import Framework, Gang, address, is_first
from muster.model.job.resolved import ResolvedJob
from muster.model.state.job import Attempt

_PORT = "jax"


class Jax(Framework):
    fixed_size = "a JAX cluster"

    def ports(self, spec: ResolvedJob, role: str, index: int) -> tuple[str, ...]:
        return (_PORT,) if is_first(spec, role, index) else ()

    def variables(self, gang: Gang, task: Attempt) -> Mapping[str, object]:
        coordinator, size, rank = address(gang.tasks[0], _PORT), len(gang.tasks), gang.rank(task)
        variables = {
            "JAX_COORDINATOR_ADDRESS": coordinator,
            "JAX_NUM_PROCESSES": size,
            "JAX_PROCESS_ID": rank,
            # JAX itself takes the size and the rank only from a launcher that it knows.
            "OMPI_MCA_orte_hnp_uri": f"0.0;tcp://{coordinator}",
            "OMPI_COMM_WORLD_SIZE": size,
            "OMPI_COMM_WORLD_RANK": rank,
            "OMPI_COMM_WORLD_LOCAL_RANK": 0,
        }
        if task.devices:  # or it would take one device alone
            variables["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(task.devices))))
        if not task.capabilities.own_network:
            variables["JAX_COORDINATOR_BIND_ADDRESS"] = coordinator
        return variables

    def blames_peer(self, log_tail: str) -> bool:
        fatal = "JAX distributed service detected fatal errors" in log_tail
        return fatal or super().blames_peer(log_tail)
