"""The engine on a made-up clock, with tasks that start and stop the moment that they are told."""

import heapq
import itertools
import pickle

from muster.engine import Engine
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome, Submitter
from tests.support.jobs import resolved


class World:
    def __init__(self, nodes=3, program=lambda job, attempt: None, **resources):
        """`program` says how long an attempt takes and its exit code, or None to run on."""
        self.now, self.engine, self.jobs = 0.0, Engine(0), {}
        self.attempts, self.events = [], []
        self._program, self._ends, self._order = program, [], itertools.count()
        for number in range(1, nodes + 1):
            self.engine.set_node(Node(f"n{number}", Resources.parse({"cpu": 1} | resources)), 0)

    def submit(self, name, user="ann", **fields):
        spec = resolved({"name": name, **fields}, commands_optional=True)
        self.jobs[name] = self.engine.submit(name, spec, Submitter(user), self.now)
        self.settle()
        return self.jobs[name]

    def end(self, job, task, code=0, outcome=None, **details):
        self._report_end(self.live(job)[task], code, outcome, **details)
        self.settle()

    def live(self, job):
        return {a.task: a for a in self.jobs[job].attempts.values() if a.outcome is None}

    def numbers(self, job):
        return {task: attempt.number for task, attempt in self.live(job).items()}

    def restart(self):
        """As a new server does, from nothing but what is stored."""
        self.engine = Engine.restore(pickle.loads(pickle.dumps(self.engine.snapshot())), self.now)
        self.jobs |= self.engine.jobs
        self.settle()

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            moments = (end, self.engine.next_wakeup(), self._ends[0][0] if self._ends else None)
            self.now = max(min(at for at in moments if at is not None), self.now)
            while self._ends and self._ends[0][0] <= self.now:
                self._report_end(*heapq.heappop(self._ends)[2:])
            self.settle()

    def settle(self):
        while changes := self.engine.decide(self.now):
            self.events += changes.events
            for job, attempts in changes.starts:
                for attempt in attempts:
                    self.attempts.append(attempt)
                    self.engine.report(AttemptStarted(*attempt.identity, self.now), self.now)
                    if result := self._program(job, attempt):
                        entry = self.now + result[0], next(self._order), attempt, result[1]
                        heapq.heappush(self._ends, entry)
            for attempt in changes.stops:
                self._report_end(attempt, 143, Outcome.STOPPED)

    def _report_end(self, attempt, code, outcome=None, **details):
        outcome = outcome or (Outcome.FAILED if code else Outcome.SUCCEEDED)
        end = AttemptEnded(
            *attempt.identity, self.now, outcome, code, f"exited with {code}", **details
        )
        self.engine.report(end, self.now)
