"""The engine on a made-up clock, with tasks that end when a test says so."""

import copy
from dataclasses import replace
from datetime import datetime

from muster.engine import Engine
from muster.model.node import Node
from muster.model.resources import Resources
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome, Submitter
from tests.support.jobs import resolved


def at(text):
    return datetime.fromisoformat(text).timestamp()


class Virtual:
    def __init__(self, now=0.0, cpus=4):
        self.now, self.events, self.jobs, self.made = now, [], {}, []
        self.engine = Engine(now)
        self.engine.set_node(Node("n", Resources({"cpu": cpus * 1000})), now)

    def submit(self, name, **fields):
        spec = resolved({"name": name, **({} if "jobs" in fields else {"command": "x"}), **fields})
        after = [self.named(other) for _, _, other in spec.dependencies()]
        self.jobs[name] = self.engine.submit(name, spec, Submitter("ann"), self.now, after)
        self.settle()

    def named(self, name):
        return self.jobs.get(name) or next(j for j in self.jobs.values() if j.spec.name == name)

    def running(self):
        return [job.spec.name for job in self.engine.jobs.values() if job.live]

    def end(self, name, outcome=Outcome.SUCCEEDED):
        job = self.named(name)
        code = int(outcome is not Outcome.SUCCEEDED)
        ended = AttemptEnded(job.id, "worker", 0, job.last_attempt, self.now, outcome, code)
        self.engine.report(ended, self.now)
        self.settle()

    def settle(self):
        while changes := self.engine.decide(self.now):
            self.events += changes.events
            self.made += [member.id for member, _ in changes.members]
            self.jobs |= {member.id: member for member, _ in changes.members}
            for job, [attempt] in changes.starts:
                started = AttemptStarted(job.id, "worker", 0, attempt.number, self.now)
                self.engine.report(started, self.now)

    def run_until(self, end, *, finishing=True):
        while (wakeup := self.engine.next_wakeup()) is not None and wakeup <= end:
            self.now = max(wakeup, self.now)
            self.settle()
            while finishing and (live := [job for job in self.engine.jobs.values() if job.live]):
                self.end(live[0].id)
        self.now = end

    def restart(self, now=None):
        """Resume from copies of the jobs alone, as a server does from its store."""
        self.now = now or self.now
        self.jobs = {key: copy.deepcopy(job) for key, job in self.jobs.items()}
        unfinished = [job for job in self.jobs.values() if not job.state.finished]
        self.engine = Engine.restore(replace(self.engine.snapshot(), jobs=unfinished), self.now)
        self.settle()
