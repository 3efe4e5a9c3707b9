"""The scheduler's state. Each change to it is one method here, which keeps all parts in step."""

from __future__ import annotations

from collections.abc import Iterable

from muster.model.job.resolved import ResolvedJob
from muster.model.queue.spec import QueueConfig
from muster.model.state.job import ExternalWorkload, TaskKey
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.gang_compiler import GangCache
from muster.scheduler.placement.placer import Placer
from muster.scheduler.placement.workload_mix import WorkloadMix
from muster.scheduler.queueing.class_index import RequestClasses
from muster.scheduler.queueing.pending import PendingQueue
from muster.scheduler.queueing.reserved_quota import ReservedQuota
from muster.scheduler.requests.classes import ALL, LAST
from muster.scheduler.requests.resource_vector import ONE_JOB, ResourceLayout, ResourceVector
from muster.scheduler.state.claims import Claim
from muster.scheduler.state.jobs import JobInfo, PendingRequest
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.queue_tree import PastUse, QueueTree, ShareNode
from muster.scheduler.state.running import AffinityIndex, Running

_MIN_CLUTTER = 2000
_TURNS = 16  # between looks


class SchedulerState:
    def __init__(self) -> None:
        self.layout = ResourceLayout()
        self.mix = WorkloadMix()
        self.cluster = Cluster(self.layout, self.mix)
        self.jobs: dict[str, JobInfo] = {}
        self.directory = AffinityIndex(self.jobs)
        self.placer = Placer(self.cluster, self.directory)
        self.past = PastUse()
        self.holds: dict[Claim, None] = {}
        self.reservations: list[Claim] = []
        self.leaving: dict[JobInfo, None] = {}
        self.crowded: dict[NodeState, None] = {}  # best-effort tasks must leave them
        self.cut_short = False  # the last turn left starts to the next
        self.version = 0  # counts the changes that may let a blocked request through
        self.disturbed = 0  # the shapes for which those changes may have made an eviction possible
        self.planning_debt = 0  # work spent on reservations, which starts pay off
        self._tickets = 0
        self.refile(QueueConfig(), 0.0)

    def refile(self, config: QueueConfig, now: float) -> None:
        """Build the tree anew, and file every job in it. Held room stays held."""
        holds = [hold for hold in self.holds if not hold.moving]
        for hold in list(self.holds):
            self.unhold(hold)
        self.tree = QueueTree(config, self.layout, self.past)
        self.keeping = ReservedQuota(self.tree, self.layout)
        self.keeping.advance(now)
        self.catalog = GangCache(self.cluster)
        self.shapes = RequestClasses(self.cluster)
        self.backlog = PendingQueue(self.tree, self.shapes, self.cluster, self.past)
        self.directory.clear()
        self.running = Running(self.tree.members, self.directory)
        self._disturb_all()
        for job in self.jobs.values():
            job.member = member = self.tree.member(job.member.queue.name, job.submitter)
            job.gang = self.catalog.gang(job.spec, member.queue, job.submitter.user)
            job.tickets = ()
            self.enter(job)
        for hold in holds:
            job, role = hold.ticket.job, hold.ticket.role
            ticket = next((t for t in job.tickets if t.role == role and t.rank), None)
            suited = (job.gang.roles[t.role].filter.matches(t.host.node) for t in hold.tasks)
            if ticket and all(suited):
                hold.ticket, hold.planned, awaited, hold.awaited = ticket, {}, hold.awaited, {}
                self.hold(hold, awaited)

    def enter(self, job: JobInfo) -> None:
        """Take in a job as it stands: waiting, or with tasks that are on their hosts already."""
        self._classify(job)
        job.member.jobs += 1
        if job.tasks:
            self._charge(job, _charge_of(job))
            if job.leaving:
                going = (task for task in job.tasks.values() if task.leaves_by is not None)
                self._shift(job, -sum(task.need.charge for task in going))
            self.running.add(job)
            self.shapes.neighbours_changed()
            self._disturb(job, job.tasks.values())
        if job.started is not None:
            self.offer_growth(job)
        elif not job.ending:
            self.ask(job)

    def adopt(self, job: JobInfo, task: Allocation) -> None:
        """A task that runs already, of a job that has yet to `enter`."""
        job.tasks[task.role, task.index] = task
        if job.gang.best_effort:
            self.cluster.start_lending()
        task.host.restore(task)
        if task.host.overdrawn:
            self.crowded[task.host] = None
        if task.leaves_by is not None:
            job.leaving += 1
            self.leaving[job] = None

    def leave(self, job: JobInfo) -> None:
        if job.tickets or job.tasks:
            self.withdraw(job)
            for key in list(job.tasks):
                self.release(job, key)
        job.member.jobs -= 1
        del self.jobs[job.id]

    def ask(self, job: JobInfo, role: str | None = None) -> None:
        """Put a request in line, unless the job's queue is closed."""
        gang = job.gang if role is None else self.catalog.growth(job, role)
        ticket = PendingRequest(job, gang, role, self.shapes.of(job, gang, role))
        ticket.shape.tickets += 1
        job.tickets += (ticket,)
        self.line_up(ticket)

    def line_up(self, ticket: PendingRequest) -> None:
        job = ticket.job
        queue = job.member.queue
        if queue.state == "closed":
            return
        self._tickets += 1
        if ticket.role is not None:
            tier, size = 1, self.cluster.share(job.gang.charge) * len(job.tasks)
        else:
            tier, size = 0, queue.order.rank(job, self.cluster.share)
        self.backlog.add(ticket, (tier, size, job.submitted, job.number, self._tickets, ticket))

    def withdraw(self, job: JobInfo) -> None:
        for ticket in job.tickets:
            self.retire(ticket)

    def retire(self, ticket: PendingRequest) -> None:
        if ticket.hold is not None:
            self.unhold(ticket.hold)
        if ticket.rank is not None:
            self.backlog.remove(ticket)
        ticket.shape.tickets -= 1
        job = ticket.job
        job.tickets = _without(job.tickets, ticket) if len(job.tickets) > 1 else ()

    def ask_again(self, job: JobInfo) -> None:
        """Something that its shape depends on has changed. Room that is held stays held."""
        for ticket in job.tickets:
            if ticket.hold is None:
                self.retire(ticket)
                self.ask(job, ticket.role)
            else:
                ticket.shape.tickets -= 1
                ticket.shape = self.shapes.of(job, ticket.gang, ticket.role)
                ticket.shape.tickets += 1

    def name_if_repelled(self, ticket: PendingRequest) -> bool:
        """A job that others keep away from by name cannot share a shape with other names."""
        job = ticket.job
        if ticket.gang.named or not self.directory.repellers(job):
            return False
        job.gang = self.catalog.named(job.gang, job.submitter.user, job.spec.name)
        self.ask_again(job)
        return True

    def start(self, ticket: PendingRequest, tasks: list[Allocation], now: float) -> None:
        """The tasks have taken their room on their hosts."""
        job, charge = ticket.job, ticket.gang.charge
        self.retire(ticket)
        job.placed = now
        if ticket.role is None:
            job.started, job.home = now, tasks[0].host.node
        else:
            tasks[0].index = index = job.vacancies(ticket.role, 1)[0]
            job.seats_of(ticket.role).live += 1
            if job.owed:
                job.owed.pop((ticket.role, index), None)
            charge += 0 if job.tasks else ONE_JOB
        if not job.tasks:
            self.running.add(job)
        for task in tasks:
            job.tasks[task.role, task.index] = task
            if task.host.overdrawn:
                self.crowded[task.host] = None
        self._charge(job, charge)
        if self.shapes.sociable:
            self.shapes.neighbours_changed()
        self._disturb(job, tasks)
        if ticket.role is not None or job.elastic:
            self.offer_growth(job)

    def unstart(
        self, job: JobInfo, tasks: list[Allocation], kept: list[Allocation], *, begun: bool
    ) -> None:
        """Undo starts that nobody has been told of. Those that are `kept` close the ranks."""
        for task in tasks:
            self.release(job, (task.role, task.index))
        for role in {task.role for task in tasks} if kept else ():
            stay = [task for task in kept if task.role == role]
            indexes = sorted(task.index for task in (*stay, *tasks) if task.role == role)
            for task in stay:
                del job.tasks[role, task.index]
            for task, index in zip(stay, indexes, strict=False):
                task.index, job.tasks[role, index] = index, task
        if begun and not job.tasks:
            self.withdraw(job)
            job.started = job.seats = None
            self.ask(job)
        else:
            self.offer_growth(job)

    def offer_growth(self, job: JobInfo) -> None:
        """Keep one request in line for each role that wants more than is held for it."""
        if job.started is None or not (job.elastic or job.owed or job.tickets):
            return
        for role in dict.fromkeys([*job.gang.roles, *(t.role for t in job.tickets if t.role)]):
            asked = [ticket for ticket in job.tickets if ticket.role == role]
            wanted = len(job.vacancies(role, len(asked) + 1))
            held = [ticket for ticket in asked if ticket.hold][:wanted]
            for ticket in asked:
                if ticket not in held:
                    self.retire(ticket)
            if len(held) < wanted:
                self.ask(job, role)

    def revise(self, job: JobInfo, spec: ResolvedJob, guest: ExternalWorkload | None) -> None:
        """Roles may be added or resized, but what a live task asked for does not change."""
        if job.tasks:
            self.running.remove(job)
        before, job.spec, job.external = job.spec, spec, guest
        if spec is not before:
            gang = self.catalog.gang(spec, job.member.queue, job.submitter.user)
            regrouped, job.gang = gang is not job.gang and job.started is None, gang
            if regrouped or _standing(spec) != _standing(before):
                self.withdraw(job)
                charge = _charge_of(job)
                self._charge(job, -charge)
                self._classify(job)
                self._charge(job, charge)
                if job.started is None and not job.ending:
                    self.ask(job)
            for seats in (job.seats or {}).values():
                seats.full_below = 0
            self._disturb_all()
        job.elastic = job.gang.elastic or guest is not None
        if job.tasks:
            self.running.add(job)
        self.offer_growth(job)

    def release(self, job: JobInfo, key: TaskKey) -> None:
        if job.seats is not None:
            job.seats_of(key[0]).vacate(key[1], evicted=job.tasks[key].leaves_by is not None)
        task = job.tasks.pop(key)
        host, charge = task.host, task.need.charge
        host.give_back(task)
        self.shapes.grew(host)
        if not job.tasks:
            charge += ONE_JOB
            self.running.remove(job)
        self._charge(job, -charge)
        for limit in job.limits:
            self.wake(limit.sleepers)
            for hold in limit.holds:
                hold.stirred = True
        for hold in task.awaited_by:
            del hold.awaited[task]
            hold.stirred = True
        if task.leaves_by is not None:
            self._shift(job, task.need.charge)
            job.leaving -= 1
            if not job.leaving:
                del self.leaving[job]
        self._disturb(job, (task,))

    def tell_to_leave(self, job: JobInfo, tasks: Iterable[Allocation], now: float) -> None:
        self.withdraw(job)
        for task in tasks:
            if task.leaves_by is None:
                task.leaves_by = job.exit_deadline(now)
                job.leaving += 1
                self.leaving[job] = None
                self._shift(job, -task.need.charge)
                if task.host.lends:
                    task.host.recount()
        self._disturb(job, job.tasks.values())

    def hold(self, hold: Claim, awaited: Iterable[Allocation]) -> None:
        """Take a request out of the line, and keep room for it instead."""
        ticket, job = hold.ticket, hold.ticket.job
        self.holds[hold] = None
        hold.impose(awaited)
        if hold.moving:
            return
        if ticket.rank is not None:
            self.backlog.remove(ticket)
        ticket.hold = hold
        job.member.queue.held += ticket.role is None
        for limit in job.limits:
            limit.holds.append(hold)
        if hold.reservation:
            self.reservations.append(hold)
        else:
            self._shift(job, ticket.gang.charge)

    def unhold(self, hold: Claim) -> None:
        ticket, job = hold.ticket, hold.ticket.job
        del self.holds[hold]
        hold.withdraw()
        for host in hold.planned:
            self.shapes.grew(host)
        self._disturb(job, hold.tasks)
        if hold.moving:
            return
        ticket.hold = None
        job.member.queue.held -= ticket.role is None
        self.backlog.stale[job.member] = None
        for limit in job.limits:
            limit.holds.remove(hold)
            self.wake(limit.sleepers)
        if hold.reservation:
            self.reservations.remove(hold)
        else:
            self._shift(job, -ticket.gang.charge)

    def held_shapes(self) -> int:
        shapes = 0
        for hold in self.holds:
            shapes |= hold.ticket.shape.bit
        return shapes

    def waiting_shapes(self) -> int:
        """Of the requests that stand in line, or for which room is held."""
        return self.backlog.waiting | self.held_shapes() if self.holds else self.backlog.waiting

    def note_room(self, host: NodeState) -> None:
        """A host's room has changed, other than by a start or an end."""
        self.shapes.grew(host)
        if host.overdrawn:
            self.crowded[host] = None
        self.version += 1
        self.disturbed |= self.shapes.allowed_on(host)

    def advance_bookings(self, now: float) -> None:
        self.keeping.advance(now)
        self.wake(self.keeping.sleepers)
        self.backlog.stale.update(dict.fromkeys(self.keeping.keepers))
        self._disturb_all()

    def wake(self, sleepers: dict[ShareNode, None]) -> None:
        for account in sleepers:
            self.backlog.reopen(account)
        sleepers.clear()

    def idle(self) -> ResourceVector:
        """Unused room, but for what is held after evictions."""
        held = {host for hold in self.holds if not hold.reservation for host in hold.planned}
        return self.cluster.everything.idle() - sum(host.hidden for host in held)

    def _disturb(self, job: JobInfo, tasks: Iterable[Allocation]) -> None:
        self.version += 1
        if self.disturbed != ALL and (self.backlog.size or self.reservations):
            path = job.member.path
            self.disturbed |= path[-2].waiting | (self.held_shapes() if job.limits else 0)
            for account in path:
                self.disturbed |= account.rivals
                account.rivals = 0
            for task in tasks:
                self.disturbed |= self.shapes.allowed_on(task.host)

    def _disturb_all(self) -> None:
        self.version += 1
        self.disturbed = ALL

    def _classify(self, job: JobInfo) -> None:
        member, spec = job.member, job.spec
        job.preemptible, job.elastic = (
            spec.preemptible,
            job.gang.elastic or job.external is not None,
        )
        job.limits = member.limits if job.preemptible else member.strict_limits
        if job.gang.best_effort:
            job.priority = LAST
            self.cluster.start_lending()
        else:
            job.priority = member.queue.priority_of(spec.priority)

    def _charge(self, job: JobInfo, charge: ResourceVector) -> None:
        for account in job.member.payers:
            account.used += charge
            if account.standing or account.half_life:
                self.backlog.stale[job.member] = None
        for limit in job.limits:
            limit.used += charge

    def _shift(self, job: JobInfo, charge: ResourceVector) -> None:
        for account in job.member.payers:
            account.shift += charge
        self.backlog.stale[job.member] = None


def _without(
    tickets: tuple[PendingRequest, ...], gone: PendingRequest
) -> tuple[PendingRequest, ...]:
    return tuple(ticket for ticket in tickets if ticket is not gone)


def _charge_of(job: JobInfo) -> ResourceVector:
    return ONE_JOB + sum(task.need.charge for task in job.tasks.values()) if job.tasks else 0


def _standing(spec: ResolvedJob) -> tuple[object, ...]:
    return spec.priority, spec.preemptible, spec.best_effort, spec.checkpoints


class GarbageCollector:
    """It waits until there is twice as much as the last time, so its cost for each job is fixed."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._clutter = _MIN_CLUTTER
        self._turns = 0

    def run_if_due(self, now: float) -> None:
        self._turns += 1
        if self._turns % _TURNS or self._cached() <= self._clutter:
            return
        state = self._state
        state.backlog.refresh(now)
        state.shapes.prune()
        state.tree.prune()
        state.past.prune(now)
        gangs = {shape.form.gang for shape in state.shapes.known.values()}
        state.catalog.keep(gangs)
        parts = [part for gang in gangs for part in gang.parts]
        filters = {option.filter for part in parts for option in part.options}
        state.cluster.keep_pools(filters | {part.filter for part in parts})
        self._clutter = max(2 * self._cached(), _MIN_CLUTTER)

    def _cached(self) -> int:
        state = self._state
        return len(state.shapes.known) + len(state.catalog.gangs) + len(state.tree.members)
