"""A server whose nodes are those of a scenario file.

Its home keeps that file. So no later server there can take the simulated jobs for real ones.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from muster.backends.protocol import Backend
from muster.backends.registry import simulated_backend
from muster.home import Home, write_private
from muster.model.errors import Conflict
from muster.model.simulation.workload import Workload
from muster.store import Commit, JobFilter, Store

_KEPT_AS = "scenario.yaml"


def prepare(home: Home, scenario: Path, database: str | None) -> None:
    """Make this a simulated home, with the scenario's queues, unless it has had real jobs."""
    workload = _read(scenario)
    home.create()
    if home.running_server():
        raise Conflict(f"a server runs in {home.path}; stop it, or set another MUSTER_HOME")
    with closing(Store(database or home.database)) as store:
        if not (home.path / _KEPT_AS).exists():
            if store.page(JobFilter(submitted_only=True), None, 1)[0]:
                name = store.transactions.database.name
                raise Conflict(f"{name} has real jobs; simulate in a new MUSTER_HOME and database")
            store.commit(Commit(queues=workload.queues))
    write_private(home.path / _KEPT_AS, scenario.read_bytes())


def is_simulated(home: Home) -> bool:
    return (home.path / _KEPT_AS).exists()


def backend(home: Home) -> Callable[[], Backend] | None:
    """None in a home of real jobs."""
    if not is_simulated(home):
        return None
    from muster.formats.parsing.document import read_document
    from muster.formats.traces.scenario import expand, parse_scenario

    document = read_document(home.path / _KEPT_AS)
    with document.locating():  # `prepare` has checked its queues, which takes a scheduler
        return partial(simulated_backend, home, expand(parse_scenario(document.data)).nodes)


def _read(scenario: Path) -> Workload:
    from muster.formats.parsing.document import read_document
    from muster.simulation.scenarios import read_scenario

    return read_scenario(read_document(scenario))
