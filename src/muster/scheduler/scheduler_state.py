"""All the scheduler's state. Each change is one method, which keeps every index consistent."""

from __future__ import annotations

import math
from collections.abc import Iterable
from operator import attrgetter

from muster.model.job.resolved import ResolvedJob
from muster.model.node import NODE_LABEL
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import ExternalWorkload, TaskKey
from muster.scheduler.placement.bin_packing import WorkloadMix
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.gang_compiler import GangCache
from muster.scheduler.placement.placer import Placer
from muster.scheduler.queueing.class_index import ClassIndex
from muster.scheduler.queueing.pending import PendingQueue
from muster.scheduler.queueing.reserved_quota import ReservedQuota
from muster.scheduler.requests.classes import ALL_CLASSES, MIN_PRIORITY, NO_CLASSES, ClassSet
from muster.scheduler.resources import ONE_JOB, ZERO, ResourceLayout, ResourceVector
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState, charge_of
from muster.scheduler.state.queue_tree import SMALL_TENANT, PastUsage, QueueTree, Tenant
from muster.scheduler.state.running import AffinityIndex, RecentRuns, RunningJobs

_MIN_GC_THRESHOLD = 2000
_WHOLE_SET_WEIGHT = 100  # each retry that avoids a node makes an index of all the others
_CHECK_INTERVAL = 16  # cycles between checks for garbage
_PREEMPTION_FIELDS = attrgetter("priority", "preemptible", "best_effort", "checkpoints")


class SchedulerState:
    def __init__(self) -> None:
        self.layout = ResourceLayout()
        self.mix = WorkloadMix()
        self.cluster = Cluster(self.layout, self.mix)
        self.jobs: dict[str, JobInfo] = {}
        self.affinity_index = AffinityIndex(self.jobs)
        self.placer = Placer(self.cluster, self.affinity_index)
        self.past = PastUsage()
        self.recent_runs = RecentRuns()
        self.claims: dict[Claim, None] = {}
        self.reservations: list[Claim] = []
        self.terminating: dict[JobInfo, None] = {}
        self.overcommitted: dict[NodeState, None] = {}  # their best-effort tasks must go
        self.needs_another_cycle = False  # the last cycle put off some starts
        self.version = 0  # counts the changes that may unblock a request
        self.retry_classes = NO_CLASSES  # those changes may let these classes preempt
        self.planning_debt = 0  # work spent on reservations; each start pays some off
        self._enqueued = 0
        self._foreign_use: dict[str, ResourceVector] = {}  # by queue
        self.rebuild(QueueConfig(), 0.0)

    def rebuild(self, config: QueueConfig, now: float) -> None:
        """Build a new queue tree, and add every job to it. Claims are kept where possible."""
        claims = [claim for claim in self.claims if not claim.is_move]
        for claim in list(self.claims):
            self.remove_claim(claim)
        self.tree = QueueTree(config, self.layout, self.past)
        self.reserved_quota = ReservedQuota(self.tree, self.layout)
        self.reserved_quota.advance(now)
        self.gang_cache = GangCache(self.cluster)
        self.classes = ClassIndex(self.cluster)
        self.pending = PendingQueue(self.tree, self.classes, self.cluster, self.past)
        self.affinity_index.clear()
        self.running = RunningJobs(self.affinity_index)
        self.cluster.forget_slots()
        self.hopeless = NO_CLASSES  # none of their requests can preempt, until they are retried
        self.note_global_change()
        self._charge_foreign_use(1)
        for job in self.jobs.values():
            job.assoc = assoc = self.tree.assoc(job.assoc.queue.name, job.submitter)
            job.gang = self.gang_cache.gang(job.spec, assoc.queue, job.submitter.user)
            job.requests, job.excluded = (), ()
            self.add_job(job)
        for claim in claims:
            job, role = claim.request.job, claim.request.role
            request = next((r for r in job.requests if r.role == role and r.rank), None)
            suited = (job.gang.roles[t.role].filter.matches(t.node.spec) for t in claim.tasks)
            if request and all(suited):
                claim.request, awaited = request, claim.awaited
                claim.planned, claim.awaited = {}, {}
                self.add_claim(claim, awaited)

    def add_job(self, job: JobInfo) -> None:
        """Add a job that is pending, or whose tasks `adopt` has put on their nodes."""
        self._classify(job)
        job.assoc.jobs += 1
        if job.tasks:
            self._charge(job, _job_charge(job))
            if job.terminating:
                stopping = (task for task in job.tasks.values() if task.exit_by is not None)
                self._add_delta(job, -charge_of(stopping))
            self.running.add(job)
            self.affinity_index.recount()
            self.classes.retry_affinity()
            self._note_change(job, job.tasks.values())
        if job.started is not None:
            self.request_growth(job)
        elif not job.ending:
            self.add_request(job)

    def adopt(self, job: JobInfo, task: Allocation) -> None:
        """Record a task that is already running, before `add_job` is called for its job."""
        job.tasks[task.role, task.index] = task
        if job.gang.best_effort:
            self.cluster.enable_oversubscription()
        task.node.restore(task)
        if task.node.overcommitted:
            self.overcommitted[task.node] = None
        if task.exit_by is not None:
            job.terminating += 1
            self.terminating[job] = None

    def remove_job(self, job: JobInfo) -> None:
        if job.requests or job.tasks:
            self.withdraw(job)
            for key in list(job.tasks):
                self.release(job, key)
        job.assoc.jobs -= 1
        del self.jobs[job.id]

    def add_request(self, job: JobInfo, role: str | None = None) -> None:
        """Enqueue a request for the job's gang or, with a `role`, for one more task."""
        gang = job.gang if role is None else self.gang_cache.growth(job, role)
        request = PendingRequest(job, gang, role, self.classes.of(job, gang, role))
        request.req_class.requests += 1
        job.requests += (request,)
        self.enqueue(request)

    def enqueue(self, request: PendingRequest) -> None:
        job = request.job
        queue = job.assoc.queue
        if queue.state == "closed":
            return
        self._enqueued += 1
        if self.hopeless:  # its tenant may be better placed than those that have tried
            self.hopeless &= ~request.req_class.bit
        if request.role is not None:
            tier, rank = 1, self.cluster.share(job.gang.charge) * len(job.tasks)
        else:
            tier, rank = 0, queue.order.rank(job, self.cluster.share)
        self.pending.add(request, (tier, rank, job.submitted, job.number, self._enqueued, request))

    def withdraw(self, job: JobInfo) -> None:
        for request in job.requests:
            self.remove_request(request)

    def remove_request(self, request: PendingRequest) -> None:
        if request.claim is not None:
            self.remove_claim(request.claim)
        if request.rank is not None:
            self.pending.remove(request)
        request.req_class.requests -= 1
        job = request.job
        job.requests = _without(job.requests, request) if len(job.requests) > 1 else ()

    def reclassify(self, job: JobInfo) -> None:
        """Give the job's requests their current class. Claims are kept."""
        for request in job.requests:
            if request.claim is None:
                self.remove_request(request)
                self.add_request(job, request.role)
            else:
                request.req_class.requests -= 1
                request.req_class = self.classes.of(job, request.gang, request.role)
                request.req_class.requests += 1

    def reclassify_if_excluded(self, request: PendingRequest) -> bool:
        """A job that is named in another's anti-affinity cannot share a class with other names."""
        job = request.job
        if request.gang.named or not self.affinity_index.is_excluded(job):
            return False
        job.gang = self.gang_cache.named(job.gang, job.submitter.user, job.spec.affinity_name)
        self.reclassify(job)
        return True

    def start(self, request: PendingRequest, tasks: list[Allocation], now: float) -> None:
        """The tasks are already allocated on their nodes."""
        job, charge = request.job, request.gang.charge
        self.remove_request(request)
        job.placed = now
        if request.role is None:
            job.started, job.anchor_node = now, tasks[0].node.spec
        else:
            tasks[0].index = index = job.next_indexes(request.role, 1)[0]
            job.indexes_of(request.role).live += 1
            if job.missing_tasks:
                job.missing_tasks.pop((request.role, index), None)
            charge += ZERO if job.tasks else ONE_JOB
        if not job.tasks:
            self.running.add(job)
        for task in tasks:
            job.tasks[task.role, task.index] = task
            if task.node.overcommitted:
                self.overcommitted[task.node] = None
        self._charge(job, charge)
        if job.excluded or self.affinity_index.lists_all:
            for task in tasks:
                self.affinity_index.note_task(job, task, 1)
        if self.classes.attracted:
            self.classes.unschedulable &= ~self.classes.attracted
        if self.running.checkpointing and len(job.assoc.running) <= SMALL_TENANT + 1:
            for other in job.assoc.running:  # with a larger share, its tenant can spare more
                _touch(other.tasks.values())
        self._note_change(job, tasks)
        if request.role is not None or job.elastic:
            self.request_growth(job)

    def undo_start(
        self, job: JobInfo, tasks: list[Allocation], staying: list[Allocation], *, begun: bool
    ) -> None:
        """Undo starts of this cycle. The `staying` tasks are renumbered to leave no gap."""
        for task in tasks:
            self.release(job, (task.role, task.index))
        for role in {task.role for task in tasks} if staying else ():
            stay = [task for task in staying if task.role == role]
            indexes = sorted(task.index for task in (*stay, *tasks) if task.role == role)
            for task in stay:
                del job.tasks[role, task.index]
            for task, index in zip(stay, indexes, strict=False):
                task.index, job.tasks[role, index] = index, task
        if begun and not job.tasks:
            self.withdraw(job)
            job.started = job.task_indexes = None
            self.add_request(job)
        else:
            self.request_growth(job)

    def request_growth(self, job: JobInfo) -> None:
        """Keep one pending request for each role that wants more tasks than it has claims."""
        if job.started is None or not (job.elastic or job.missing_tasks or job.requests):
            return
        for role in dict.fromkeys([*job.gang.roles, *(r.role for r in job.requests if r.role)]):
            asked = [request for request in job.requests if request.role == role]
            wanted = len(job.next_indexes(role, len(asked) + 1))
            claimed = [request for request in asked if request.claim][:wanted]
            for request in asked:
                if request not in claimed:
                    self.remove_request(request)
            if len(claimed) < wanted:
                self.add_request(job, role)

    def revise(self, job: JobInfo, spec: ResolvedJob, external: ExternalWorkload | None) -> None:
        """Roles may be added or resized, but what a live task asked for does not change."""
        if job.tasks:
            self.running.remove(job)
            _touch(job.tasks.values())
        if spec is not job.spec:
            self.affinity_index.recount()
        before, job.spec, job.external = job.spec, spec, external
        if spec is not before:
            gang = self.gang_cache.gang(spec, job.assoc.queue, job.submitter.user)
            regrouped, job.gang = gang is not job.gang and job.started is None, gang
            if regrouped or _PREEMPTION_FIELDS(spec) != _PREEMPTION_FIELDS(before):
                self.withdraw(job)
                charge = _job_charge(job)
                self._charge(job, -charge)
                self._classify(job)
                self._charge(job, charge)
                if job.started is None and not job.ending:
                    self.add_request(job)
            for task_indexes in (job.task_indexes or {}).values():
                task_indexes.full_below = 0
            self.note_global_change()
        job.elastic = job.gang.elastic or external is not None
        if job.tasks:
            self.running.add(job)
        self.request_growth(job)

    def release(self, job: JobInfo, key: TaskKey) -> None:
        if job.task_indexes is not None:
            job.indexes_of(key[0]).vacate(key[1], evicted=job.tasks[key].exit_by is not None)
        task = job.tasks.pop(key)
        node, charge = task.node, task.resreq.charge
        node.deallocate(task)
        self.classes.note_freed(node)
        if job.excluded or self.affinity_index.lists_all:
            self.affinity_index.note_task(job, task, -1)
            rules = job.gang.roles[task.role].rules if task.role in job.gang.roles else ()
            if any(rule.per != NODE_LABEL for rule in rules):
                self.classes.retry_affinity(named_too=True)
        if not job.tasks:
            charge += ONE_JOB
            self.running.remove(job)
        self._charge(job, -charge)
        for limit in job.limits:
            self.recheck_quota(limit.over_quota)
            for claim in limit.claims:
                claim.dirty = True
        for claim in task.awaited_by:
            del claim.awaited[task]
            claim.dirty = True
        if task.exit_by is not None:
            self._add_delta(job, task.resreq.charge)
            job.terminating -= 1
            if not job.terminating:
                del self.terminating[job]
        self._note_change(job, (task,))

    def mark_terminating(self, job: JobInfo, tasks: Iterable[Allocation], now: float) -> None:
        self.withdraw(job)
        for task in tasks:
            if task.exit_by is None:
                task.exit_by = job.exit_deadline(now)
                job.terminating += 1
                self.terminating[job] = None
                self._add_delta(job, -task.resreq.charge)
                task.node.recount() if task.node.oversubscribes else task.node.touch()
        self._note_change(job, job.tasks.values())

    def unmark_terminating(self, job: JobInfo, task: Allocation) -> None:
        for claim in task.awaited_by:
            claim.expires = -math.inf
        task.exit_by = None
        job.terminating -= 1
        if not job.terminating:
            del self.terminating[job]
        self._add_delta(job, task.resreq.charge)
        task.node.recount()
        self.needs_another_cycle = True
        self.note_global_change()
        self.request_growth(job)

    def move(self, job: JobInfo, task: Allocation, node: NodeState) -> None:
        before = task.node
        before.deallocate(task)
        for claim in (*task.awaited_by, *node.claims):
            claim.expires = -math.inf
        if len(devices := node.pick_devices(task.resreq)) == len(task.devices):
            task.devices = devices
        task.node = node
        node.restore(task)
        self.note_capacity(before)
        self._note_change(job, (task,))

    def set_foreign_use(self, by_queue: dict[str, ResourceVector]) -> None:
        self._charge_foreign_use(-1)
        self._foreign_use = by_queue
        self._charge_foreign_use(1)
        self.note_global_change()

    def _charge_foreign_use(self, sign: int) -> None:
        for name, amounts in self._foreign_use.items():
            if (queue := self.tree.queues.get(name)) is None or queue.on_demand:
                continue
            for tenant in queue.charged:
                tenant.used += amounts * sign
            for limit in (each for above in queue.ancestry() for each in above.limits):
                if limit.kind == "max":
                    limit.used += amounts * sign
                    self.recheck_quota(limit.over_quota)
            for each in (queue, *queue.descendants()):
                self.pending.dirty.update(dict.fromkeys(each.assocs.values()))

    def add_claim(self, claim: Claim, awaited: Iterable[Allocation]) -> None:
        """Unless it is for a move, the claim's request leaves the pending queue."""
        request, job = claim.request, claim.request.job
        self.claims[claim] = None
        claim.apply(awaited)
        self.affinity_index.note_exclusions(job, 1)
        if claim.is_move:
            return
        if request.rank is not None:
            self.pending.remove(request)
        request.claim = claim
        job.assoc.queue.claimed_gangs += request.role is None
        for limit in job.limits:
            limit.claims.append(claim)
        if claim.is_reservation:
            self.reservations.append(claim)
        else:
            self._add_delta(job, request.gang.charge)

    def remove_claim(self, claim: Claim) -> None:
        request, job = claim.request, claim.request.job
        del self.claims[claim]
        claim.withdraw()
        self.affinity_index.note_exclusions(job, -1)
        for node in claim.planned:
            self.classes.note_freed(node)
        self._note_change(job, claim.tasks)
        if claim.is_move:
            return
        request.claim = None
        job.assoc.queue.claimed_gangs -= request.role is None
        self.pending.dirty[job.assoc] = None
        for limit in job.limits:
            limit.claims.remove(claim)
            self.recheck_quota(limit.over_quota)
        if claim.is_reservation:
            self.reservations.remove(claim)
        else:
            self._add_delta(job, -request.gang.charge)

    def claimed_classes(self) -> ClassSet:
        classes = NO_CLASSES
        for claim in self.claims:
            classes |= claim.request.req_class.bit
        return classes

    def waiting_classes(self) -> ClassSet:
        """The classes of the requests that are pending or have a claim."""
        return self.pending.waiting | (self.claimed_classes() if self.claims else NO_CLASSES)

    def note_capacity(self, node: NodeState) -> None:
        """A node's capacity has changed, other than by a task's start or end."""
        self.classes.note_freed(node)
        if node.overcommitted:
            self.overcommitted[node] = None
        self.version += 1
        self.retry_classes |= self.classes.allowed_on(node)

    def advance_reserved_quota(self, now: float) -> None:
        self.reserved_quota.advance(now)
        self.recheck_quota(self.reserved_quota.over_quota)
        self.pending.dirty.update(dict.fromkeys(self.reserved_quota.owners))
        self.note_global_change()

    def recheck_quota(self, over_quota: dict[Tenant, None]) -> None:
        for tenant in over_quota:
            self.pending.clear_over_quota(tenant)
        over_quota.clear()

    def idle(self) -> ResourceVector:
        """Idle capacity, without what is claimed by preemptors."""
        claimed = {n for claim in self.claims if not claim.is_reservation for n in claim.planned}
        return self.cluster.all_nodes.idle() - sum((node.claimed for node in claimed), ZERO)

    def _note_change(self, job: JobInfo, tasks: Iterable[Allocation]) -> None:
        self.version += 1
        if self.retry_classes != ALL_CLASSES and (self.pending.size or self.reservations):
            path = job.assoc.path
            self.retry_classes |= path[-2].waiting
            if job.limits:
                self.retry_classes |= self.claimed_classes()
            for tenant in path:
                self.retry_classes |= tenant.preemptor_classes
                tenant.preemptor_classes = NO_CLASSES
            for task in tasks:
                self.retry_classes |= self.classes.allowed_on(task.node)

    def note_global_change(self) -> None:
        self.version += 1
        self.retry_classes = ALL_CLASSES

    def _classify(self, job: JobInfo) -> None:
        assoc, spec = job.assoc, job.spec
        job.preemptible = spec.preemptible
        job.elastic = job.gang.elastic or job.external is not None
        job.limits = assoc.limits if job.preemptible else assoc.non_preemptible_limits
        if job.gang.best_effort:
            job.priority = MIN_PRIORITY
            self.cluster.enable_oversubscription()
        else:
            job.priority = assoc.queue.priority_of(spec.priority)

    def _charge(self, job: JobInfo, charge: ResourceVector) -> None:
        for tenant in job.assoc.charged:
            tenant.used += charge
            if tenant.sort_key or tenant.half_life:
                self.pending.dirty[job.assoc] = None
        for limit in job.limits:
            limit.used += charge

    def _add_delta(self, job: JobInfo, charge: ResourceVector) -> None:
        for tenant in job.assoc.charged:
            tenant.pending_delta += charge
        self.pending.dirty[job.assoc] = None


def _without(requests: Iterable[PendingRequest], gone: object) -> tuple[PendingRequest, ...]:
    return tuple(request for request in requests if request is not gone)


def _touch(tasks: Iterable[Allocation]) -> None:
    for task in tasks:
        if task.node.watchers:
            task.node.touch()


def _job_charge(job: JobInfo) -> ResourceVector:
    return ONE_JOB + charge_of(job.tasks.values()) if job.tasks else ZERO


class GarbageCollector:
    """Drops unused classes, gangs, tenants and node sets whenever their number has doubled."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._threshold = _MIN_GC_THRESHOLD
        self._cycles = 0

    def run_if_due(self, now: float) -> None:
        self._cycles += 1
        if self._cycles % _CHECK_INTERVAL or self._cached() <= self._threshold:
            return
        state = self._state
        state.pending.refresh(now)
        state.classes.prune()
        state.tree.prune()
        state.past.prune(now)
        gangs = {req_class.gang for req_class in state.classes.known.values()}
        state.gang_cache.keep(gangs)
        role_reqs = [role_req for gang in gangs for role_req in gang.role_reqs]
        filters = {option.filter for role_req in role_reqs for option in role_req.options}
        state.cluster.keep_node_sets(filters | {role_req.filter for role_req in role_reqs})
        self._threshold = max(2 * self._cached(), _MIN_GC_THRESHOLD)

    def _cached(self) -> int:
        state = self._state
        small = len(state.classes.known) + len(state.gang_cache.gangs) + len(state.tree.assocs)
        members = sum(len(each.numbers) for each in state.cluster.node_sets.values())
        return small + _WHOLE_SET_WEIGHT * members // max(len(state.cluster.nodes), 1)
