"""Adds the journal's charges to the ledger, and knows what has yet to be charged."""

from __future__ import annotations

import time
from collections.abc import Callable

from muster.accounting.allocations import AllocationTotals
from muster.control.workers.worker import Ask, PacedWorker
from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.node import GPU_MODEL_LABEL, Node
from muster.model.usage.ledger import AllocationSnapshot
from muster.store import Store

_SETTLE_EVERY = 5.0


class UsageAggregator(PacedWorker):
    def __init__(self, store: Store, ask: Ask) -> None:
        super().__init__(ask, first_pause=1.0)
        self._ledger = store.ledger
        self._gpu_models: dict[str, str] | None = None  # by node, as stored. Never changed in place
        self._allocations: AllocationTotals | None = None  # the control loop's; made on first use

    def reset(self) -> None:
        self._allocations = None
        self.nudge()

    def notice(self, changes: Changes) -> None:
        if self._allocations:
            self._allocations.notice(changes)
        if changes.starts or changes.ended:
            self.nudge()

    def held(self, at_that_moment: Callable[[], object]) -> AllocationSnapshot:
        """Calls back between the same two iterations. From any thread but the control loop's."""
        self._stored_models()  # so that the control loop need not read them

        def question(engine: Engine, now: float) -> AllocationSnapshot | None:
            models = self._stored_models()
            if self._allocations is None or self._allocations.gpu_models is not models:
                self._allocations = AllocationTotals(engine.jobs.values(), models)
            if held := self._allocations.held(now):
                at_that_moment()
            return held

        while (found := self.ask(question)) is None:
            pass
        return found

    def tick(self) -> float | None:
        nodes, stored = self.ask(self._catch_up), self._stored_models()
        models = {n.name: model for n in nodes if (model := n.labels.get(GPU_MODEL_LABEL))}
        if changed := dict(models.items() - stored.items()):
            self._ledger.note_gpu_models(changed)
            self._gpu_models = stored | changed
        while self._ledger.settle(time.time()) and not self.stopping:
            pass
        return _SETTLE_EVERY if self._nudged else None

    def _catch_up(self, engine: Engine, now: float) -> list[Node]:
        if self._allocations:
            self._allocations.catch_up()  # or it would keep finished jobs in memory
        return [*engine.nodes.values()]

    def _stored_models(self) -> dict[str, str]:
        if self._gpu_models is None:
            self._gpu_models = self._ledger.gpu_models()
        return self._gpu_models
