"""What a server runs while it leads: the backends, the control loop and their helpers."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from muster import log_files
from muster.api import LeaderServices, Subscriptions
from muster.archive.blob_store import BlobStore
from muster.archive.copying import LIMIT_IN_DATABASE
from muster.backends.code import CodeStore
from muster.backends.protocol import Backend, BackendServices
from muster.backends.registry import cluster_backend, local_backend
from muster.backends.router import BackendRouter
from muster.backends.secrets import FileSecretStore, Secrets, SecretStore
from muster.control import ControlLoop
from muster.control.clusters.changes import ClusterChanges
from muster.control.clusters.on_demand import Provisioner
from muster.control.proxy.publisher import RoutePublisher
from muster.control.workers.log_archiver import LogArchiver
from muster.home import Home
from muster.model.auth.egress_policy import EgressPolicy
from muster.model.auth.settings import AccessSettings
from muster.model.cluster import ClusterSpec
from muster.model.errors import MusterError
from muster.model.ha import Fence
from muster.model.queue.spec import QueueConfig
from muster.model.server_settings import Settings
from muster.proxy.settings import LinkSettings
from muster.server import simulated
from muster.server.options import Shared, owner
from muster.store import Store

_APPLY_AGAIN_AFTER = 30.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class LeaderConfig:
    """Read and checked when the server starts, though it may lead only much later."""

    home: Home
    settings: Settings
    links: LinkSettings
    log_limit: int
    machine: Callable[[BackendServices], Backend] | None  # this host or a simulation, if any
    clusters: Sequence[ClusterSpec]
    access: AccessSettings = field(default_factory=AccessSettings)
    shared: Shared | None = None

    @classmethod
    def read(
        cls, home: Home, env: Mapping[str, str], shared: Shared | None, replicated: bool = False
    ) -> Self:
        settings, access = Settings.read(env), AccessSettings.read(env)
        in_database = replicated and not settings.archive
        usual = LIMIT_IN_DATABASE if in_database else log_files.DEFAULT_LIMIT
        log_limit = settings.log_limit or usual
        machine = simulated.backend(home)
        if machine is None and shared is None:
            machine = local_backend(home, env)
        elif machine is None and shared and shared.work_root:
            home = Home(home.path, shared.work_root)
            machine = local_backend(home, env, access.lowest_uid)
        clusters = shared.clusters if shared else ()
        for spec in clusters:
            cluster_backend(spec).check_settings(spec)
        links = LinkSettings.read(env)
        links = links.shared(shared.token) if shared else links
        return cls(home, settings, links, log_limit, machine, clusters, access, shared)


@asynccontextmanager
async def leading(
    config: LeaderConfig, store: Store, fence: Fence
) -> AsyncIterator[LeaderServices]:
    """Tasks run on when it ends."""
    home, settings, subscriptions = config.home, config.settings, Subscriptions()
    secrets, egress = await asyncio.to_thread(_secrets_and_egress, config, store)
    log_limit, machine = config.log_limit, config.machine
    blobs = BlobStore(settings.archive) if settings.archive else None
    archiver = LogArchiver(store, home, log_limit, blobs) if blobs or store.is_shared else None
    code = CodeStore(home, store.snapshots if store.is_shared else None, store.snapshots.is_named)
    services = BackendServices(home, Secrets(secrets), code, log_limit, archiver, fence, egress)
    backends = BackendRouter(services, machine(services) if machine else None)
    publisher = RoutePublisher(home, backends, config.links)
    control = ControlLoop(store, backends, publisher, settings, subscriptions.publish, archiver)
    async with AsyncExitStack() as stack:
        await asyncio.to_thread(control.start)
        stack.push_async_callback(asyncio.to_thread, control.stop)
        for spec in config.clusters:
            await asyncio.wrap_future(control.change_clusters(partial(_put, backends, spec)))
        queues = config.shared.queues if config.shared else None
        leader = LeaderServices(control, backends, subscriptions, queues is not None)
        provisioner = Provisioner(control, backends, leader.autoscaler)
        tasks = [leader.autoscaler.run(), provisioner.run(), _serve_objects(leader, store)]
        if queues is not None and not await _apply(control, queues):
            tasks.append(_keep_applying(control, queues))
        for task in tasks:
            stack.callback(asyncio.create_task(task).cancel)
        stack.callback(subscriptions.close)
        yield leader


async def _apply(control: ControlLoop, queues: QueueConfig) -> bool:
    try:
        await asyncio.wrap_future(control.set_queues(queues))
    except MusterError as error:
        logger.error("the queues stay as they were, since --queues cannot be applied: %s", error)
        return False
    return True


async def _keep_applying(control: ControlLoop, queues: QueueConfig) -> None:
    """The nodes that its guarantees need may be still to come."""
    while True:
        await asyncio.sleep(_APPLY_AGAIN_AFTER)
        if await _apply(control, queues):
            return


async def _serve_objects(leader: LeaderServices, store: Store) -> None:
    control, backends = leader.control, leader.backends
    while not (control.resumed and any(each.spec.serves for each in backends.clusters.values())):
        await asyncio.sleep(1)
    from muster.server.objects.serving import serve  # it needs the `kubernetes` extra

    await serve(leader, store)


def _secrets_and_egress(
    config: LeaderConfig, store: Store
) -> tuple[SecretStore, EgressPolicy | None]:
    if (shared := config.shared) is None:
        return FileSecretStore(config.home), None
    from muster.store.auth.secret_crypto import EncryptedSecretStore  # slow to import

    secrets = EncryptedSecretStore(store.secrets, (shared.token, *shared.former_tokens))
    secrets.reencrypt()
    access = config.access
    return secrets, EgressPolicy(owner().user, access.outbound_hosts, access.service_ports)


def _put(backends: BackendRouter, spec: ClusterSpec, clusters: ClusterChanges, now: float) -> None:
    """A restart or a failover must not undo a drain."""
    if (known := backends.clusters.get(spec.name)) and "drained" not in spec.model_fields_set:
        spec = spec.model_copy(update={"drained": known.spec.drained})
    clusters.put(spec, now)
