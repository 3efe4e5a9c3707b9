"""Finds nodes for a whole gang, or for none of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from muster.scheduler.placement.affinity import AffinityCheck
from muster.scheduler.placement.cluster import Cluster
from muster.scheduler.placement.indexes import Allowed
from muster.scheduler.requests.filters import HOME, Terms
from muster.scheduler.requests.gangs import Gang, PlacementOption, RoleRequest, TaskRequest
from muster.scheduler.requests.resource_vector import ResourceVector, covers, guard_of
from muster.scheduler.state.jobs import JobInfo
from muster.scheduler.state.nodes import Allocation, NodeState
from muster.scheduler.state.running import AffinityIndex

Choice = tuple[NodeState, TaskRequest, tuple[int, ...]]
MakeRoom = Callable[[RoleRequest, Terms, Allowed], Choice | None]
"""Asked for a spot when no node in the place has room."""

_MAX_ANCHORS = 32  # places tried for the task that others must be beside
_SPREADING = ("spread", "load", "spare")


def give_back(tasks: list[Allocation]) -> None:
    for task in tasks:
        task.host.give_back(task)


class Placer:
    """The tasks that it returns have taken their room. On failure nothing has changed."""

    def __init__(self, cluster: Cluster, directory: AffinityIndex | None) -> None:
        self._cluster = cluster
        self._directory = directory

    def place(self, gang: Gang, job: JobInfo | None) -> list[Allocation] | None:
        if gang.size == 1 and not gang.elastic:
            if gang.sociable or gang.together:
                return self.fill(gang, job, ())
            return self._place_one(gang.parts[0], job)
        required = self.required_labels(gang)
        if not (required or gang.prefer_within):
            return self.fill(gang, job, ())
        for labels in (*((*required, label) for label in gang.prefer_within), required):
            for place in self._places_with_room(gang, labels) if labels else [()]:
                if tasks := self.fill(gang, job, place):
                    return tasks
        return None

    def would_fit(self, gang: Gang, job: JobInfo | None) -> bool:
        tasks = self.place(gang, job)
        give_back(tasks or [])
        return tasks is not None

    def required_labels(self, gang: Gang) -> tuple[str, ...]:
        """Those of which all the gang's nodes must have one value."""
        labels = (HOME,) if self._cluster.traits.many_clusters else ()
        return (*labels, gang.within) if gang.within else labels

    def places(self, gang: Gang, labels: tuple[str, ...]) -> list[Terms]:
        return self._cluster.pool(gang.parts[0].filter).places(labels)

    def fill(
        self, gang: Gang, job: JobInfo | None, place: Terms, make_room: MakeRoom | None = None
    ) -> list[Allocation] | None:
        """Place the gang in one place. This is greedy, so a failure is tried again another way."""
        if gang.sociable or gang.together:
            return self._fill_with_rules(gang, job, place, make_room)
        tasks = self._fill_plainly(gang, job, place, make_room, None)
        if tasks is None and len(gang.parts) > 1 and make_room is None:
            for strategy in ("best_fit", "spread"):
                tasks = tasks or self._fill_plainly(gang, job, place, None, strategy)
        return tasks

    def _place_one(self, part: RoleRequest, job: JobInfo | None) -> list[Allocation] | None:
        for wanted, need, strategy in part.options:
            check = partial(_has_ports, need, None) if need.ports else None
            if spot := self._cluster.pool(wanted).choose(strategy, need, check):
                host, devices = spot
                host.take(
                    task := Allocation(job.id if job else "", part.role, 0, host, need, devices)
                )
                return [task]
        return None

    def _places_with_room(self, gang: Gang, labels: tuple[str, ...]) -> list[Terms]:
        """Those with a preferred node first; then the fullest, which keeps large places whole."""
        part, ranked = gang.parts[0], []
        best = part.options[0]
        guard = guard_of(gang.amounts)
        probe = guard - gang.amounts
        for place in self.places(gang, labels):
            if (idle := self._cluster.region(place).idle()) + probe & guard == guard:
                liked = len(part.options) == 1 or self._choose((best,), place, None) is not None
                room = self._cluster.share(idle)
                ranked.append((not liked, -room if best.strategy in _SPREADING else room, place))
        return [place for *_, place in sorted(ranked)]

    def _fill_plainly(
        self,
        gang: Gang,
        job: JobInfo | None,
        place: Terms,
        make_room: MakeRoom | None,
        strategy: str | None,
    ) -> list[Allocation] | None:
        tasks: list[Allocation] = []
        name = job.id if job else ""
        for part in gang.parts:
            options = part.narrowed(place).options if place else part.options
            wanted, liked, own_strategy = options[0]
            pool, way = self._cluster.pool(wanted), strategy or own_strategy
            check = partial(_has_ports, liked, None) if liked.ports else None
            packs = way not in _SPREADING
            role, count, index = part.role, part.count, 0
            while index < count:
                if spot := pool.choose(way, liked, check):
                    need, (host, devices) = liked, spot
                elif choice := self._choose(options[1:], (), None, strategy) or (
                    make_room and make_room(part, place, None)
                ):
                    host, need, devices = choice
                else:
                    give_back(tasks)
                    return None
                while True:
                    tasks.append(task := Allocation(name, role, index, host, need, devices))
                    host.take(task)
                    index += 1
                    if index == count or not (packs and host.fits(need)):
                        break
                    devices = host.pick_devices(need)
        return tasks

    def _choose(
        self,
        options: tuple[PlacementOption, ...],
        place: Terms,
        allowed: Allowed,
        strategy: str | None = None,
    ) -> Choice | None:
        for wanted, need, own_strategy in options:
            pool = self._cluster.pool(wanted.narrowed(place) if place else wanted)
            check = partial(_has_ports, need, allowed) if need.ports else allowed
            if spot := pool.choose(strategy or own_strategy, need, check):
                return spot[0], need, spot[1]
        return None

    def _fill_with_rules(
        self, gang: Gang, job: JobInfo | None, place: Terms, make_room: MakeRoom | None
    ) -> list[Allocation] | None:
        """If tasks must follow the first one, its node may be what was wrong: try others."""
        rules = [rule for part in gang.parts for rule in part.rules]
        anchored = gang.size > 1 and any(r.required and r.at_most is None for r in rules)
        tries = _MAX_ANCHORS if anchored else 2 if gang.size > 1 else 1
        avoided_nodes: set[NodeState] = set()
        for attempt in range(1 if make_room else tries):
            tasks: list[Allocation] = []
            roomy = attempt > 0 or (anchored and make_room is not None)
            neighbours = AffinityCheck(job, self._directory)
            left = gang.amounts
            for part, index in _sequence(gang, mixed=not attempt):
                search = _Search(
                    part, place, neighbours, tasks, avoided_nodes if not tasks else set()
                )
                choice = self._choose_beside(search, gang, left, roomy and not tasks)
                choice = choice or (make_room(part, place, search.allows) if make_room else None)
                if choice is None:
                    break
                tasks.append(task := Allocation(job.id if job else "", part.role, index, *choice))
                task.host.take(task)
                neighbours.add(task)
                left -= part.need.amounts
            else:
                return tasks
            give_back(tasks)
            if not tasks:
                break
            if attempt:
                avoided_nodes.add(tasks[0].host)
        return None

    def _choose_beside(
        self, search: _Search, gang: Gang, left: ResourceVector, roomy: bool
    ) -> Choice | None:
        options, place = search.part.options, search.place
        checks = [search.allows]
        if any(not rule.required for rule in search.part.rules):
            checks.insert(0, search.pleases)
        for allowed in checks:
            if search.part.role not in gang.together:
                choice = self._choose(options, place, allowed, "spread" if roomy else None)
            else:
                choice = (
                    _join(search, gang.together, allowed)
                    or self._choose(options, place, partial(_holds_all, left, allowed))
                    or self._choose(options, place, allowed, "spread")
                )
            if choice:
                return choice
        return None


class _Search:
    """For one task of a gang that has rules."""

    def __init__(
        self,
        part: RoleRequest,
        place: Terms,
        neighbours: AffinityCheck,
        tasks: list[Allocation],
        avoided_nodes: set[NodeState],
    ) -> None:
        self.part, self.place, self.tasks = part, place, tasks
        self._neighbours, self._shunned = neighbours, avoided_nodes

    def allows(self, host: NodeState) -> bool:
        return host not in self._shunned and self._neighbours.allows(self.part, host)

    def pleases(self, host: NodeState) -> bool:
        return host not in self._shunned and self._neighbours.allows(self.part, host, wishes=True)


def _sequence(gang: Gang, *, mixed: bool) -> Iterator[tuple[RoleRequest, int]]:
    """Roles that are kept together take turns, in proportion to their sizes."""
    turns = [
        ((index / part.count if mixed and part.role in gang.together else 0), order, index, part)
        for order, part in enumerate(gang.parts)
        for index in range(part.count)
    ]
    return ((part, index) for _, _, index, part in sorted(turns, key=lambda turn: turn[:3]))


def _join(
    search: _Search, roles: tuple[str, ...], allowed: Callable[[NodeState], bool]
) -> Choice | None:
    """A node that one of the roles is on already."""
    for host in dict.fromkeys(task.host for task in reversed(search.tasks) if task.role in roles):
        for wanted, need, _ in search.part.options:
            if host.fits(need) and wanted.matches(host.node) and allowed(host):
                return host, need, host.pick_devices(need)
    return None


def _holds_all(
    amounts: ResourceVector, allowed: Callable[[NodeState], bool], host: NodeState
) -> bool:
    return covers(host.free, amounts) and allowed(host)


def _has_ports(need: TaskRequest, allowed: Allowed, host: NodeState) -> bool:
    return host.fits(need) and (allowed is None or allowed(host))
