"""A service's decisions, by the real engine and scheduler on a virtual clock."""

import copy
import random

import pytest

from muster.engine import Engine
from muster.model.errors import InvalidInput
from muster.model.job.resolve import as_file
from muster.model.node import Node
from muster.model.proxy_routes import Health, TaskHealth
from muster.model.resources import Resources
from muster.model.state.job import AttemptEnded, AttemptStarted, AttemptState, Outcome, Submitter
from muster.simulation import run_scenario
from tests.support.jobs import resolved


class World:
    """Tasks do as their command says: `good`, `crash`, or `mute` for one that is never healthy."""

    def __init__(self, cpus, replicas=3, service=None, **fields):
        self.now, self.events, self.min_serving, self.max_live = 0.0, [], None, 0
        self.engine = Engine(self.now)
        for number, cpu in enumerate(cpus):
            self.engine.set_node(Node(f"n{number}", Resources({"cpu": cpu * 1000})), self.now)
        self._fields = {"replicas": replicas, "ports": ["http"], "service": service or {}} | fields
        self.engine.submit("api", self.spec("good"), Submitter("ann"), self.now)
        self.job = self.engine.jobs["api"]

    def spec(self, command, **fields):
        return resolved(self._fields | {"command": command} | fields)

    def update(self, command, **fields):
        self.engine.services.update(self.job, self.spec(command, **fields), "by ann", self.now)

    @property
    def live(self):
        return [a for a in self.job.attempts.values() if a.outcome is None]

    @property
    def serving(self):
        replicas = self.job.service_state.tasks
        return [
            a
            for a in self.live
            if a.state is AttemptState.RUNNING
            and replicas[a.name].healthy_since is not None
            and replicas[a.name].draining_since is None
        ]

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            for attempt in self.live:
                self._advance(attempt)
            self.events += self.engine.decide(self.now).events
            self.max_live = max(self.max_live, len(self.live))
            self.min_serving = min(
                len(self.serving), 99 if self.min_serving is None else self.min_serving
            )
            for node in self.engine.nodes.values():
                here = (a for a in self.live if a.node == node.name)
                used = sum(self.job.spec_of(a).roles[a.role].request["cpu"] for a in here)
                assert used <= node.resources["cpu"]
        return self

    def steady(self):
        self.run(10).min_serving = None
        return self

    def end(self, attempt, outcome, code=None):
        key = attempt.job, attempt.role, attempt.index, attempt.number
        self.engine.report(AttemptEnded(*key, self.now, outcome, code, "exited"), self.now)

    def restart_server(self):
        self.engine = Engine.restore(copy.deepcopy(self.engine.snapshot()), self.now)
        self.job = self.engine.jobs["api"]

    def said(self, kind):
        return [event.message for event in self.events if event.kind == kind]

    def _advance(self, attempt):
        key = attempt.job, attempt.role, attempt.index, attempt.number
        command = self.job.spec_of(attempt).roles[attempt.role].command
        if attempt.state is AttemptState.STARTING:
            self.engine.report(AttemptStarted(*key, self.now), self.now)
        elif attempt.state is AttemptState.STOPPING:
            self.end(attempt, Outcome.STOPPED)
        elif command == "crash":
            self.end(attempt, Outcome.FAILED, 3)
        elif self.job.spec.roles[attempt.role].ports:
            draining = self.job.service_state.tasks[attempt.name].draining_since is not None
            health = Health.WAITING if command == "mute" else Health.HEALTHY
            condition = TaskHealth(Health.DRAINED if draining else health, "it is silent")
            self.engine.services.report_health(self.job, {attempt.name: condition}, self.now)


def test_with_capacity_an_update_keeps_every_replica_healthy_and_adds_one_task_at_most():
    world = World([8]).steady()

    world.update("good")
    world.run(60)

    assert [a.revision for a in world.serving] == [2, 2, 2]
    assert (world.min_serving, world.max_live) == (3, 4)
    assert world.job.service_state.proven == [1, 2]
    assert world.job.reason == "3 of 3 tasks healthy"


def test_on_full_nodes_an_update_goes_down_to_the_floor_and_keeps_its_capacity():
    world = World([3]).steady()
    rival = resolved({"command": "x", "priority": 5})
    rival = world.engine.submit("rival", rival, Submitter("bob"), world.now)

    world.update("good")
    world.run(60)

    assert [a.revision for a in world.serving] == [2, 2, 2]
    assert (world.min_serving, rival.run) == (2, 0)


def test_a_floor_that_leaves_no_way_forward_holds_and_says_so():
    world = World([3], service={"min_available": 3}).steady()

    world.update("good")
    world.run(3600)

    assert [a.revision for a in world.serving] == [1, 1, 1]
    assert "waits for capacity, and `min_available` (3)" in world.job.reason


@pytest.mark.parametrize(
    ("command", "cause"), [("crash", "exited"), ("mute", "not healthy within 10m: it is silent")]
)
@pytest.mark.parametrize(("cpus", "min_serving"), [(4, 3), (3, 2)])
def test_a_revision_that_never_gets_healthy_is_rolled_back(command, cause, cpus, min_serving):
    world = World([cpus], retries=1).steady()

    world.update(command)
    world.run(1300)

    assert (world.job.revision, len(world.serving), world.min_serving) == (1, 3, min_serving)
    assert len(world.said("restarting")) == 1
    assert cause in world.job.service_state.setback


def test_a_service_that_never_served_fails_with_its_tasks_exit_code():
    world = World([3], replicas=1, retries=2)
    world.job.spec = world.spec("crash")

    world.run(60)

    assert (world.job.state, world.job.exit_code, world.job.last_attempt) == ("failed", 3, 3)


def test_a_task_restarts_alone_however_it_ends_with_pauses_that_grow_and_reset():
    world = World([1], replicas=1).steady()

    for lasts in (0, 0, 0, 0, 100):
        world.run(lasts).end(world.serving[0], Outcome.SUCCEEDED, 0)
        world.run(12)

    pauses = [message.partition("pause of ")[2] for message in world.said("restarting")]
    assert pauses == ["", "2s", "4s", "8s", ""]
    assert (world.job.state, world.job.run) == ("running", 1)


@pytest.mark.parametrize(("spare", "min_serving", "left"), [(2, 3, 0), (0, 2, 1)])
def test_tasks_move_off_a_node_within_the_floor(spare, min_serving, left):
    world = World([2, 1]).steady()
    world.engine.set_node(Node("n0", Resources({"cpu": 2000}), cordoned=True), world.now)
    if spare:
        world.engine.set_node(Node("new", Resources({"cpu": spare * 1000})), world.now)

    for attempt in [a for a in world.live if a.node == "n0"]:
        world.engine.maintenance.move(attempt, "n0 is being drained", world.now)
    world.run(60)

    assert (world.min_serving, sum(a.node == "n0" for a in world.live)) == (min_serving, left)


def test_a_drain_moves_a_service_at_once_and_with_no_loss():
    world = World([3]).steady()
    world.engine.set_node(Node("new", Resources({"cpu": 3000})), world.now)

    world.engine.maintenance.drain("n0", "being repaired", 3600, 0, world.now)
    world.run(60)

    assert (world.min_serving, {a.node for a in world.live}) == (3, {"new"})


def test_a_role_without_a_port_counts_as_healthy_once_it_has_stayed_up():
    world = World([4], ports=[]).steady()

    world.update("good")
    world.run(60)

    assert ([a.revision for a in world.serving], world.min_serving) == ([2, 2, 2], 3)


def test_a_suspended_service_resumes_with_the_revision_that_it_was_given_meanwhile():
    world = World([4]).steady()

    world.engine.suspend(world.job, "asked", world.now)
    assert world.run(5).job.state == "suspended"
    world.update("good")
    world.engine.resume(world.job, "asked", world.now)

    assert [a.revision for a in world.run(10).serving] == [2, 2, 2]


@pytest.mark.parametrize("seed", range(25))
def test_whatever_happens_it_ends_healthy_on_a_good_revision(seed):
    chance, world = random.Random(seed), World([4, 4], service={"health": {"start": 20}}).steady()

    for _ in range(25):
        match chance.randrange(4):
            case 0:
                size = {
                    "replicas": chance.randint(2, 4),
                    "resources": {"cpu": chance.randint(1, 2)},
                }
                world.update(chance.choice(["good", "good", "crash", "mute"]), **size)
            case 1 if world.live:
                world.end(chance.choice(world.live), chance.choice([Outcome.LOST, Outcome.FAILED]))
            case 2 if world.live:
                world.engine.maintenance.move(chance.choice(world.live), "to test", world.now)
            case 3:
                world.restart_server()
        world.run(chance.randrange(8))
    world.run(700)

    role = world.job.spec.roles["worker"]
    assert role.command == "good"
    assert [a.revision for a in world.serving] == [world.job.revision] * role.replicas.max
    assert len(world.live) == role.replicas.max


def test_the_simulator_lets_a_service_hold_its_capacity_for_as_long_as_it_runs():
    api = {"name": "api", "ports": ["http"], "service": True, "runs": "2h"}
    jobs = [api, {"name": "next", "at": 1, "runs": 5, "priority": 9}]

    result = run_scenario({"nodes": [{"name": "n", "resources": {"cpu": 1}}], "jobs": jobs})

    assert (result.job("api").state, len(result.job("api").runs)) == ("succeeded", 1)
    assert result.job("next").started == 7200


def test_a_service_is_not_preemptible_unless_it_says_so_even_after_it_is_stored():
    def stored(**fields):
        return resolved(as_file(resolved({"command": "x", "service": "true"} | fields)))

    assert (stored().preemptible, stored().is_service) == (False, True)
    assert stored(preemptible=True).preemptible
    assert (stored(service="false").preemptible, stored(service="false").is_service) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"service": {"port": "htp"}}, "service.port: the role has no port 'htp'; did you mean"),
        ({"service": {"min_available": 2}}, "service.min_available: is more than"),
        ({"service": {"health": "healthz"}}, "service.health.path: 'healthz' is not allowed"),
        ({"service": {"host": "all"}}, "service.host: 'all' is not an IP address"),
        ({"service": {"listen": 80}, "ports": []}, "service.listen: needs a port"),
        ({"service": True, "replicas": {"min": 1, "max": 2}}, "replicas: a service has a fixed"),
        ({"service": True, "framework": "pytorch"}, "framework: does not go with `service`"),
        ({"links": {"ui": "htp"}}, "links.ui: there is no port named 'htp'; did you mean"),
        ({"links": {"UI": "http"}}, "links.UI: 'UI' is not allowed"),
        ({"links": {"http": {"path": "//elsewhere"}}}, "links.http.path: '//elsewhere' is not"),
        ({"links": {"http": {"index": 1}}}, "links.http.index: the role's tasks go from 0 to 0"),
        ({"checkpoints_of": {"MUSTER_JOB": "a"}}, "checkpoints_of.MUSTER_JOB: 'MUSTER_JOB' is not"),
        ({"idle": "1h"}, "idle: is judged by the use of the job's `links`"),
    ],
)
def test_bad_fields_are_refused_with_their_place(fields, problem):
    with pytest.raises(InvalidInput) as refusal:
        resolved({"command": "x", "ports": ["http"]} | fields)

    assert str(refusal.value).startswith(problem)
