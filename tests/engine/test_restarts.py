"""Reactions, completion, classes of failure, and job actions, through the real scheduler."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster import Conflict, InvalidInput, JobSpec
from muster.engine.retrying import AVOID_FOR
from muster.model.job.resolved import ResolvedReplicas
from muster.model.state.job import AttemptEnded, Outcome
from tests.support.world import World

PS_AND_WORKERS = {"ps": {"replicas": 2}, "worker": {"replicas": 2}}


def in_use(world):
    return sum(node.tasks for node in world.engine.scheduler.nodes())


def scale(world, name, size, *, in_place=True):
    job = world.jobs[name]
    spec = job.spec.with_role("worker", replicas=ResolvedReplicas(size, size))
    world.engine.scale(job, spec, "worker", in_place=in_place, now=world.now)
    world.settle()


def test_c11_retries_are_spent_on_the_jobs_own_failures_only():
    world = World(
        3, lambda job, _: {"B": (1, 1), "C": (1, 42), "urgent": (1, 0)}.get(job.id.split(".")[0])
    )
    policy = {"retries": 2, "exit_codes": {"permanent": [42]}, "backoff": "10s"}
    a, b, c = (world.submit(name, **policy) for name in "ABC")
    world.run(5)
    assert (b.state, in_use(world)) == ("queued", 1)
    world.run(100)
    for number in range(5):
        world.submit(f"urgent.{number}", replicas=3, priority=1)
        world.run(10)
    world.end("A", "worker-0")

    def attempts(job):
        return [attempt for attempt in world.attempts if attempt.job == job.id]

    assert [x.outcome for x in attempts(a)] == ["preempted"] * 5 + ["succeeded"]
    assert (a.state, a.retries_used) == ("succeeded", 0)
    pauses = [later.started_at - x.ended_at for x, later in itertools.pairwise(attempts(b))]
    assert (b.state, pauses) == ("failed", [10, 20])
    assert (c.state, c.exit_code, len(attempts(c))) == ("failed", 42, 1)
    assert "permanent" in c.reason
    assert all(attempt.message for attempt in world.attempts)


def test_a_transient_failure_costs_no_retry_but_cannot_go_on_for_ever():
    world = World(
        1, lambda job, attempt: (1, 75 if job.id == "always" or attempt.number < 4 else 0)
    )
    thrice, always = world.submit("thrice"), world.submit("always")
    world.run(3600)
    assert (thrice.state, thrice.run, thrice.retries_used) == ("succeeded", 4, 0)
    assert (always.state, always.run, always.exit_code) == ("failed", 10, 75)


def test_a_stated_exit_code_beats_the_other_classs_default():
    world = World(2, lambda job, attempt: (1, int(job.id) if attempt.number == 1 else 0))
    transient = world.submit("78", exit_codes={"transient": [78]})
    permanent = world.submit("75", exit_codes={"permanent": [75]}, retries=3)
    world.run(10)
    assert (transient.state, permanent.state) == ("succeeded", "failed")


def test_a_task_restarts_alone_on_another_node_until_it_has_no_restart_left():
    world = World(4)
    job = world.submit("j", replicas=3, on={"event": "failed", "do": "restart_task", "retries": 2})
    first = world.live("j")["worker-1"]
    world.end("j", "worker-0")
    world.end("j", "worker-1", 1)
    assert world.numbers("j") == {"worker-1": 2, "worker-2": 1}
    assert world.live("j")["worker-1"].node != first.node

    world.end("j", "worker-2")
    world.end("j", "worker-1", 1)
    assert (job.state, in_use(world)) == ("running", 0)  # in its pause, with no task at all
    world.restart()
    world.run(2)
    assert world.numbers("j") == {"worker-1": 3}
    world.end("j", "worker-1", 7)
    assert (world.jobs["j"].state, world.jobs["j"].exit_code) == ("failed", 7)


def test_a_role_restarts_together_and_the_other_runs_on():
    world = World(1, cpu=4)
    roles = PS_AND_WORKERS | {
        "worker": {"replicas": 2, "on": {"event": "lost", "do": "restart_role"}}
    }
    job = world.submit("j", roles=roles)
    world.end("j", "worker-0", None, Outcome.LOST)
    assert world.numbers("j") == {"ps-0": 1, "ps-1": 1, "worker-0": 2, "worker-1": 2}
    for task in world.live("j"):
        world.end("j", task)
    assert (job.state, job.run) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("reaction", "code", "state", "runs"),
    [
        ({"exit_codes": 3, "do": "fail"}, 3, "failed", 1),
        ({"exit_codes": 3, "do": "fail"}, 4, "running", 2),
        ({"exit_codes": [3, 4], "do": "complete"}, 4, "succeeded", 1),
        ({"event": "failed", "do": "ignore"}, 1, "running", 1),
        ({"exit_codes": 78, "do": "restart_job"}, 78, "running", 2),
        ({"event": "succeeded", "do": "complete"}, 0, "succeeded", 1),
        ({"event": "succeeded", "do": "restart_job"}, 0, "running", 2),
        ({"event": "succeeded", "do": "fail"}, 0, "failed", 1),
    ],
)
def test_a_reaction_decides_what_an_exit_leads_to(reaction, code, state, runs):
    world = World(1, cpu=2)
    job = world.submit("j", replicas=2, retries=1, on=reaction)
    world.run(10)
    world.end("j", "worker-0", code)
    assert (job.state, job.run) == (state, runs)


def test_a_job_can_ask_to_fail_rather_than_be_restarted_after_preemption():
    world = World(1)
    job = world.submit("j", on={"event": "preempted", "do": "fail"})
    world.submit("urgent", priority=1)
    assert job.state == "failed"


def test_c26_a_chiefs_success_ends_the_helpers_even_if_one_has_just_lost_touch():
    world = World(1, cpu=4)
    job = world.submit("j", roles=PS_AND_WORKERS, completion={"roles": "worker"})
    world.run(10)
    world.end("j", "worker-0")
    world.end("j", "ps-0", 1, lost_peer=True)
    world.end("j", "worker-1")
    assert (job.state, job.reason, in_use(world)) == ("succeeded", "worker succeeded", 0)


@pytest.mark.parametrize(
    ("completion", "codes", "state"),
    [
        ({"min_succeeded": 2}, [0, 0], "succeeded"),
        ({"min_failed": 3}, [1, 1, 0, 0], "succeeded"),
        ({"min_failed": 3}, [1, 1, 1], "failed"),
        ({"min_failed": 9}, [1, 1, 1, 1], "failed"),
        ({"min_failed": 3, "min_succeeded": 3}, [1, 0, 1, 0], "failed"),
    ],
)
@pytest.mark.parametrize("of_role", [False, True])
def test_counts_of_successes_and_failures_end_the_job(completion, codes, state, of_role):
    world, rule = World(1, cpu=4), {"completion": completion}
    job = world.submit(
        "j",
        **({"roles": {"worker": {"replicas": 4} | rule}} if of_role else {"replicas": 4} | rule),
    )
    world.run(10)
    for index, code in enumerate(codes):
        assert job.state == "running"
        world.end("j", f"worker-{index}", code)
    assert (job.state, in_use(world)) == (state, 0)


def test_after_an_oom_kill_a_retry_asks_for_more_but_never_for_more_than_fits():
    world = World(1, memory="10Gi")
    job = world.submit("j", resources={"memory": "2Gi"}, retries=5, more_memory={"max": "64Gi"})
    asked = []
    for _ in range(4):
        asked.append(job.spec.roles["worker"].resources["memory"] >> 30)
        world.end("j", "worker-0", 137, Outcome.OUT_OF_MEMORY)
        world.run(60)
    assert asked == [2, 4, 8, 8]


def test_a_retry_goes_back_to_its_node_if_no_other_comes_free():
    world = World(2)
    world.submit("other")
    job = world.submit("j", retries=1)
    world.run(10)
    world.end("j", "worker-0", 1)
    world.run(AVOID_FOR - 1)
    assert job.state == "queued"
    world.run(1)
    assert job.state == "running"


def test_a_suspended_job_holds_nothing_and_resumes_at_no_cost():
    world = World(2)
    job, waiting = world.submit("j", replicas=2), world.submit("waiting", replicas=2)
    for each in (waiting, job):
        world.engine.suspend(each, "suspended", world.now)
    world.run(100)
    assert (job.state, waiting.state, in_use(world)) == ("suspended", "suspended", 0)
    world.restart()
    world.engine.resume(world.jobs["j"], "resumed", world.now)
    world.engine.cancel("waiting", "cancelled", world.now)
    world.settle()
    assert (world.numbers("j"), world.jobs["j"].retries_used) == ({"worker-0": 2, "worker-1": 2}, 0)
    assert world.jobs["waiting"].state == "cancelled"


def test_scaling_adds_and_removes_tasks_and_leaves_the_rest_running():
    world = World(4)
    job = world.submit("j", replicas=2)
    scale(world, "j", 4)
    assert (len(world.live("j")), world.numbers("j")["worker-1"]) == (4, 1)
    scale(world, "j", 1)
    assert (world.numbers("j"), in_use(world)) == ({"worker-0": 1}, 1)
    scale(world, "j", 2)
    for task in ("worker-0", "worker-1"):
        world.end("j", task)
    assert (job.state, job.run) == ("succeeded", 1)


def test_a_job_with_fixed_peers_starts_again_at_its_new_size():
    world = World(4)
    job = world.submit("j", replicas=2)
    scale(world, "j", 3, in_place=False)
    assert ([*world.numbers("j").values()], job.retries_used) == ([2, 2, 2], 0)


def test_a_missed_deadline_is_told_once_and_the_job_runs_on():
    world = World(1)
    world.submit("j", deadline="1h")
    world.run(3601)
    world.restart()
    world.run(7200)
    assert [event.at for event in world.events if event.kind == "overdue"] == [3600]
    assert world.jobs["j"].state == "running"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"on": {"do": "fail"}}, r"on\[0\]: say when"),
        ({"on": {"event": "faild", "do": "fail"}}, "did you mean 'failed'"),
        ({"on": {"event": "hung", "do": "restart_task"}}, "happens to the whole job"),
        ({"on": {"event": "lost", "exit_codes": 1, "do": "fail"}}, "only with the event `failed`"),
        ({"completion": {"roles": "cheif"}}, r"completion.roles\[0\]: the job has no role"),
        ({"completion": {"min_succeeded": 2}}, "more than the 1"),
        ({"watchdog": {"stall": "1m"}}, "go together"),
        ({"alerts": "file:///etc/passwd"}, "alerts: "),
    ],
)
def test_rules_that_make_no_sense_are_refused(fields, message):
    with pytest.raises(InvalidInput, match=message):
        JobSpec.parse({"command": "true", **fields})


ACTIONS = ["restart_task", "restart_role", "restart_job", "fail", "complete", "ignore"]
REACTIONS = st.fixed_dictionaries(
    {
        "event": st.sampled_from(["failed", "lost", "succeeded"]),
        "do": st.sampled_from(ACTIONS[:2] * 3 + ACTIONS),
    }
)
MOVES = ["exit", "fail", "lose", "wait", "suspend", "resume", "scale", "rival", "restart"]


@settings(max_examples=150)
@given(
    st.lists(REACTIONS, max_size=3),
    st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 3)), max_size=25),
)
def test_whatever_happens_the_books_agree_and_the_job_can_still_end(reactions, moves):
    world = World(3, lambda job, _: (5, 0) if job.id != "j" else None, cpu=2)
    world.submit("j", roles=PS_AND_WORKERS, on=reactions, retries=2)
    for step, (move, number) in enumerate(moves):
        job, live = world.jobs["j"], sorted(world.live("j"))
        if job.state.finished:
            break
        if move in ("exit", "fail", "lose") and live:
            outcome = Outcome.LOST if move == "lose" else None
            world.end("j", live[number % len(live)], int(move == "fail"), outcome)
        elif move in ("suspend", "resume"):
            try:
                getattr(world.engine, move)(job, move, world.now)
            except Conflict:
                assert job.ending is not None
        elif move == "scale":
            scale(world, "j", number + 1)
        elif move == "rival":
            world.submit(f"rival{step}", replicas=number + 2, priority=1)
        elif move == "restart" and len(world.engine.jobs) == 1:
            world.restart()
        world.run(3**number if move == "wait" else 0.01)
        if world.jobs["j"].ending is None:  # a gang that restarts at once keeps its nodes
            assert in_use(world) == sum(len(world.live(name)) for name in world.jobs)

    if not world.jobs["j"].state.finished:
        world.engine.resume(world.jobs["j"], "resume", world.now)
    for _ in range(100):
        world.run(400)
        while live := world.live("j"):
            world.end("j", min(live))
        if world.jobs["j"].state.finished:
            break
    world.run(1000)
    assert (world.jobs["j"].state.finished, in_use(world)) == (True, 0)


ELASTIC = {"min": 1, "max": 2}


def starts_of(world, task):
    return [a.started_at for a in world.attempts if (a.job, a.task) == ("j", task)]


def second_task_fails(job, attempt):
    return (0.01, 1) if attempt.index == 1 else None


@pytest.mark.parametrize(
    "rule", [{"on": {"event": "failed", "do": "ignore"}}, {"completion": {"min_failed": 2}}]
)
def test_a_failed_elastic_replica_that_the_job_goes_on_without_stays_failed(rule):
    world = World(3, second_task_fails)
    world.submit("j", replicas={"min": 1, "max": 3}, **rule)
    world.run(1)
    world.restart()
    world.run(1)
    assert (starts_of(world, "worker-1"), [*world.live("j")]) == ([0], ["worker-0", "worker-2"])

    world.submit("urgent", replicas=3, priority=1)
    world.engine.cancel("urgent", "cancelled", world.now)
    world.run(1)
    assert len(starts_of(world, "worker-1")) == 2  # a new run has all its tasks again


@pytest.mark.parametrize("action", ["restart_task", "restart_role"])
def test_an_elastic_replica_has_the_pauses_and_the_limit_of_any_task(action):
    world = World(1, second_task_fails, cpu=2)
    job = world.submit("j", replicas=ELASTIC, on={"event": "failed", "do": action, "retries": 3})
    world.run(7)
    assert (job.state, [*map(round, starts_of(world, "worker-1"))]) == ("failed", [0, 0, 2, 6])


@pytest.mark.parametrize(("outcome", "starts"), [(Outcome.LOST, 10), (Outcome.DEFERRED, 13)])
def test_an_elastic_replica_that_the_platform_fails_returns_after_pauses(outcome, starts):
    world = World(2)
    job = world.submit("j", replicas=ELASTIC, on={"event": "lost", "do": "ignore"})
    for _ in range(12):
        if "worker-1" in world.live("j"):
            world.end("j", "worker-1", None, outcome)
        assert [*world.live("j")] == ["worker-0"]
        world.run(300)
    assert (len(starts_of(world, "worker-1")), job.run) == (starts, 1)


def test_a_replica_that_is_lost_before_it_joins_a_running_gang_restarts_no_other():
    world = World(2)
    job = world.submit("j")
    world.run(1)
    spec = job.spec.with_role("worker", replicas=ResolvedReplicas(**ELASTIC))
    world.engine.scale(job, spec, "worker", in_place=True, now=world.now)
    world.engine.decide(world.now)  # and no backend starts it
    added = job.attempts["worker", 1]

    world.engine.report(AttemptEnded(*added.identity, world.now, Outcome.LOST), world.now)
    world.run(300)

    assert (added.started_at, len(starts_of(world, "worker-0")), job.run) == (None, 1, 1)
    assert [*world.live("j")] == ["worker-0", "worker-1"]


@pytest.mark.parametrize(
    ("rule", "ends", "state", "reason"),
    [
        ({"event": "failed"}, [1, 1], "failed", "no task succeeded: worker-0 exited with 1"),
        ({"exit_codes": 3}, [3, 3], "succeeded", "it could do without 2 failed tasks"),
        ({"event": "lost"}, [None, 0], "succeeded", "it could do without 1 lost task"),
        ({"event": "lost"}, [None, None], "running", ""),
    ],
)
def test_ignoring_tasks_makes_no_success_out_of_nothing(rule, ends, state, reason):
    world = World(2)
    job = world.submit("j", replicas=2, on=rule | {"do": "ignore"})
    for index, code in enumerate(ends):
        world.end("j", f"worker-{index}", code, Outcome.LOST if code is None else None)
    assert (job.state, job.reason) == (state, reason)


def test_a_task_that_breaks_off_after_its_peer_was_lost_and_replaced_costs_no_retry():
    world = World(2)
    job = world.submit("j", replicas=2, on={"event": "lost", "do": "restart_task"})
    world.run(10)
    world.end("j", "worker-1", None, Outcome.LOST)
    world.end("j", "worker-0", 1, lost_peer=True)
    world.run(10)
    assert (job.state, job.run, job.retries_used) == ("running", 2, 0)

    world.end("j", "worker-0", 1, lost_peer=True)  # nothing was lost in this run
    world.run(10)
    assert job.state == "failed"


def test_one_crashing_task_of_a_large_service_is_replaced_after_growing_pauses():
    world = World(1, cpu=32)
    world.submit("j", replicas=20, service={})
    world.run(100)
    for _ in range(5):
        world.end("j", max(world.live("j").values(), key=lambda a: a.number).task, 1)
        while len(world.live("j")) < 20:
            world.run(1)
    assert [attempt.started_at for attempt in world.attempts[20:]] == [100, 102, 106, 114, 130]
