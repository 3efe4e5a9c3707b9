"""Where an API server is, and how to prove who is calling."""

from __future__ import annotations

import asyncio
import base64
import ipaddress
import json
import os
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from muster.backends.kubernetes.api.errors import NotSent

_FILE_LIFE = 60.0  # as client-go: the kubelet replaces a token long before it expires
_PLUGIN_LIFE = 3600.0  # at most, whatever expiry it states
_PLUGIN_TIMEOUT = 60.0
_MIN_LIFE = 1.0
_RENEW_AT = 0.8  # of a token's life
_RETRY_RENEWAL_AFTER = 10.0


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
    expires_at: float  # until then it serves, if it cannot be renewed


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
        access = self._access
        if access and self._loading.locked() and time.time() < access.expires_at:
            return access
        if access is None or time.time() >= access.stale_at:
            async with self._loading:
                if (access := self._access) is None or time.time() >= access.stale_at:
                    access = self._access = await self._renewed(access)
        return access

    async def _renewed(self, old: Access | None) -> Access:
        try:
            return await self._load()
        except NotSent:
            if old is None or (now := time.time()) >= old.expires_at:
                raise
            return replace(old, stale_at=min(now + _RETRY_RENEWAL_AFTER, old.expires_at))

    def refused(self, access: Access) -> None:
        if access is self._access:
            self._access = replace(access, stale_at=access.loaded_at + _MIN_LIFE, expires_at=0)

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
            proxy=settings.proxy or _proxy_for(str(settings.host)),
            loaded_at=now,
            stale_at=now + max(min(_RENEW_AT * life, _PLUGIN_LIFE), _MIN_LIFE),
            expires_at=now + life,
        )

    async def _fill(self, settings: Configuration) -> tuple[str | None, float]:
        """Returns the context's name, and how long its credentials can be used."""
        if self._kubeconfig is None:
            config.load_incluster_config(settings, try_refresh_token=False)
            return None, _FILE_LIFE
        if not any(Path(path).is_file() for path in self._kubeconfig.split(os.pathsep)):
            raise FileNotFoundError("there is no such file")
        merged = KubeConfigMerger(self._kubeconfig).config
        loader = _Loader(merged, self._context, config_base_path=None)  # paths start at its file
        await loader.load_and_set(settings)
        if not hasattr(loader, "host"):
            raise ValueError("its cluster has no `server`")
        context = (loader.current_context or {}).get("name")
        if expiry := getattr(loader, "exec_plugin_expiry", None):
            return context, float(expiry.timestamp() - time.time())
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


class _Loader(KubeConfigLoader):
    """Runs a credential plugin as kubectl does, which the library does not."""

    async def load_from_exec_plugin(self) -> bool:
        assert self._user is not None
        plugin: Any = self._user.value["exec"]
        command = str(plugin.get("command", ""))
        if os.sep in command:
            command = str(Path(self._user.path or "").resolve().parent / command)
        spec: dict[str, object] = {"interactive": False}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = self._cluster_info()
        info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        wrapper = [f"KUBERNETES_EXEC_INFO={json.dumps(info)}", "sh", "-c", 'exec "$0" "$@"']
        plugin |= {"command": "env", "args": [*wrapper, command, *(plugin.get("args") or ())]}
        return await super().load_from_exec_plugin()

    def _cluster_info(self) -> dict[str, object]:
        assert self._cluster is not None
        stated: Any = self._cluster.value
        info = {key: stated[key] for key in stated.keys() - {"certificate-authority", "extensions"}}
        if file := stated.get("certificate-authority"):
            authority = (Path(self._cluster.path or "").parent / file).read_bytes()
            info["certificate-authority-data"] = base64.b64encode(authority).decode()
        for each in stated.get("extensions") or ():
            if each.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = each.get("extension")
        return info


def _proxy_for(server: str) -> str | None:
    """As kubectl: never for loopback, and NO_PROXY may list networks."""
    url, proxies = urlsplit(server), getproxies_environment()
    if url.scheme not in proxies or url.hostname == "localhost" or proxy_bypass(url.netloc):
        return None
    for entry in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):  # one of the two is a name
            network = ipaddress.ip_network(entry.strip(), strict=False)
            if ipaddress.ip_address(url.hostname or "") in network:
                return None
    proxy = proxies[url.scheme]
    return proxy if "://" in proxy else f"http://{proxy}"
