"""Expands a scenario into single nodes, jobs and actions, and resolves the names in it."""

from __future__ import annotations

import bisect
import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from muster.model.errors import FieldPath, InvalidInput, quoted, suggestion
from muster.model.job.resolve import resolve
from muster.model.job.resolved import ResolvedJob
from muster.model.node import Node
from muster.model.resources import CPU
from muster.model.simulation.scenario import Scenario, numbered
from muster.model.simulation.workload import Action, Arrival, TimedAction, Workload
from muster.model.state.job import Submitter
from muster.model.units import format_duration

_MAX_DEPENDENCIES = 10_000  # of one job


def parse_scenario(data: object) -> Scenario:
    return Scenario.parse(data, commands_optional=True, requests={})


def expand(scenario: Scenario) -> Workload:
    """Raises InvalidInput, with the field, for a name that is unknown, repeated or circular."""
    nodes, node_names = _nodes(scenario)
    jobs = _Jobs(scenario)
    no_cpu = [group.name for group in scenario.nodes if CPU not in group.resources]
    return Workload(
        nodes,
        scenario.queue_config(),
        jobs.in_submission_order(),
        list(_actions(scenario, node_names, jobs)),
        scenario.drop_waiting,
        scenario.until,
        unmeasured=(CPU,) if no_cpu else (),
        notes=[f"node {no_cpu[0]} states no `cpu`, so it has plenty"] if no_cpu else (),
    )


def _nodes(scenario: Scenario) -> tuple[list[Node], dict[str, list[str]]]:
    """The nodes, and the nodes that each name stands for."""
    nodes: dict[str, Node] = {}
    groups: dict[str, list[str]] = {}
    for position, group in enumerate(scenario.nodes):
        for node in group.nodes():
            if node.name in nodes:
                message = f"there is already a node {node.name}; give this entry another name"
                raise InvalidInput.at(("nodes", position, "name"), message)
            nodes[node.name] = node
            groups.setdefault(group.name, []).append(node.name)
    return list(nodes.values()), groups | {name: [name] for name in nodes}


class _Jobs:
    """The jobs of each entry. As in production, a name means the newest job that has it."""

    def __init__(self, scenario: Scenario) -> None:
        self._entries = scenario.jobs
        self._copies: list[list[Arrival]] = []
        # For each name: when it was first submitted, by which entry, and the jobs it stands for.
        self._named: dict[str, list[tuple[float, int, list[Arrival]]]] = {}
        uses: Counter[str] = Counter()
        specs: dict[int, ResolvedJob] = {}  # entries that share their roles differ only in name
        for entry in scenario.jobs:
            spec = specs.get(id(entry.roles)) or specs.setdefault(id(entry.roles), resolve(entry))
            if spec.name != entry.name:
                spec = spec.replace(name=entry.name)
            submitter = Submitter(entry.user, entry.groups, entry.namespace)
            delay = scenario.exit_delay if entry.exit_delay is None else entry.exit_delay
            copies = []
            for number, name in enumerate(numbered(entry.name, entry.count)):
                uses[name] += 1
                unique = name if uses[name] == 1 else f"{name}#{uses[name]}"
                at = entry.at + number * entry.every
                copies.append(Arrival(unique, spec, submitter, at, entry.runs, (), delay))
            self._copies.append(copies)
        if scenario.events or any(entry.after for entry in scenario.jobs):
            self._index_names()

    def _index_names(self) -> None:
        for position, (entry, copies) in enumerate(zip(self._entries, self._copies, strict=True)):
            self._named.setdefault(entry.name, []).append((entry.at, position, copies))
            for copy in copies:
                for name in {copy.name, copy.name.partition("#")[0]} - {entry.name}:
                    self._named.setdefault(name, []).append((copy.at, position, [copy]))
        for matches in self._named.values():
            matches.sort(key=lambda match: match[:2])

    def find(
        self, name: str, at: float, path: FieldPath, referrer: int
    ) -> tuple[int, list[Arrival]]:
        """The entry and jobs that a name means at a time, for the entry at position `referrer`."""
        if (matches := self._named.get(name)) is None:
            raise _unknown("job", name, (entry.name for entry in self._entries), path)
        earlier = bisect.bisect_left(matches, (at, referrer), key=lambda match: match[:2])
        _, position, jobs = matches[max(earlier - 1, 0)]
        if jobs and jobs[-1].at > at:
            when = format_duration(jobs[-1].at)
            message = f"{jobs[-1].name} is not submitted until {when}; make `at` {when} or later"
            raise InvalidInput.at(path, message)
        return position, jobs

    def in_submission_order(self) -> list[Arrival]:
        """The file's order, except that a job comes after those that it runs after."""
        needs: dict[int, set[int]] = {}
        for position, entry in enumerate(self._entries):
            names: dict[str, None] = {}
            for place, name in enumerate(entry.after):
                path = ("jobs", position, "after", place)
                other, jobs = self.find(name, entry.at, path, position)
                needs.setdefault(position, set()).add(other)
                names |= dict.fromkeys(job.name for job in jobs)
                if len(names) > _MAX_DEPENDENCIES:
                    message = f"stands for more than the limit of {_MAX_DEPENDENCIES:,} jobs"
                    raise InvalidInput.at(path, message)
            if after := tuple(names):
                self._copies[position] = [replace(a, after=after) for a in self._copies[position]]
        return [job for position in self._ordered(needs) for job in self._copies[position]]

    def _ordered(self, needs: Mapping[int, set[int]]) -> list[int]:
        rank = {position: (position, 0) for position in range(len(self._entries))}
        try:
            for position in graphlib.TopologicalSorter(needs).static_order():
                behind = ((rank[n][0], rank[n][1] + 1) for n in needs.get(position, ()))
                rank[position] = max([rank[position], *behind])
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            names = " after ".join(self._entries[position].name for position in cycle[:10])
            message = f"these jobs would wait for ever: {names}"
            raise InvalidInput.at(("jobs", cycle[0], "after"), message) from None
        return sorted(rank, key=rank.__getitem__)


def _actions(
    scenario: Scenario, nodes: Mapping[str, list[str]], jobs: _Jobs
) -> Iterator[TimedAction]:
    for position, event in enumerate(scenario.events):
        for action in Action:
            path = ("events", position, action.value)
            for name in event.targets(action):
                if action is Action.CANCEL:
                    _, found = jobs.find(name, event.at, path, len(scenario.jobs))
                    targets = [job.name for job in found]
                elif name in nodes:
                    targets = nodes[name]
                else:
                    raise _unknown("node", name, nodes, path)
                yield from (TimedAction(event.at, action, target) for target in targets)


def _unknown(noun: str, name: str, known: Iterable[str], path: FieldPath) -> InvalidInput:
    hint = suggestion(name, set(islice(known, 10_000)))
    return InvalidInput.at(path, f"there is no {noun} {quoted(name)}; {hint}")
