"""Refuses jobs that could never run, and queue files that promise more than there is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from muster.model.errors import FieldPath, InvalidInput, Refused, quoted, suggestion
from muster.model.job.resolved import ResolvedJob
from muster.model.job.spec import DEFAULT_ROLE
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.queue.user_queues import own_queues
from muster.model.resources import GPU, GPU_MEMORY, Resources, describe
from muster.model.state.job import Submitter
from muster.model.units import counted
from muster.scheduler.explain import wording
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.free_capacity import FreeCapacity
from muster.scheduler.placement.gang_compiler import compile_gang, gang_key
from muster.scheduler.placement.placer import Placer
from muster.scheduler.placement.workload_mix import WorkloadMix
from muster.scheduler.requests.filters import ANY, Filter, has_label
from muster.scheduler.requests.gangs import Gang, RoleRequest
from muster.scheduler.requests.resource_vector import fields
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.queue_tree import Queue, QueueTree

_MAX_VERDICTS = 20_000
_MAX_POOLS = 2000


class Feasibility:
    """Judges a job by placing it on a copy of the cluster in which every node is up and empty."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._blank = Cluster(state.layout, WorkloadMix(), blank=True)
        self._pending: dict[str, Node | None] = {}  # changes that the copy has yet to take
        self._feasible: dict[Hashable, Gang] = {}

    def note_node(self, name: str, node: Node | None) -> None:
        # Others' work comes and goes, so it has no say in what can ever fit.
        self._pending[name] = replace(node, foreign=Resources()) if node and node.foreign else node

    def admit(self, spec: ResolvedJob, submitter: Submitter) -> str:
        tree = self._state.tree
        queue = route(tree, spec.queue, submitter)
        # A job that asks for nothing is not refused by a negative cap, but held to it.
        if (most := queue.max_priority) is not None and spec.priority > max(most, 0):
            raise Refused.at(
                ("priority",),
                f"queue {queue.name} allows a priority of at most {most}, not {spec.priority}; "
                "lower it, or choose another queue",
            )
        gang = self._feasible_gang(spec, queue)
        for limit in tree.limits_of(queue, submitter):
            if spec.preemptible and limit.kind == "non_preemptible":
                continue
            for at, over in fields(limit.shortfall(gang.charge, 0)):
                name, bound = self._state.layout.name(at), dict(limit.bounds)[at]
                raise Refused.at(
                    _path(spec, gang.parts[0], "resources"),
                    f"the job needs {wording.amount(name, bound + over)}, but "
                    f"{wording.holder(limit)} may hold at most {wording.amount(name, bound)}; "
                    f"ask for less, or raise {wording.setting(limit, name)}",
                )
        return queue.name

    def _feasible_gang(self, spec: ResolvedJob, queue: Queue) -> Gang:
        if self._pending:
            self._catch_up()
        key = gang_key(spec, queue)
        if (gang := self._feasible.get(key)) is None:
            if len(self._feasible) >= _MAX_VERDICTS or len(self._blank.pools) >= _MAX_POOLS:
                self._feasible.clear()
                self._blank.keep_pools(())
            if self._blank.hosts:
                self._check_resources(spec)
            gang = compile_gang(spec, queue, self._blank)
            if self._blank.hosts:
                self._check_fit(spec, gang)
            self._feasible[key] = gang
        return gang

    def _catch_up(self) -> None:
        for name, node in self._pending.items():
            known = self._blank.hosts.get(name)
            if node is None:
                self._blank.remove_node(name)
            elif known is None or not known.is_like(node):
                self._blank.set_node(node)
            else:
                continue
            self._feasible.clear()
        self._pending.clear()

    def _check_resources(self, spec: ResolvedJob) -> None:
        there = self._state.layout.unpack(self._blank.capacity)
        for role_name, role in spec.roles.items():
            for name, amount in role.request.items():
                if amount and role.replicas.min and name not in there and name != GPU_MEMORY:
                    hint = "" if name == GPU else suggestion(name, there)
                    hint = hint if hint.startswith("did") else "add one, or drop the request"
                    message = f"a task needs {describe(name, amount)}, but no node has any; {hint}"
                    raise Refused.at(("roles", role_name, "resources", name), message)

    def _check_fit(self, spec: ResolvedJob, gang: Gang) -> None:
        if gang.best_effort:
            self._blank.start_lending()
        if Placer(self._blank, None).would_fit(gang, None):
            return
        for part in gang.parts:
            self._check_part(spec, gang, part)
        raise Refused.at(*_why_not_together(gang))

    def _check_part(self, spec: ResolvedJob, gang: Gang, part: RoleRequest) -> None:
        hosts = self._blank.pool(part.filter).hosts()
        if not hosts:
            raise Refused.at(*self._why_no_node(spec, part))
        census, layout = FreeCapacity(hosts), self._state.layout
        nodes = f"node{wording.matching(part.filter)}"
        for at, wanted in fields(part.need.amounts):
            name = layout.name(at).removeprefix("spare ")
            if wanted > (most := census.most(at)):
                raise Refused.at(
                    _path(spec, part, "resources", name),
                    f"a task needs {describe(name, wanted)}, but the largest {nodes} has "
                    f"{describe(name, most)}; ask for less, or split it over more replicas",
                )
        if (slots := census.slots(part.need)) < part.count:
            each = wording.request(layout, part.need.charge)
            if not slots:
                message = f"a task needs {each}, and no one {nodes} has all that; ask for less"
                raise Refused.at(_path(spec, part, "resources"), message)
            raise Refused.at(
                _path(spec, part, "replicas"),
                f"{wording.tasks_of(gang, part)} need {each} each, but even when idle the "
                f"{counted(len(hosts), 'node')}{wording.matching(part.filter)} would hold only "
                f"{slots:,}; ask for fewer or smaller tasks",
            )

    def _why_no_node(self, spec: ResolvedJob, part: RoleRequest) -> tuple[FieldPath, str]:
        wanted, nodes = part.filter, [host.node for host in self._blank.hosts.values()]
        for key, values in wanted.select:
            if not any(has_label(node, key, values) for node in nodes):
                found = {value for node in nodes if (value := node.label(key)) is not None}
                hint = suggestion(values[0], found) if found else "none has that label at all"
                field = "within" if key == spec.within and ANY in values else "select"
                return (field,), f"no node has {wording.labels(((key, values),))}; {hint}"
        lenient = wanted._replace(tolerate=(ANY,))
        for node in filter(lenient.matches, nodes):
            taint = next(taint for taint in node.taints if wanted.is_repelled_by(taint))
            return ("tolerate",), (
                f"every node{wording.matching(wanted)} is tainted, such as {node.name} with "
                f"{taint}; add `tolerate: {taint.key}`"
            )
        if wanted.gpu_sizes == ():
            most = max(self._blank.traits.gpu_sizes, default=0)
            there = (
                f"the largest has {describe(GPU_MEMORY, most)}" if most else "none states its size"
            )
            return _path(spec, part, "resources", GPU_MEMORY), f"no GPU is large enough; {there}"
        return ("select",), f"there is no node{wording.matching(wanted)}; loosen the selectors"


def check_promises(config: QueueConfig, state: SchedulerState) -> list[str]:
    """Raises InvalidInput for guarantees beyond the cluster, and returns warnings."""
    if not state.cluster.hosts:
        return []
    there = state.layout.unpack(state.cluster.capacity)
    for path, amounts, claim in _promises(config):
        for name, amount in amounts.items():
            if amount > there.get(name, 0):
                raise InvalidInput.at(
                    (*path, name),
                    f"{claim} {describe(name, amount)}, but all the nodes together have only "
                    f"{describe(name, there.get(name, 0))}; promise less",
                )
    nodes = [host.node for host in state.cluster.hosts.values()]
    return [
        f"queue {name} selects {wording.labels(select)}, which no node has"
        for name, _, spec in config.walk()
        if (select := Filter.selecting(spec.select).select)
        and not any(Filter.selecting(spec.select).matches(node) for node in nodes)
    ]


def _promises(config: QueueConfig) -> Iterator[tuple[FieldPath, Counter[str], str]]:
    total: Counter[str] = Counter()
    for position, queue in enumerate(config.queues):
        total.update(queue.promised())
        field = "kept" if queue.kept and not queue.guaranteed else "guaranteed"
        yield ("queues", position, field), total, f"with {queue.name}, queues are guaranteed"
    for name, path, queue in config.walk():
        for position, booking in enumerate(queue.bookings):
            at = (*path, "bookings", position, "resources")
            yield at, Counter(booking.resources), f"{name} books"


def _why_not_together(gang: Gang) -> tuple[FieldPath, str]:
    tasks = f"the job's {counted(gang.size, 'task')}"
    if rules := [
        rule for part in gang.parts for rule in part.rules if rule.required and not rule.job
    ]:
        return ("roles",), (
            f"{tasks} do not fit even on idle nodes, since a task {wording.rule(rules[0])}; "
            "loosen that, or ask for fewer"
        )
    if gang.within:
        return ("within",), (
            f"no one {gang.within} holds {tasks}, even when idle; ask for fewer, or use "
            "`prefer_within`"
        )
    return ("roles",), f"no one cluster holds all {tasks}, even when idle; ask for less"


def _path(spec: ResolvedJob, part: RoleRequest, *field: str) -> FieldPath:
    return field if list(spec.roles) == [DEFAULT_ROLE] else ("roles", part.role, *field)


def route(tree: QueueTree, wanted: str | None, submitter: Submitter) -> Queue:
    """The queue may not exist yet. Raises Refused."""
    if wanted and wanted not in tree.queues:
        wanted = tree.config.spelt_out(wanted)
    path = wanted or next(own_queues(tree.config, submitter))
    known = tree.queues.get(path)
    if (
        wanted
        and (known is None or known.on_demand)
        and path not in own_queues(tree.config, submitter)
    ):
        choices = {*_leaves(tree.root), *own_queues(tree.config, submitter)}
        raise _refusal(f"there is no queue {quoted(path)}; {suggestion(path, choices)}")
    queue = known or tree.preview(path)
    if queue.children and (leaves := list(_leaves(queue))):
        raise _refusal(f"{path} has children, so jobs cannot run in it; {suggestion('', leaves)}")
    if queue.state != "open":
        raise _refusal(f"queue {path} is {queue.state} and takes no new jobs; choose another")
    return queue


def _refusal(message: str) -> Refused:
    return Refused.at(("queue",), message)


def _leaves(queue: Queue) -> Iterator[str]:
    """The queues below it that the file names, and that take jobs."""
    for below in queue.descendants():
        if not below.on_demand and all(child.on_demand for child in below.children.values()):
            yield below.name
