"""Where an API server is, and how to prove who is calling."""

from __future__ import annotations

import asyncio
import os
import ssl
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from muster.backends.kubernetes.api.errors import NotSent

_FILE_LIFE = 60.0  # as client-go: the kubelet replaces a token long before it expires
_PLUGIN_LIFE = 3600.0  # at most, whatever expiry it states
_PLUGIN_TIMEOUT = 60.0
_MIN_LIFE = 1.0


@dataclass(frozen=True, slots=True)
class Access:
    context: str | None
    server: str
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext
    tls_name: str | None
    proxy: str | None
    loaded_at: float
    stale_at: float


class Credentials:
    """Reads its source again when what it gave grows old or is refused, so rotation just works."""

    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        """With no kubeconfig, it uses the service account of the pod that it runs in."""
        self._kubeconfig = kubeconfig
        self._context = context
        self._access: Access | None = None
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._loading = asyncio.Lock()

    def use(self, kubeconfig: str | None, context: str | None) -> None:
        if (kubeconfig, context) != (self._kubeconfig, self._context):
            self._kubeconfig, self._context, self._access = kubeconfig, context, None

    async def get(self) -> Access:
        if self._access is None or time.time() >= self._access.stale_at:
            async with self._loading:
                if self._access is None or time.time() >= self._access.stale_at:
                    self._access = await self._load()
        return self._access

    def refused(self, access: Access) -> None:
        if access is self._access:
            self._access = replace(access, stale_at=access.loaded_at + _MIN_LIFE)

    async def _load(self) -> Access:
        settings = Configuration()
        try:
            async with asyncio.timeout(_PLUGIN_TIMEOUT):
                context, life = await self._fill(settings)
            tls = self._tls_for(settings)
        except Exception as error:  # the library lets anything through for a malformed file
            source = self._kubeconfig or "this pod's service account"
            problem = "its credential plugin hangs" if isinstance(error, TimeoutError) else error
            raise NotSent(f"cannot use {source}: {' '.join(str(problem).split())}") from error
        token, now = settings.api_key.get("BearerToken"), time.time()
        return Access(
            context=context,
            server=str(settings.host),
            headers={"Authorization": token.strip()} if token else {},
            tls=tls,
            tls_name=settings.tls_server_name,
            proxy=settings.proxy,
            loaded_at=now,
            stale_at=now + max(life, _MIN_LIFE),
        )

    async def _fill(self, settings: Configuration) -> tuple[str | None, float]:
        """Returns the context's name, and how long its credentials can be used."""
        if self._kubeconfig is None:
            config.load_incluster_config(settings, try_refresh_token=False)
            return None, _FILE_LIFE
        if not any(Path(path).is_file() for path in self._kubeconfig.split(os.pathsep)):
            raise FileNotFoundError("there is no such file")
        loader = await config.load_kube_config(
            self._kubeconfig, self._context, settings, persist_config=False
        )
        if not hasattr(loader, "host"):
            raise ValueError("its cluster has no `server`")
        context = (loader.current_context or {}).get("name")
        if expiry := getattr(loader, "exec_plugin_expiry", None):
            return context, min(0.8 * float(expiry.timestamp() - time.time()), _PLUGIN_LIFE)
        return context, _FILE_LIFE

    def _tls_for(self, settings: Configuration) -> ssl.SSLContext:
        """One context for as long as the certificates last, since connections are tied to it."""
        files = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
        key = (settings.verify_ssl, [file and Path(file).read_bytes() for file in files])
        if self._tls is None or self._tls[0] != key:
            tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities fail it
            if not settings.verify_ssl:
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            if settings.cert_file:
                tls.load_cert_chain(settings.cert_file, settings.key_file)
            self._tls = key, tls
        return self._tls[1]
