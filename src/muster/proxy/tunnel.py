"""A pod's port as an owner-only Unix socket, for a machine that has no route to pods."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import pod_path
from muster.backends.kubernetes.api.port_forward import forward
from muster.model.proxy_routes import PodAddress
from muster.proxy.node_tunnel import Tunnel


@cache
def _credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """Shared by a cluster's tunnels, since getting them may mean running a plugin."""
    return Credentials(kubeconfig, context)


@asynccontextmanager
async def tunnel_to(pod: PodAddress, port: int) -> AsyncIterator[Tunnel]:
    client = Client(_credentials(pod.kubeconfig, pod.context))
    path = pod_path(pod.namespace, pod.name)

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def on_connected() -> None:
            tunnel.outage = None

        with closing(writer):
            tunnel.outage = "the API server has not answered"
            try:
                await forward(client, path, port, reader, writer, on_connected)
            except ApiError as error:
                tunnel.outage = f"cannot reach its pod through the API server: {error}"

    # Not in MUSTER_HOME, whose path may be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="muster-tunnel-") as directory:
        tunnel = Tunnel(f"{directory}/pod")
        try:
            with closing(await asyncio.start_unix_server(handle, tunnel.path)):
                yield tunnel
        finally:
            await client.close()
