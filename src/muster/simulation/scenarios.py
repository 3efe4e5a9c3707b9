"""Reads a scenario, and checks the parts of it that only the scheduler can judge."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from muster.formats.parsing.document import Document, parse_document
from muster.formats.traces.scenario import expand, parse_scenario
from muster.model.errors import InvalidInput, Refused
from muster.model.job.resolve import resolve
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.scenario import Scenario
from muster.model.simulation.workload import Workload
from muster.model.state.job import Submitter
from muster.simulation.result import Result
from muster.simulation.runner import simulate, start_engine


def run_scenario(scenario: str | Mapping[str, object]) -> Result:
    """Simulate a scenario that is given as YAML, as JSON or as plain data."""
    if isinstance(scenario, str):
        return simulate(load_scenario(scenario, "scenario"))
    return simulate(read_scenario(Document("scenario", scenario, {})))


def load_scenario(text: str, source: str) -> Workload:
    """Read a scenario's text. JSON, which can be very long, gets line numbers only on an error."""
    with suppress(ValueError, RecursionError, InvalidInput):
        data = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_distinct_fields)
        return read_scenario(Document(source, data, {}))
    return read_scenario(parse_document(text, source))


def _distinct_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    if len(mapping := dict(fields)) < len(fields):
        raise ValueError("a field is given twice")
    return mapping


def read_scenario(document: Document) -> Workload:
    """Raises InvalidInput with the file, line and field."""
    with document.locating():
        scenario = parse_scenario(document.data)
        workload = expand(scenario)
        _check_queues(scenario, workload)
    return workload


def with_queues(workload: Workload, queue_file: Document) -> Workload:
    """The same workload under a proposed queue file. Raises InvalidInput if that cannot apply."""
    with queue_file.locating():
        proposed = replace(workload, queues=QueueConfig.parse(queue_file.data))
        start_engine(proposed)
    return proposed


def _check_queues(scenario: Scenario, workload: Workload) -> None:
    """A bad tree or an unknown queue is an error in the file. Other refusals are results."""
    if not scenario.queues and all(entry.queue is None for entry in scenario.jobs):
        return
    scheduler = start_engine(workload)[0].scheduler
    known = {path for path, _, queue in scenario.walk() if not queue.queues}
    checked = set()
    for position, entry in enumerate(scenario.jobs):
        submitter = Submitter(entry.user, entry.groups, entry.namespace)
        if entry.queue is None or entry.queue in known or (entry.queue, submitter) in checked:
            continue
        checked.add((entry.queue, submitter))
        try:
            scheduler.admit(resolve(entry), submitter, 0.0)
        except Refused as refusal:
            for problem in refusal.problems:
                if problem.path == ("queue",):
                    path = ("jobs", position, "queue")
                    raise InvalidInput(replace(problem, path=path)) from None
