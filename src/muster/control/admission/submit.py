"""Admits new jobs, each exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from muster.backends.protocol import Backend
from muster.backends.router import BackendRouter
from muster.control.admission import checkpoint_refs, shuffle_service
from muster.control.clusters.selection import WeightedRoundRobin
from muster.engine import Engine
from muster.frameworks import long_runs, pytorch, resolve_job
from muster.frameworks.slurm import allocation
from muster.model.errors import (
    Busy,
    Conflict,
    FieldPath,
    InvalidInput,
    NotFound,
    Refused,
    Unavailable,
    quoted,
)
from muster.model.job.batch import of_job
from muster.model.job.resolve import with_pod_defaults
from muster.model.job.resolved import ResolvedJob
from muster.model.job.workflow import each_job
from muster.model.launch import SubmitContext
from muster.model.node import CLUSTER_LABEL
from muster.model.proxy_routes import ProxyStatus
from muster.model.queue import external_pods
from muster.model.state.external import DesiredJob, cluster_of
from muster.model.state.job import Event, Job, Submitter
from muster.model.state.parents import Dependency, Kind
from muster.model.views.scheduler import Explanation
from muster.store import BatchIdempotencyRecord, IdempotencyRecord, JobDetail, NewJob, Store

_MAX_EXPLAINED = 4  # with more submissions in an iteration, explaining them costs too much


@dataclass(frozen=True, slots=True)
class Submission:
    spec: ResolvedJob
    submitter: Submitter
    context: SubmitContext | None = None
    idempotency: IdempotencyRecord | None = None


@dataclass(frozen=True, slots=True)
class Submissions:
    """Jobs that are accepted together or not at all."""

    specs: Sequence[ResolvedJob]
    submitter: Submitter
    context: SubmitContext | None = None
    idempotency: IdempotencyRecord | None = None


@dataclass(slots=True)
class Submitted:
    """`detail` is the job as committed, so that the reply need not read the store."""

    id: str
    detail: JobDetail | None = None  # only for a plain job that this request made
    why: Explanation | None = None


class Admitted(NamedTuple):
    spec: ResolvedJob  # as it would run
    queues: list[str]  # one for each of its parts
    after: list[Job]


class Admission:
    """Lives for one iteration, which commits `accepted` and `batch_records`."""

    def __init__(
        self,
        engine: Engine,
        store: Store,
        backends: BackendRouter,
        round_robin: WeightedRoundRobin,
        proxy: ProxyStatus,
    ) -> None:
        self._proxy = proxy
        self.accepted: list[NewJob] = []
        self.batch_records: dict[tuple[str, str], BatchIdempotencyRecord] = {}
        self._engine = engine
        self._store = store
        self._backends = backends
        self._round_robin = round_robin
        self._requests: dict[tuple[str, str], tuple[str, str]] = {}
        self._submitted: list[tuple[Submitted, Job]] = []

    def expect(self, keys: Sequence[tuple[str, str]]) -> None:
        """Look up at once the users' idempotency keys that `submit` will get in this iteration."""
        if keys:
            self._requests = self._store.submitted_with_any(keys)

    def admit(self, spec: ResolvedJob, submitter: Submitter, now: float) -> Admitted:
        """Or raise InvalidInput. It changes nothing."""
        _refuse_second_schedule(self._engine, spec, submitter)
        if siblings := spec.jobs:  # a workflow is refused whole if any of its jobs is
            parts = each_job(spec, lambda part: self.admit_part(part, siblings, submitter, now))
            spec = spec.replace(jobs=tuple(part for part, _ in parts))
            queues = [queue for _, queue in parts]
        else:
            spec, queue = self.admit_part(spec, (), submitter, now)
            queues = [queue]
        after = [self._dependency(path, name) for path, _, name in spec.dependencies()]
        if after:
            _refuse_mixed_conditions(spec, after)
        return Admitted(spec, queues, after)

    def submit(self, submission: Submission, now: float) -> Submitted:
        """The new job, or the one that the same request made before."""
        submitter, idempotency = submission.submitter, submission.idempotency
        if idempotency and (earlier := self._requests.get((submitter.user, idempotency.key))):
            _require_same(idempotency, earlier[1], f"a different job, {earlier[0]}", "a new job")
            return Submitted(earlier[0])
        admitted = self.admit(submission.spec, submitter, now)
        [job_id] = self._accept([admitted], submission, now)
        if idempotency:
            self._requests[submitter.user, idempotency.key] = job_id, idempotency.digest
        self._submitted.append((submitted := Submitted(job_id), self.accepted[-1].job))
        return submitted

    def describe_accepted(self, events: Sequence[Event], now: float) -> None:
        """After the commit. They are copies, since the engine goes on to change its jobs."""
        details = {}
        for submitted, job in self._submitted:
            if not (job.progress or job.service_state):
                attempts = {task: replace(attempt) for task, attempt in job.attempts.items()}
                detail = JobDetail(replace(job, attempts=attempts), [*attempts.values()], [])
                submitted.detail = details[job.id] = detail
                if len(self._submitted) <= _MAX_EXPLAINED:
                    submitted.why = self._engine.explain(job.id, now, brief=True)
        for event in events if details else ():
            if event.job in details:
                details[event.job].events.append(event)

    def submit_many(self, submissions: Submissions, now: float) -> Sequence[str]:
        submitter, idempotency = submissions.submitter, submissions.idempotency
        if idempotency:
            key = submitter.user, idempotency.key
            if earlier := self.batch_records.get(key) or self._store.batch_record(*key):
                _require_same(idempotency, earlier.digest, "different jobs", "new jobs")
                return earlier.ids
        admitted: list[Admitted] = []
        try:
            for spec in submissions.specs:
                admitted.append(self.admit(spec, submitter, now))
        except InvalidInput as error:
            raise of_job(len(admitted), error) from None
        ids = self._accept(admitted, submissions, now)
        if idempotency:
            self.batch_records[key] = BatchIdempotencyRecord(*key, idempotency.digest, ids)
        return ids

    def admit_external(self, desired: DesiredJob, now: float) -> str:
        """Its queue, or InvalidInput. The namespace alone decides: a pod can claim any user."""
        spec, namespace = desired.spec, desired.submitter.namespace or ""
        queue = self.queue_in(cluster_of(desired.external.origin), namespace, spec)
        owner = Submitter(namespace, namespace=namespace)
        return self._engine.scheduler.admit(spec.replace(queue=queue), owner, now)

    def queue_in(self, cluster: str, namespace: str, spec: ResolvedJob) -> str:
        """The queue of work that comes from a namespace, or Refused."""
        config = self._engine.queues
        is_open = partial(self._backends.cluster(cluster).is_open_to, namespace)
        if spec.queue is None:
            return external_pods.default_queue(config, namespace, is_open)
        queue = self._engine.scheduler.queue_for(spec, Submitter(namespace, namespace=namespace))
        if not external_pods.may_name(config, namespace, queue, is_open):
            message = f"{queue} is not open to namespace {namespace}"
            raise Refused.at(("queue",), f"{message}; an operator can add it to `pods.namespaces`")
        return queue

    def submit_external(self, desired: DesiredJob, queue: str, now: float) -> Job:
        self._store.require_disk_space()
        job = self._engine.accept_external(self._new_ids(1)[0], desired, queue, now)
        self.accepted.append(NewJob(job))
        return job

    def admit_part(
        self, spec: ResolvedJob, siblings: Sequence[ResolvedJob], submitter: Submitter, now: float
    ) -> tuple[ResolvedJob, str]:
        """Like `admit`, for a spec that has roles. Returns it with its queue."""
        if namespace := submitter.namespace:  # it was made from an object, whose cluster it selects
            queue = self.queue_in(str(spec.select[CLUSTER_LABEL]), namespace, spec)
            priority = external_pods.granted_priority(self._engine.queues, queue, spec.priority)
            spec = spec.replace(queue=queue, priority=priority)
        spec = checkpoint_refs.resolve(spec, submitter.user, self._store, self._backends, siblings)
        user = submitter.user
        spec = shuffle_service.resolve(spec, user, self._engine, self._backends, self._proxy)
        route = self._route_batch_script if spec.dialect == "slurm" else self._route
        spec, queue = route(spec, submitter, now)
        if spec.image and all(b.capabilities.needs_image for b in self._backends.candidates(spec)):
            if defaults := self._engine.queues.pod_policy(queue).defaults:
                spec, queue = self._route(with_pod_defaults(spec, defaults), submitter, now)
            for fewer in pytorch.grouped(spec):
                with suppress(Refused):  # no node is that large
                    fewer = self._backends.admit(fewer, queue)
                    spec, queue = fewer, self._engine.scheduler.admit(fewer, submitter, now)
                    break
        self._backends.permit(spec, queue, submitter)
        return spec, queue

    def _route_batch_script(
        self, spec: ResolvedJob, submitter: Submitter, now: float
    ) -> tuple[ResolvedJob, str]:
        """As with Slurm, a script that states no number of nodes gets as few as will do."""
        queues, partition = self._engine.queues, spec.env.get(allocation.PARTITION)
        is_private = self._engine.operator is None
        if is_private and spec.queue == partition and partition:
            spec = spec if queues.lists(queues.spelt_out(partition)) else spec.replace(queue=None)
        try:
            return self._route(spec, submitter, now)
        except Refused:
            for wider in allocation.on_more_nodes(spec, len(self._engine.nodes)):
                with suppress(Refused):
                    return self._route(resolve_job(wider), submitter, now)
            raise

    def _route(
        self, spec: ResolvedJob, submitter: Submitter, now: float
    ) -> tuple[ResolvedJob, str]:
        spec = self._backends.admit(spec, self._engine.scheduler.queue_for(spec, submitter))
        try:
            queue = self._engine.scheduler.admit(spec, submitter, now)
        except Refused as refusal:
            if any(map(self._has_unreported_nodes, self._backends.candidates(spec))):
                raise Busy("a cluster's nodes are still being listed; try again") from None
            if outages := self._backends.outages(spec):  # so what would fit is not known
                doubt = f"so this may not hold once it answers: {refusal}"
                raise Unavailable("\n".join([*outages, doubt])) from None
            raise
        return spec, queue

    def _has_unreported_nodes(self, backend: Backend) -> bool:
        """Nodes that it has just listed may be behind this job in the loop's inbox."""
        known = self._engine.nodes
        return backend.is_connecting() or any(node.name not in known for node in backend.nodes())

    def _accept(
        self, admitted: Sequence[Admitted], request: Submission | Submissions, now: float
    ) -> list[str]:
        """All that can fail comes before the first job is given to the engine."""
        self._store.require_disk_space()
        ids = self._new_ids(len(admitted))
        idempotency = request.idempotency if isinstance(request, Submission) else None
        origin = request.context.origin() if request.context else None
        with writing_files(self._backends):
            for job_id, each in zip(ids, admitted, strict=True):
                self._backends.stage(job_id, each.spec, request.context)
        for job_id, (spec, queues, after) in zip(ids, admitted, strict=True):
            if spec.roles and (clusters := self._backends.clusters_for(spec)):
                spec = self._round_robin.assign(spec, [c.spec for c in clusters if not c.outage()])
            job = Job(job_id, _tracked(spec, request.context), request.submitter, queues[0], now)
            if spec.image and spec.kind is Kind.JOB:
                job.barred = self._backends.bars(job)
            self._engine.accept(job, queues, after)
            needed = tuple(other.id for other in after[: len(spec.after)]) if after else ()
            self.accepted.append(NewJob(job, needed, idempotency, origin))
        return ids

    def _dependency(self, path: FieldPath, name: str) -> Job:
        try:
            stored = self._store.find(name)
        except NotFound as error:
            raise InvalidInput.at(path, str(error)) from None
        return stored if stored.state.finished else self._engine.find(stored.id) or stored

    def _new_ids(self, count: int) -> list[str]:
        ids = self._store.ids.take_many(count)
        return self._new_ids(count) if any(map(self._engine.find, ids)) else ids


@contextmanager
def writing_files(backends: BackendRouter) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        backends.services.fence.check()  # a new leader clears away files that are half written
        raise Unavailable(f"cannot write {error.filename}: {error.strerror}") from error


def _tracked(spec: ResolvedJob, shell: SubmitContext | None) -> ResolvedJob:
    if spec.jobs:
        return spec.replace(jobs=tuple(_tracked(part, shell) for part in spec.jobs))
    trackers = long_runs.trackers_of(spec, shell)
    return spec if trackers == spec.trackers else spec.replace(trackers=trackers)


def _refuse_mixed_conditions(spec: ResolvedJob, after: Sequence[Job]) -> None:
    """The job file's own rule cannot tell that a name and an id mean one job."""
    seen: dict[str, Dependency] = {}
    for (path, condition, _), other in zip(spec.dependencies(), after, strict=True):
        if (earlier := seen.setdefault(other.id, condition)) is not condition:
            message = f"{other.spec.name} ({other.id}) is also in `{earlier}`; keep one"
            raise InvalidInput.at(path, message)


def _require_same(request: IdempotencyRecord, digest: str, used_for: str, wanted_for: str) -> None:
    if digest != request.digest:
        problem = f"the idempotency key {quoted(request.key)} was used for {used_for}"
        raise Conflict(f"{problem}; use a new key for {wanted_for}")


def _refuse_second_schedule(engine: Engine, spec: ResolvedJob, submitter: Submitter) -> None:
    """Submitting an edited file again must not leave the old schedule firing beside it."""
    for other in engine.parents.jobs.values() if spec.schedule else ():
        same = other.spec.name == spec.name and other.submitter.user == submitter.user
        if same and other.spec.schedule and other.ending is None:
            raise Refused.at(
                ("name",),
                f"you have a schedule named {quoted(spec.name)}; choose another name, or end that "
                f"one first: muster schedules remove {other.id}",
            )
