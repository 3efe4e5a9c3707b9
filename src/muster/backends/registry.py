"""The one place that names the kinds of backend. Each is imported only by a server that uses it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from muster.backends.protocol import Backend, BackendServices, Cluster
from muster.home import Home
from muster.model.cluster import ClusterSpec
from muster.model.errors import Unavailable
from muster.model.node import Node

_NO_EXTRA = (
    "this Muster was installed without Kubernetes support; install it with the `kubernetes` "
    "extra, then run `muster server stop`"
)


def local_backend(
    home: Home, environment: Mapping[str, str], lowest_uid: int | None = None
) -> Callable[[BackendServices], Backend]:
    """Checks the machine at once. With `lowest_uid`, tasks run under their users' accounts."""
    from muster.backends.local import accounts, host_resources
    from muster.backends.local.backend import LocalBackend

    users = None
    if lowest_uid is not None:
        accounts.prepare_work_root(home.work_root, home.path)
        users = accounts.UnixAccounts(lowest_uid)
    return partial(LocalBackend, host=host_resources.detect(environment), users=users)


def simulated_backend(home: Home, nodes: Sequence[Node]) -> Backend:
    from muster.backends.simulated import SimulatedBackend

    return SimulatedBackend(home, nodes)


def cluster_backend(spec: ClusterSpec) -> type[Cluster]:
    if spec.slurm:
        from muster.backends.slurm.backend import SlurmBackend

        return SlurmBackend
    if spec.yarn:
        from muster.backends.yarn.backend import YarnBackend

        return YarnBackend
    try:
        from muster.backends.kubernetes.backend import KubernetesBackend
    except ModuleNotFoundError as error:
        raise Unavailable(f"{_NO_EXTRA} ({error})") from None
    return KubernetesBackend
