"""The scheduler's imports, including those under TYPE_CHECKING, point only downwards."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from muster import scheduler

ROOT = Path(scheduler.__file__).parent
LAYERS = [  # the lowest first
    "resources", "requests", "queue_order", "state", "placement", "queueing", "scheduler_state",
    "decisions", "aging", "quota", "preemption", "backfill", "explain", "feasibility", "cycle",
    "scheduler",
]  # fmt: skip
OBJECT_GRAPH = {"state.claims", "state.jobs", "state.nodes", "state.queue_tree"}


def imports():
    files = (path for path in ROOT.rglob("*.py") if path.stem != "__init__")
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in files}
    found = {}
    for module, path in modules.items():
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        found[module] = {other for other in modules if f"muster.scheduler.{other}" in names}
    return found


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_no_module_imports_a_higher_layer():
    edges = [(module, other) for module, others in imports().items() for other in others]
    assert ("state.nodes", "state.claims") in edges  # a TYPE_CHECKING import
    assert [(module, other) for module, other in edges if layer(other) > layer(module)] == []


def test_the_only_import_cycle_is_the_object_graph():
    graph = TopologicalSorter()
    for module, others in imports().items():
        if module in OBJECT_GRAPH:
            graph.add("objects", *others - OBJECT_GRAPH)
        else:
            graph.add(module, *("objects" if other in OBJECT_GRAPH else other for other in others))
    graph.prepare()  # raises CycleError
