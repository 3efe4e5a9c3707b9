"""What a server runs while it leads: the backends, the control loop and their helpers."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from muster import log_files
from muster.api import LeaderServices, Subscriptions
from muster.archive.copying import LIMIT_IN_DATABASE
from muster.backends.local import host_resources
from muster.backends.local.accounts import UnixAccounts, prepare_workplace
from muster.backends.local.backend import LocalBackend
from muster.backends.protocol import Backend
from muster.backends.router import BackendRouter, kubernetes_backend
from muster.backends.secrets import SecretStore
from muster.control import ControlLoop
from muster.control.clusters.changes import ClusterChanges
from muster.control.proxy.publisher import RoutePublisher
from muster.home import Home
from muster.model.auth.egress_policy import EgressPolicy
from muster.model.auth.settings import AccessSettings
from muster.model.cluster import ClusterSpec
from muster.model.ha import Fence
from muster.model.server_settings import Settings
from muster.proxy.settings import LinkSettings
from muster.server import simulated
from muster.server.account import owner
from muster.server.options import Shared
from muster.store import Store


@dataclass(frozen=True, slots=True)
class LeaderConfig:
    """Read and checked when the server starts, though it may lead only much later."""

    home: Home
    settings: Settings
    links: LinkSettings
    log_limit: int
    local: Callable[[], Backend] | None
    clusters: Sequence[ClusterSpec]
    access: AccessSettings = field(default_factory=AccessSettings)
    shared: Shared | None = None

    @classmethod
    def read(
        cls,
        home: Home,
        environment: Mapping[str, str],
        shared: Shared | None,
        replicated: bool = False,
    ) -> Self:
        settings, access = Settings.read(environment), AccessSettings.read(environment)
        usual = (
            LIMIT_IN_DATABASE if replicated and not settings.archive else log_files.DEFAULT_LIMIT
        )
        log_limit = settings.log_limit or usual
        local = simulated.backend(home)
        if local is None and shared is None:
            local = partial(LocalBackend, home, host_resources.detect(environment), log_limit)
        elif local is None and shared and shared.workplace:
            prepare_workplace(shared.workplace, home.path)
            home, accounts = Home(home.path, shared.workplace), UnixAccounts(access.lowest_uid)
            local = partial(
                LocalBackend, home, host_resources.detect(environment), log_limit, accounts
            )
        clusters = shared.clusters if shared else ()
        for spec in clusters:
            kubernetes_backend().check_settings(spec)
        links = LinkSettings.read(environment)
        links = links.shared(shared.token) if shared else links
        return cls(home, settings, links, log_limit, local, clusters, access, shared)


@asynccontextmanager
async def leading(
    leader_config: LeaderConfig, store: Store, fence: Fence
) -> AsyncIterator[LeaderServices]:
    """Tasks run on when it ends."""
    home, updates = leader_config.home, Subscriptions()
    safe, reach = await asyncio.to_thread(_for_many_users, leader_config, store)
    local = leader_config.local() if leader_config.local else None
    backends = BackendRouter(home, local, leader_config.log_limit, fence, safe, reach)
    router = RoutePublisher(home, backends, leader_config.links)
    control = ControlLoop(
        store, backends, router, home, leader_config.settings, updates.publish, fence
    )
    async with AsyncExitStack() as stack:
        await asyncio.to_thread(control.start)
        stack.push_async_callback(asyncio.to_thread, control.stop)
        for spec in leader_config.clusters:
            await asyncio.wrap_future(control.change_clusters(partial(_put, backends, spec)))
        lead = LeaderServices(control, backends, updates)
        stack.callback(asyncio.create_task(lead.growth.run()).cancel)
        stack.callback(updates.close)
        yield lead


def _for_many_users(
    leader_config: LeaderConfig, store: Store
) -> tuple[SecretStore, EgressPolicy] | tuple[None, None]:
    if leader_config.shared is None:
        return None, None
    from muster.store.auth.secret_crypto import EncryptedSecretStore  # slow to import

    safe = EncryptedSecretStore(
        store.secrets, (leader_config.shared.token, *leader_config.shared.former_tokens)
    )
    safe.reseal()
    return safe, EgressPolicy(
        owner().user, leader_config.access.outbound_hosts, leader_config.access.service_ports
    )


def _put(backends: BackendRouter, spec: ClusterSpec, clusters: ClusterChanges, now: float) -> None:
    """A restart or a failover must not undo a drain."""
    if (known := backends.clusters.get(spec.name)) and "drained" not in spec.model_fields_set:
        spec = spec.model_copy(update={"drained": known.spec.drained})
    clusters.put(spec, now)
