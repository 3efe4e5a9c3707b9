"""Admission: routes a job to its queue, and refuses jobs and guarantees that can never fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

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
from muster.scheduler.placement.bin_packing import WorkloadMix
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.free_capacity import FreeCapacity
from muster.scheduler.placement.gang_compiler import compile_gang
from muster.scheduler.placement.placer import Placer
from muster.scheduler.requests.filters import ANY, Filter, has_label, terms
from muster.scheduler.requests.gangs import Gang, RoleRequest
from muster.scheduler.resources import ZERO, fields
from muster.scheduler.scheduler_state import SchedulerState
from muster.scheduler.state.queue_tree import Queue, QueueTree

_MAX_VERDICTS = 20_000
_MAX_NODE_SETS = 2000
_MAX_SETS_PER_NODE = 16  # each retry that avoids a node makes a set of all the others
_refusal = partial(Refused.at, ("queue",))


class Feasibility:
    """Tests a job by placing it on a copy of the cluster in which every node is up and empty."""

    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._empty = Cluster(state.layout, WorkloadMix(), as_if_empty=True)
        self._pending: dict[str, Node | None] = {}  # node changes not yet applied to the copy
        self._feasible: dict[Hashable, Gang] = {}
        self._sets_counted = 0

    def note_node(self, name: str, node: Node | None) -> None:
        # Other schedulers' pods come and go, so they do not limit what can ever fit.
        self._pending[name] = (
            replace(node, foreign=Resources(), broken_gpus=()) if node and node.foreign else node
        )

    def admit(self, spec: ResolvedJob, submitter: Submitter) -> str:
        tree = self._state.tree
        queue = route(tree, spec.queue, submitter)
        # A negative cap does not refuse the default priority; it lowers it.
        if (cap := queue.max_priority) is not None and spec.priority > max(cap, 0):
            raise Refused.at(
                ("priority",),
                f"queue {queue.name} allows a priority of at most {cap}, not {spec.priority}; "
                "lower it, or choose another queue",
            )
        gang = self._feasible_gang(spec, queue)
        for limit in tree.limits_of(queue, submitter):
            if spec.preemptible and limit.kind == "non_preemptible":
                continue
            for at, over in fields(limit.shortfall(gang.charge, ZERO)):
                name, bound = self._state.layout.name(at), dict(limit.bounds)[at]
                raise Refused.at(
                    _path(spec, gang.role_reqs[0], "resources"),
                    f"the job needs {wording.amount(name, bound + over)}, but "
                    f"{wording.holder(limit)} may hold at most {wording.amount(name, bound)}; "
                    f"ask for less, or raise {wording.setting(limit, name)}",
                )
        return queue.name

    def _feasible_gang(self, spec: ResolvedJob, queue: Queue) -> Gang:
        if self._pending:
            self._catch_up()
        key = self._state.gang_cache.key(spec, queue)
        if (gang := self._feasible.get(key)) is None:
            self._prune()
            if self._empty.nodes:
                self._check_resources(spec)
            gang = compile_gang(spec, queue, self._empty)
            if self._empty.nodes:
                self._check_fit(spec, gang)
            self._feasible[key] = gang
        return gang

    def _prune(self) -> None:
        if len(self._feasible) >= _MAX_VERDICTS:
            self._feasible.clear()
        sets = self._empty.node_sets
        if len(sets) != self._sets_counted:
            members = sum(len(each.numbers) for each in sets.values())
            if len(sets) >= _MAX_NODE_SETS or members > _MAX_SETS_PER_NODE * len(self._empty.nodes):
                self._empty.keep_node_sets(())
            self._sets_counted = len(sets)

    def _catch_up(self) -> None:
        for name, node in self._pending.items():
            known = self._empty.nodes.get(name)
            if node is None:
                self._empty.remove_node(name)
            elif known is None or not known.is_same_node(node):
                self._empty.set_node(node)
            else:
                continue
            self._feasible.clear()
        self._pending.clear()

    def _check_resources(self, spec: ResolvedJob) -> None:
        available = self._state.layout.unpack(self._empty.capacity)
        for role_name, role in spec.roles.items():
            for name, amount in role.request.items():
                if (
                    amount
                    and role.replicas.required
                    and name not in available
                    and name != GPU_MEMORY
                ):
                    hint = "" if name == GPU else suggestion(name, available)
                    hint = hint if hint.startswith("did") else "add one, or drop the request"
                    message = f"a task needs {describe(name, amount)}, but no node has any; {hint}"
                    raise Refused.at(("roles", role_name, "resources", name), message)

    def _check_fit(self, spec: ResolvedJob, gang: Gang) -> None:
        if gang.best_effort:
            self._empty.enable_oversubscription()
        for name, role_req in gang.roles.items():
            if spec.roles[name].replicas.run_all and not role_req.count:
                self._check_role(spec, gang, replace(role_req, count=1))
        if Placer(self._empty, None).would_fit(gang, None):
            return
        for role_req in gang.role_reqs:
            self._check_role(spec, gang, role_req)
        raise Refused.at(*_why_not_together(gang))

    def _check_role(self, spec: ResolvedJob, gang: Gang, role_req: RoleRequest) -> None:
        nodes = self._empty.node_set(role_req.filter).nodes()
        if not nodes:
            raise Refused.at(*self._why_no_node(spec, role_req))
        capacity, layout = FreeCapacity(nodes), self._state.layout
        which = f"node{wording.matching(role_req.filter)}"
        for at, wanted in fields(role_req.resreq.amounts):
            name = layout.name(at).removeprefix("spare ")
            if wanted > (has := capacity.largest(at)):
                raise Refused.at(
                    _path(spec, role_req, "resources", name),
                    f"a task needs {describe(name, wanted)}, but the largest {which} has "
                    f"{describe(name, has)}; ask for less, or split it over more replicas",
                )
        if (slots := capacity.slots(role_req.resreq)) < role_req.count:
            each = wording.request(layout, role_req.resreq.charge)
            if not slots:
                message = f"a task needs {each}, and no one {which} has all that; ask for less"
                raise Refused.at(_path(spec, role_req, "resources"), message)
            raise Refused.at(
                _path(spec, role_req, "replicas"),
                f"{wording.tasks_of(gang, role_req)} need {each} each, but even when idle the "
                f"{counted(len(nodes), 'node')}{wording.matching(role_req.filter)} would hold only "
                f"{slots:,}; ask for fewer or smaller tasks",
            )

    def _why_no_node(self, spec: ResolvedJob, role_req: RoleRequest) -> tuple[FieldPath, str]:
        wanted, nodes = role_req.filter, [node.spec for node in self._empty.nodes.values()]
        for key, values in wanted.select:
            if not any(has_label(node, key, values) for node in nodes):
                found = {value for node in nodes if (value := node.label(key)) is not None}
                hint = suggestion(values[0], found) if found else "none has that label at all"
                field = "within" if key == spec.within and ANY in values else "select"
                return (field,), f"no node has {wording.labels(((key, values),))}; {hint}"
        lenient = wanted._replace(tolerate=(ANY,))
        for node in filter(lenient.matches, nodes):
            taint = next(taint for taint in node.taints if wanted.is_excluded_by(taint))
            return ("tolerate",), (
                f"every node{wording.matching(wanted)} is tainted, such as {node.name} with "
                f"{taint}; add `tolerate: {taint.key}`"
            )
        if wanted.gpu_sizes == ():
            size = max(self._empty.features.gpu_sizes, default=0)
            hint = (
                f"the largest has {describe(GPU_MEMORY, size)}" if size else "none states its size"
            )
            path = _path(spec, role_req, "resources", GPU_MEMORY)
            return path, f"no GPU is large enough; {hint}"
        return ("select",), f"there is no node{wording.matching(wanted)}; loosen the selectors"


def check_guarantees(config: QueueConfig, state: SchedulerState) -> list[str]:
    """Raises InvalidInput for guarantees beyond the cluster, and returns warnings."""
    if not state.cluster.nodes:
        return []
    available = state.layout.unpack(state.cluster.capacity)
    for path, amounts, subject in _guarantees(config):
        for name, amount in amounts.items():
            if amount > available.get(name, 0):
                raise InvalidInput.at(
                    (*path, name),
                    f"{subject} {describe(name, amount)}, but all the nodes together have only "
                    f"{describe(name, available.get(name, 0))}; guarantee less",
                )
    nodes = [node.spec for node in state.cluster.nodes.values()]
    return [
        f"queue {name} selects {wording.labels(select)}, which no node has"
        for name, _, spec in config.walk()
        if (select := terms(spec.select))
        and not any(map(Filter(select, tolerate=(ANY,)).matches, nodes))
    ]


def _guarantees(config: QueueConfig) -> Iterator[tuple[FieldPath, Counter[str], str]]:
    total: Counter[str] = Counter()
    for position, queue in enumerate(config.queues):
        total.update(queue.guarantee())
        field = "kept" if queue.kept and not queue.guaranteed else "guaranteed"
        yield ("queues", position, field), total, f"with {queue.name}, queues are guaranteed"
    for name, path, queue in config.walk():
        for position, booking in enumerate(queue.bookings):
            at = (*path, "bookings", position, "resources")
            yield at, Counter(booking.resources), f"{name} reserves"


def _why_not_together(gang: Gang) -> tuple[FieldPath, str]:
    tasks = f"the job's {counted(gang.size, 'task')}"
    rules = [rule for role_req in gang.role_reqs for rule in role_req.rules]
    if own := [rule for rule in rules if rule.required and not rule.job]:
        return ("roles",), (
            f"{tasks} do not fit even on idle nodes, since a task {wording.rule(own[0])}; "
            "loosen that, or ask for fewer"
        )
    if gang.within:
        return ("within",), (
            f"no one {gang.within} holds {tasks}, even when idle; ask for fewer, or use "
            "`prefer_within`"
        )
    return ("roles",), f"no one cluster holds all {tasks}, even when idle; ask for less"


def _path(spec: ResolvedJob, role_req: RoleRequest, *field: str) -> FieldPath:
    return field if list(spec.roles) == [DEFAULT_ROLE] else ("roles", role_req.role, *field)


def route(tree: QueueTree, wanted: str | None, submitter: Submitter) -> Queue:
    """The job's queue, which may not exist yet. Raises Refused."""
    if wanted and wanted not in tree.queues:
        wanted = tree.config.spelt_out(wanted)
    path = wanted or next(own_queues(tree.config, submitter))
    known = tree.queues.get(path)
    in_file = known is not None and not known.on_demand
    if wanted and not in_file and path not in own_queues(tree.config, submitter):
        choices = {*_leaves(tree.root), *own_queues(tree.config, submitter)}
        raise _refusal(f"there is no queue {quoted(path)}; {suggestion(path, choices)}")
    queue = known or tree.preview(path)
    if queue.children and (leaves := list(_leaves(queue))):
        raise _refusal(f"{path} has children, so jobs cannot run in it; {suggestion('', leaves)}")
    if queue.state != "open":
        raise _refusal(f"queue {path} is {queue.state} and takes no new jobs; choose another")
    return queue


def _leaves(queue: Queue) -> Iterator[str]:
    """The descendants that the queue file names and that take jobs."""
    for below in queue.descendants():
        if not below.on_demand and all(child.on_demand for child in below.children.values()):
            yield below.name
