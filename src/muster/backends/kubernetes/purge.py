"""Cleans up after a server that is gone, whose finalizers nothing else would remove."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

import msgspec

from muster.backends.kubernetes.api.client import Client
from muster.backends.kubernetes.api.credentials import Credentials
from muster.backends.kubernetes.api.errors import ApiError
from muster.backends.kubernetes.api.objects import Object, Pod, pods_path, services_path
from muster.backends.kubernetes.pods import names
from muster.backends.kubernetes.tasks.removal import remove_pod, remove_service
from muster.model.errors import Unavailable


async def purge(kubeconfig: str | None, context: str | None, namespaces: Iterable[str]) -> int:
    """Returns how many objects there were."""
    client, removed = Client(Credentials(kubeconfig, context)), 0

    async def labelled(path: str, label: str) -> object:
        return (await client.get(path, {"labelSelector": label}))["items"]

    try:
        for namespace in namespaces:
            for label in (names.INSTALLATION, names.PLACEHOLDER):
                pods = msgspec.convert(await labelled(pods_path(namespace), label), list[Pod])
                removed += len(await asyncio.gather(*(remove_pod(client, pod) for pod in pods)))
            found = await labelled(services_path(namespace), names.INSTALLATION)
            services = msgspec.convert(found, list[Object])
            removed += len(await asyncio.gather(*(remove_service(client, s) for s in services)))
    except ApiError as error:
        raise Unavailable(str(error)) from error
    finally:
        await client.close()
    return removed
