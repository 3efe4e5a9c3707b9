"""A server whose nodes are those of a scenario file.

Its home keeps that file. So no later server there can take the simulated jobs for real ones.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from muster.backends.protocol import Backend, BackendServices
from muster.backends.registry import simulated_backend
from muster.home import Home, write_private
from muster.model.errors import Conflict
from muster.store import Commit, JobFilter, Store

_SCENARIO_FILE = "scenario.yaml"


def prepare(home: Home, scenario: Path, database: str | None) -> None:
    """Make this a simulated home, with the scenario's queues, unless it has had real jobs."""
    from muster.formats.parsing.document import read_document
    from muster.simulation.scenarios import read_scenario

    workload = read_scenario(read_document(scenario))
    home.create()
    if home.running_server():
        raise Conflict(f"a server runs in {home.path}; stop it, or set another MUSTER_HOME")
    with closing(Store(database or home.database)) as store:
        if not is_simulated(home):
            if store.page(JobFilter(submitted_only=True), None, 1)[0]:
                name = store.transactions.database.name
                raise Conflict(f"{name} has real jobs; simulate in a new MUSTER_HOME and database")
            store.commit(Commit(queues=workload.queues))
    write_private(home.path / _SCENARIO_FILE, scenario.read_bytes())


def is_simulated(home: Home) -> bool:
    return (home.path / _SCENARIO_FILE).exists()


def backend(home: Home) -> Callable[[BackendServices], Backend] | None:
    """None in a home of real jobs."""
    if not is_simulated(home):
        return None
    from muster.formats.parsing.document import read_document
    from muster.formats.traces.scenario import expand, parse_scenario

    document = read_document(home.path / _SCENARIO_FILE)
    with document.locating():  # `prepare` has checked its queues, which takes a scheduler
        nodes = expand(parse_scenario(document.data)).nodes
    return lambda _: simulated_backend(home, nodes)
