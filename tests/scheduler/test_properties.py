"""Random events, with every invariant checked after each."""

from __future__ import annotations

import copy
from collections import Counter
from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from muster.engine import Engine
from muster.lifecycle import Changes
from muster.model.errors import InvalidInput
from muster.model.node import Node
from muster.model.queue.spec import QueueConfig
from muster.model.resources import Resources
from muster.model.state.job import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    AttemptState,
    Job,
    JobState,
    Outcome,
    Submitter,
    Usage,
)
from tests.scheduler import audit
from tests.support.jobs import resolved


def some(**fields: list[object]) -> st.SearchStrategy[dict[str, object]]:
    """Each field is left out about as often as it has `None` among its choices."""
    drawn = st.fixed_dictionaries({name: st.sampled_from(v) for name, v in fields.items()})
    return drawn.map(lambda given: {k: v for k, v in given.items() if v is not None})


def rarely(*values: object) -> list[object]:
    return [None] * 5 * len(values) + list(values)


def one_gpu(count: int) -> dict[str, int]:
    return {"gpu": count}


QUEUE = some(
    weight=[None, 2],
    guaranteed=[None, None, one_gpu(1), one_gpu(2)],
    max=[None, None, None, one_gpu(3), {"cpu": 6}],
    order=[None, None, "fifo", "priority", "shortest"],
    min_runtime=rarely(30),
    half_life=rarely(600),
    max_running=rarely(2),
    per_user=rarely({"max": one_gpu(2)}),
    backfill=rarely(False),
    kept=rarely(one_gpu(1)),
    bookings=rarely([{"start": 300, "end": 900, "resources": one_gpu(2)}]),
)
QUEUES = st.tuples(QUEUE, QUEUE, QUEUE, some(max=rarely(one_gpu(4)))).map(
    lambda q: {
        "queues": [
            {"name": "org", **q[3], "queues": [{"name": "a", **q[0]}, {"name": "b", **q[1]}]},
            {"name": "c", **q[2]},
        ]
    }
)
JOB = some(
    name=["x", "y"],
    queue=["org.a", "org.b", "c", None],
    resources=[{"cpu": cpu, "gpu": gpu} for cpu in (1, 3) for gpu in (1, 2, 0, 0.5, 0.3, 4)],
    replicas=[None, None, 2, 3, {"min": 1, "max": 4}],
    priority=[None, None, None, 1, 2],
    checkpoints=[None, 60],
    timeout=[None, 100, 1000],
    retries=rarely(1),
    within=rarely("rack"),
    select=rarely({"rack": "a"}),
    max_per=rarely({"node": 1}),
    max_wait=rarely(50),
    ports=rarely({"http": 80}),
    placement=rarely("spread", "load", "best_fit"),
)
MANNER = st.sampled_from([{}] * 8 + [{"preemptible": False}, {"best_effort": True}])
NODE = st.tuples(
    st.sampled_from([8, 4]), st.sampled_from([4, 2, 0]), st.sampled_from(["a", "b"]),
    st.sampled_from(["east", "east", "east", "west"]),
)  # fmt: skip
PICK = st.integers(0, 1000)


class Cluster(RuleBasedStateMachine):
    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self.engine = Engine(self.now)
        self.names = 0
        self.voided: set[object] = set()  # claims that a new queue file may have made pointless

    @initialize(nodes=st.lists(NODE, min_size=1, max_size=4), queues=QUEUES)
    def build(self, nodes, queues):
        for node in nodes:
            self.add_node(node)
        self.apply_queues({"queues": [{"name": "org", "queues": [{"name": "a"}]}]})
        self.apply_queues(queues)

    @rule(job=JOB, manner=MANNER, user=st.sampled_from("uv"), copies=st.integers(1, 4))
    def submit(self, job, manner, user, copies):
        spec = resolved(job | manner, commands_optional=True)
        for _ in range(copies):
            try:
                self.engine.submit(self.name("j"), spec, Submitter(user), self.now)
            except InvalidInput:
                return
        self.decide()

    @rule(jobs=st.lists(st.tuples(JOB, MANNER, st.sampled_from("uv")), min_size=2, max_size=4))
    def submit_several(self, jobs):
        for job, manner, user in jobs:
            self.submit(job, manner, user, 1)

    @rule(seconds=st.sampled_from([1, 20, 70, 400]))
    def wait(self, seconds):
        until = self.now + seconds
        while (wakeup := self.engine.next_wakeup()) is not None and wakeup <= until:
            assert wakeup > self.now
            self.now = wakeup
            self.decide()
        self.now = until

    @precondition(lambda self: self.live())
    @rule(pick=PICK, outcome=st.sampled_from([Outcome.SUCCEEDED, Outcome.FAILED, Outcome.LOST]))
    def end_task(self, pick, outcome):
        self.end(_pick(self.live(), pick), outcome)
        self.decide()

    @precondition(lambda self: self.live())
    @rule(pick=PICK)
    def finish_job(self, pick):
        job = _pick(self.live(), pick).job
        for attempt in [attempt for attempt in self.live() if attempt.job == job]:
            self.end(attempt, Outcome.SUCCEEDED)
        self.decide()

    @precondition(lambda self: self.stopping())
    @rule(pick=PICK)
    def let_one_exit(self, pick):
        self.end(_pick(self.stopping(), pick), Outcome.STOPPED)
        self.decide()

    @precondition(lambda self: self.stopping())
    @rule()
    def let_all_exit(self):
        """Promise 4: every job with a claim then starts, and preemption comes to an end."""
        for _ in range(30):
            claims = self.engine.scheduler._state.claims
            stopping = {(a.job, a.index) for a in self.stopping()}
            due = [
                claim.request
                for claim in claims
                if not (claim.is_reservation or claim.is_move or claim in self.voided)
                and all((task.job, task.index) in stopping for task in claim.awaited)
            ]
            for attempt in self.stopping():
                self.end(attempt, Outcome.STOPPED)
            sizes = {job.id: job.live for job in self.engine.jobs.values()}
            placed = self.decide()
            assert all(placed[t.job.id] for t in due if t.job.id in sizes), [t.job.id for t in due]
            if not self.stopping():
                return
        raise AssertionError("the evictions do not end")

    @precondition(lambda self: self.engine.jobs)
    @rule(pick=PICK)
    def cancel(self, pick):
        self.engine.cancel(_pick(list(self.engine.jobs), pick), "cancelled", self.now)
        self.decide()

    @precondition(lambda self: self.live())
    @rule(pick=PICK, cpu=st.sampled_from([0.1, 3.0]))
    def measure(self, pick, cpu):
        self.engine.observe(_pick(self.live(), pick), Usage(cpu=cpu), self.now)
        self.decide()

    @precondition(lambda self: len(self.engine.nodes) < 5)
    @rule(node=NODE)
    def add_node(self, node):
        cpu, gpu, rack, cluster = node
        resources = Resources.parse({"cpu": cpu, "gpu": gpu})
        self.engine.set_node(Node(self.name("n"), resources, {"rack": rack}, cluster), self.now)
        self.decide()

    @rule(pick=PICK, change=st.sampled_from(["cordon", "open", "fail", "remove"]))
    def change_node(self, pick, change):
        node = _pick(list(self.engine.nodes.values()), pick)
        if change == "remove" and len(self.engine.nodes) > 1:
            self.engine.remove_node(node.name, self.now)
        else:
            changed = replace(node, cordoned=change == "cordon", ready=change != "fail")
            self.engine.set_node(changed, self.now)
        for attempt in self.live() if change == "fail" else ():
            if attempt.node == node.name:
                self.end(attempt, Outcome.LOST)
        self.decide()

    @rule(queues=QUEUES)
    def apply_queues(self, queues):
        try:
            self.engine.set_queues(QueueConfig.parse(queues), self.now)
        except InvalidInput:
            return
        self.voided.update(self.engine.scheduler._state.claims)
        self.decide()

    @rule()
    def restart(self):
        self.engine = Engine.restore(copy.deepcopy(self.engine.snapshot()), self.now)
        self.decide()

    @rule()
    def explain_all(self):
        for job in self.engine.jobs.values():
            if job.state is JobState.QUEUED:
                explanation = self.engine.explain(job.id, self.now)
                assert explanation.reason
                assert explanation.cause not in ("next", "started")
        self.decide()

    def decide(self) -> Counter[str]:
        """Returns how many tasks each job was given."""
        engine, placed = self.engine, Counter[str]()
        for _ in range(20):
            before = audit.queue_use(engine)
            changes = engine.decide(self.now)
            self.check_evictions(changes, before)
            audit.check_nodes(engine, {a.node for _, batch in changes.starts for a in batch})
            audit.check_quotas(engine, before)
            for job, attempts in changes.starts:
                placed[job.id] += len(attempts)
                for a in attempts:
                    started = AttemptStarted(a.job, a.role, a.index, a.number, self.now)
                    engine.report(started, self.now)
            if (wakeup := engine.next_wakeup()) is None or wakeup > self.now:
                break
        else:
            raise AssertionError("the scheduler keeps asking to be called at once")
        audit.check_gangs(engine)
        audit.check_nothing_idles(engine, self.now)
        if self.is_at_rest():
            audit.check_equals_rebuilt(engine, self.now)
        return placed

    def check_evictions(self, changes: Changes, before: dict[str, Counter[str]]) -> None:
        queues = {path: queue for path, _, queue in self.engine.queues.walk()}
        state = self.engine.scheduler._state
        awaited = {(t.job, t.role, t.index) for claim in state.claims for t in claim.awaited}
        for attempt in changes.stops:
            job = self.engine.jobs[attempt.job]
            if attempt.stop_cause is Outcome.PREEMPTED and not job.spec.best_effort:
                queue = queues.get(job.queue)
                assert job.spec.preemptible
                assert self.now - job.run_placed_at >= ((queue and queue.min_runtime) or 0)
                assert job.ending or attempt.index >= job.spec.roles[attempt.role].replicas.min
                assert any(owner == job.id for owner, *_ in awaited), (
                    "nobody waits for the capacity"
                )
                assert job.spec.checkpoints or not job.ending or job.preemptions < 5

    def is_at_rest(self) -> bool:
        """The engine keeps the nodes of a gang that restarts at once, which no record shows."""
        return not any(map(_restarts, self.engine.jobs.values()))

    def end(self, a: Attempt, outcome: Outcome) -> None:
        code = 0 if outcome is Outcome.SUCCEEDED else 1
        ended = AttemptEnded(a.job, a.role, a.index, a.number, self.now, outcome, code)
        self.engine.report(ended, self.now)

    def live(self) -> list[Attempt]:
        return [attempt for _, attempt in audit.live_attempts(self.engine)]

    def stopping(self) -> list[Attempt]:
        return [attempt for attempt in self.live() if attempt.state is AttemptState.STOPPING]

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"


def _pick(choices, pick):
    return choices[pick % len(choices)]


def _restarts(job: Job) -> bool:
    return job.ending is not None and job.spec.retries > 0


TestCluster = Cluster.TestCase
TestCluster.settings = settings(
    max_examples=80,
    stateful_step_count=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def test_growth_that_cannot_happen_holds_up_no_job_in_a_queue_without_backfill():
    state = Cluster()
    queues = [{"name": "c", "backfill": False, "order": "priority"}]
    state.build(nodes=[(8, 2, "a", "east")], queues={"queues": queues})
    wide = {"replicas": {"min": 1, "max": 4}, "priority": 2, "resources": {"cpu": 1, "gpu": 2}}
    small = {"resources": {"cpu": 1, "gpu": 0}}
    for fields, user in ((wide, "v"), (small, "u")):
        state.submit_several(jobs=[(fields | {"name": "x", "queue": "c"}, {}, user)])

    assert [job.state for job in state.engine.jobs.values()] == [JobState.RUNNING] * 2
