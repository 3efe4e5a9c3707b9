"""Turns the service that a Spark job's `shuffle` names into an address that its tasks reach."""

from __future__ import annotations

from muster.backends.router import BackendRouter
from muster.engine import Engine
from muster.frameworks import celeborn
from muster.model.errors import InvalidInput, Refused, quoted
from muster.model.job.resolved import ResolvedJob
from muster.model.node import CLUSTER_LABEL
from muster.model.proxy_routes import JobProxyStatus, ProxyStatus

_AT = ("shuffle",)


def resolve(
    spec: ResolvedJob, user: str, engine: Engine, backends: BackendRouter, proxy: ProxyStatus
) -> ResolvedJob:
    if spec.shuffle is None:
        return spec
    if (spec.framework or "").lower() != "spark":
        raise InvalidInput.at(_AT, "is for Spark; add `framework: spark`")
    if ":" in spec.shuffle:
        return spec
    own = (job for job in engine.jobs.values() if job.submitter.user == user)
    services = [job for job in own if (job.spec.framework or "").lower() == celeborn.NAME]
    if not (named := [job for job in services if spec.shuffle in (job.id, job.spec.name)]):
        fix = "start a job of that name with `framework: celeborn`"
        raise InvalidInput.at(_AT, f"you run no Celeborn called {quoted(spec.shuffle)}; {fix}")
    job = max(named, key=lambda job: job.submitted_at)
    task = next((each for each in job.attempts.values() if each.outcome is None), None)
    stable = task and proxy.jobs.get(job.id, JobProxyStatus()).addresses.get(task.role)
    if not task or not stable or stable.problem:
        fix = f"wait for it with `muster services {job.id} --wait`"
        raise Refused.at(_AT, f"{job.spec.name} has no address yet; {fix}")
    if (backend := backends.of(task)) not in backends.candidates(spec):
        raise Refused.at(_AT, f"{job.spec.name} runs on {backend.name}, where this job does not")
    spec = spec.replace(env=spec.env | {celeborn.AUTHENTICATES: "1"})
    if address := backend.service_address(job, task):
        return spec.replace(shuffle=address, select=spec.select | {CLUSTER_LABEL: backend.name})
    return spec.replace(shuffle=f"127.0.0.1:{stable.port}")
