"""An engine that a test drives step by step, for what a scenario cannot say."""

from __future__ import annotations

import pickle
from typing import Any

from muster.engine import Engine
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.simulation.scenario import NodeGroup
from muster.model.state.job import AttemptEnded, AttemptStarted, Job, Outcome, Submitter
from muster.model.views.scheduler import Explanation, QueueStatus
from tests.scheduler.stories import Fields, job
from tests.support.jobs import resolved


class Bench:
    def __init__(self, *nodes: Fields, now: float = 0.0, **queue_file: Any) -> None:
        self.now = now
        self.engine = Engine(now)
        for group in nodes:
            for node in NodeGroup.parse(group).nodes():
                self.engine.set_node(node, now)
        self.apply(**queue_file)

    def apply(self, **queue_file: Any) -> list[str]:
        return self.engine.set_queues(QueueConfig.parse(queue_file), self.now)

    def set_node(self, node: Node) -> None:
        self.engine.set_node(node, self.now)
        self.settle()

    def submit(self, name: str, user: str = "ann", **fields: Any) -> Job:
        spec = resolved(job(name, **fields), commands_optional=True)
        record = self.engine.submit(name, spec, Submitter(user), self.now)
        self.settle()
        return record

    def settle(self, at: float | None = None) -> None:
        """Decide. Tasks start at once, but those told to stop stay until `end` is called."""
        self.now = self.now if at is None else at
        for _, attempts in self.engine.decide(self.now).starts:
            for a in attempts:
                started = AttemptStarted(a.job, a.role, a.index, a.number, self.now)
                self.engine.report(started, self.now)

    def end(self, name: str, outcome: Outcome = Outcome.SUCCEEDED, *indexes: int) -> None:
        for a in list(self.engine.jobs[name].attempts.values()):
            if a.outcome is None and (not indexes or a.index in indexes):
                code = int(outcome is not Outcome.SUCCEEDED)
                ended = AttemptEnded(a.job, a.role, a.index, a.number, self.now, outcome, code)
                self.engine.report(ended, self.now)
        self.settle()

    def restart(self) -> None:
        self.engine = Engine.restore(pickle.loads(pickle.dumps(self.engine.snapshot())), self.now)

    def state(self, name: str) -> str:
        record = self.engine.jobs[name]
        return "stopping" if record.ending else record.state.value

    def why(self, name: str) -> Explanation:
        explanation = self.engine.explain(name, self.now)
        assert explanation is not None
        return explanation

    def queue(self, name: str) -> QueueStatus:
        return next(q for q in self.engine.scheduler.queues(self.now) if q.name == name)
