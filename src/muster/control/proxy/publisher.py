"""Keeps the proxy in step with the jobs that have links or services, and reads its status.

Until there is such a job, it starts no thread and no process, and touches no file.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from muster.backends.router import BackendRouter
from muster.control.proxy.routes import routes_of
from muster.frameworks import framework_of
from muster.frameworks.base import bind_address
from muster.home import Home
from muster.model.job.links import SECRET_VARIABLE
from muster.model.job.service import HOST_VARIABLE
from muster.model.launch import Launch
from muster.model.proxy_routes import JobRoutes, ProxyStatus, Routes, Way
from muster.model.state.job import Attempt, Job
from muster.proxy.settings import LinkSettings
from muster.proxy.shared_files import ProxyFiles
from muster.proxy.signed_tokens import SignedTokens
from muster.wakeup_pipe import WakeupPipe

_POLL_INTERVAL = 2.0  # only while there are routes: for a proxy that has died

logger = logging.getLogger(__name__)


class RoutePublisher:
    """`follow` and `add_proxy_env` are the control loop's. `status` may be read from any thread."""

    def __init__(self, home: Home, backends: BackendRouter, settings: LinkSettings) -> None:
        self.settings = settings
        self.files = ProxyFiles(home)
        self.status = ProxyStatus()
        self._backends = backends
        self._routes = Routes(links_port=settings.port)  # replaced, never changed
        self._thread: threading.Thread | None = None
        self._closing = False

    def open(self, listener: Callable[[ProxyStatus], None]) -> None:
        self.files.create(self.settings.key)
        self._listener = listener

    def close(self) -> None:
        """The proxy runs on."""
        self._closing = True
        if self._thread:
            self._wakeup.wake()
            self._thread.join()
            self._wakeup.close()

    @property
    def tokens(self) -> SignedTokens:
        return SignedTokens(self.files.key)

    def add_proxy_env(self, launch: Launch) -> Launch:
        job, env = launch.job, {}
        if job.spec.links or job.service_state:
            env[SECRET_VARIABLE] = self.tokens.secret(job.id)
        if any(link.app == "flink" for link in job.spec.links.values()):
            from muster.proxy.job_certificate import keystore  # slow to import

            env["MUSTER_LINK_KEYSTORE"] = keystore(env[SECRET_VARIABLE])
        if job.spec.framework and framework_of(job.spec).needs_certificate:
            from muster.proxy.job_certificate import pem

            env["MUSTER_PEER_CERTIFICATE"] = pem(job.peer_key)
        if job.service_state:
            env[HOST_VARIABLE] = bind_address(launch.attempt)
        return replace(launch, env={**launch.env, **env}) if env else launch

    def reset(self, jobs: Mapping[str, Job]) -> None:
        """Take these unfinished jobs as all there are, whatever the proxy was last told."""
        routed = {job.id: routes for job in jobs.values() if (routes := self._routes_of(job))}
        if routed or self.files.routes.read().jobs:
            self._publish(routed)

    def follow(self, jobs: Mapping[str, Job], changed: Iterable[str]) -> None:
        """Only for changes that have been committed."""
        known = self._routes.jobs
        now = {job: self._routes_of(jobs[job]) if job in jobs else None for job in changed}
        if any(known.get(job) != routes for job, routes in now.items()):
            self._publish({job: routes for job, routes in (known | now).items() if routes})

    def _publish(self, jobs: dict[str, JobRoutes]) -> None:
        self._routes = replace(self._routes, jobs=jobs)
        if self._thread is None:
            self._wakeup = WakeupPipe(self.files.status.fifo)
            self._thread = threading.Thread(target=self._run, name="routes", daemon=True)
            self._thread.start()
        self._wakeup.wake()

    def _run(self) -> None:
        written, last_problem = None, ""
        while True:
            routes = self._routes
            try:
                if routes is not written:
                    if not all(each.suits_first_version for each in routes.jobs.values()):
                        self.files.end_outdated_proxy()
                    self.files.routes.write(routes)
                    written = routes
                if routes.jobs:
                    self.files.ensure_proxy()
                if (seen := self.files.status.read()) != self.status:
                    self.status = seen
                    self._listener(seen)
            except OSError as error:
                if str(error) != last_problem:
                    logger.warning("cannot reach the proxy, and will try again: %s", error)
                last_problem = str(error)
            if self._closing:
                return
            self._wakeup.wait(_POLL_INTERVAL if routes.jobs or routes is not written else None)

    def _routes_of(self, job: Job) -> JobRoutes | None:
        def locate(task: Attempt) -> Way:
            return self._backends.of(task).tunnel_address(job, task)

        return routes_of(job, locate, self._uid_of)

    def _uid_of(self, job: Job) -> int | None:
        if self._backends.services.egress is None:  # a private server
            return os.getuid()
        accounts = (each.uid_of(job.submitter.user) for each in self._backends)
        return next(filter(None, accounts), None)
