"""Groups of other people's pods start whole, with capacity for those that are still to come."""

import json

import pytest

from muster.backends.kubernetes.external.conventions import COSCHEDULING, VOLCANO
from tests.support.external_pods import NEVER_STARTS
from tests.support.kubernetes import HOLD
from tests.support.waiting import until

OLD = "pod-group.scheduling.sigs.k8s.io"
MEMBERSHIP = {
    "muster": lambda name: {"labels": {"muster.dev/group": name, "muster.dev/min-members": "3"}},
    "labels of coscheduling": lambda name: {
        "labels": {f"{OLD}/name": name, f"{OLD}/min-available": "3"}
    },
    VOLCANO: lambda name: {"notes": {"scheduling.k8s.io/group-name": name}},
    COSCHEDULING: lambda name: {"labels": {"scheduling.x-k8s.io/pod-group": name}},
}


def gpus_in_use(muster):
    return sum(node.used.get("gpu", 0) for node in muster.client.nodes()) // 1000


@pytest.mark.parametrize("convention", MEMBERSHIP)
def test_two_gangs_whose_pods_arrive_in_turn_never_split_the_capacity(external, space, convention):
    external.cap_queue(gpu=4)
    for gang in "ab" if "/" in convention else "":
        external.pod_group(convention, gang, minMember=3)
    for name in ("a-0", "b-0", "a-1", "b-1"):
        external.idle_pod(name, gpus=1, **MEMBERSHIP[convention](name[0]))
    external.until_event("b-1", "2 of 3 pods")
    assert not external.bound()

    external.idle_pod("a-2", gpus=1, **MEMBERSHIP[convention]("a"))
    external.until_bound("a-0", "a-1", "a-2")
    external.idle_pod("b-2", gpus=1, **MEMBERSHIP[convention]("b"))
    external.until_event("b-2", "4 GPUs")
    assert not external.bound("b")

    for number in range(3):
        space.delete("pods", f"a-{number}", gracePeriodSeconds=0)
    external.until_bound("b-0", "b-1", "b-2")


def test_a_volcano_group_goes_through_the_phases_that_operators_wait_for(external, muster, space):
    muster.client.apply_queues({"queues": [{"name": "training"}]})
    external.pod_group(VOLCANO, "torch", minMember=2, queue="training", minTaskMember={"master": 1})
    until(lambda: external.phase_of_group(VOLCANO, "torch") == "Inqueue", "leave to create pods")

    def create(name, script):
        notes = {"scheduling.k8s.io/group-name": "torch", "volcano.sh/task-spec": name[:-2]}
        external.pod(name, script, notes=notes)

    create("worker-0", "true")
    create("worker-1", "true")
    external.until_event("worker-1", "1 more pod of role master")
    create("master-0", HOLD)
    until(lambda: external.phase_of_group(VOLCANO, "torch") == "Running")
    space.release("master-0", container="work")
    until(lambda: external.phase_of_group(VOLCANO, "torch") == "Completed")
    job = muster.wait(external.job("torch"))
    assert (job.state, job.queue) == ("succeeded", "training")
    assert sorted(task.role for task in job.tasks) == ["master", "worker", "worker"]


def test_a_pod_waits_for_its_group_to_exist(external):
    external.pod("early", "true", **MEMBERSHIP[COSCHEDULING]("late"))
    external.until_event("early", "PodGroup late")
    external.pod_group(COSCHEDULING, "late", minMember=1)
    until(lambda: external.phase_of_group(COSCHEDULING, "late") == "Finished")


def test_a_failed_member_leaves_the_others_running_and_its_replacement_joins_them(external):
    member = MEMBERSHIP["muster"]("g")
    external.pod("g-0", **member)
    external.pod("g-1", **member)
    external.pod("g-2", "exit 1", **member)
    external.until_phase("g-2", "Failed")
    first = external.job("g")
    external.pod("g-3", **member)
    assert set(external.until_bound("g-3")) == {"g-0", "g-1", "g-3"}
    assert external.job("g").id == first.id


def test_a_gang_is_evicted_whole(external, muster, space):
    external.cap_queue(gpu=3)
    for number in range(3):
        external.pod(f"g-{number}", gpus=1, **MEMBERSHIP["muster"]("g"))
    external.until_bound("g-0", "g-1", "g-2")
    urgent = muster.finish("true", queue=space.name, priority=5, resources={"cpu": "10m", "gpu": 1})
    assert urgent.state == "succeeded"
    until(lambda: not space.list("pods"), "the whole gang to go")


def driver_by_min_resources(external, application):
    external.pod_group(VOLCANO, application, minMember=1, minResources={"nvidia.com/gpu": 3})
    return {"notes": {"scheduling.k8s.io/group-name": application}}


def driver_by_task_groups(external, application):
    def group(name, count):
        return {"name": name, "minMember": count, "minResource": {"nvidia.com/gpu": "1"}}

    listed = json.dumps([group("spark-driver", 1), group("spark-executor", 2)])
    return {"notes": {"yunikorn.apache.org/task-groups": listed}}


@pytest.mark.parametrize(
    ("declare", "waves"),
    [(lambda *_: {"notes": {}}, 5), (driver_by_min_resources, 2), (driver_by_task_groups, 2)],
    ids=["undeclared", "minResources", "task-groups"],
)
def test_c25_drivers_cannot_crowd_out_their_executors(external, muster, space, declare, waves):
    """As the case has it, with GPUs for CPUs: the test bed has more of them."""
    external.cap_queue(gpu=12)
    applications = {
        f"app{n:02}": declare(external, f"app{n:02}")["notes"] for n in range(4 * waves)
    }

    def create(application, name):
        task_group = {"yunikorn.apache.org/task-group-name": f"spark-{name.rstrip('-01')}"}
        notes = applications[application] | task_group
        external.spark_pod(application, name, gpus=1, notes=notes, **NEVER_STARTS)

    for application in applications:
        create(application, "driver")
    done = []
    for _ in range(waves):
        until(lambda: len(external.bound()) == 4 and gpus_in_use(muster) == 12, "a wave of drivers")
        wave = [name.removesuffix("-driver") for name in external.bound()]
        executors = [(application, f"executor-{n}") for application in wave for n in (0, 1)]
        for executor in executors:
            create(*executor)
        assert len(external.until_bound(*map("-".join, executors))) == 12
        for name in external.bound():
            space.delete("pods", name, gracePeriodSeconds=0)
        done += wave
    assert sorted(done) == sorted(applications)


def test_c25_capacity_held_for_executors_is_released_if_the_driver_dies_first(external, muster):
    external.cap_queue(gpu=3)
    external.spark_pod("first", "driver", gpus=1, script="exit 1")
    external.spark_pod("second", "driver", gpus=1)
    external.until_bound("second-driver")
    assert external.job("first").state == "failed"


def test_a_driver_that_fits_only_alone_still_starts(external):
    external.cap_queue(gpu=2)
    external.spark_pod("big", "driver", gpus=2, **NEVER_STARTS)
    external.until_bound("big-driver")


def test_executors_yield_to_a_higher_priority_and_their_driver_does_not(external, muster, space):
    external.cap_queue(gpu=4)
    for name in ("driver", "exec-1", "exec-2", "exec-3"):
        external.spark_pod("app", name, gpus=1)
    until(lambda: len(external.bound()) == 4)
    urgent = {"queue": space.name, "priority": 5}
    assert muster.finish("true", resources={"cpu": "10m", "gpu": 3}, **urgent).state == "succeeded"
    assert list(external.bound()) == ["app-driver"]
    everything = muster.submit("true", resources={"cpu": "10m", "gpu": 4}, **urgent)
    assert muster.client.why(everything, forecast=False).state == "queued"
    assert list(external.bound()) == ["app-driver"]


def test_a_lone_user_takes_all_and_two_converge_on_equal_shares(external):
    external.cap_queue(gpu=8)
    for user in ("ann", "bob"):
        for number in range(8):
            external.spark_pod(user, f"exec-{number}", gpus=1, labels={"muster.dev/user": user})
        until(lambda user=user: len(external.bound(user)) == (8 if user == "ann" else 4), user)
    assert len(external.bound("ann")) == 4


def test_the_executors_of_a_driver_that_has_ended_are_removed(external, space):
    external.cap_queue(gpu=2)
    notebook = external.pod("notebook", f"{HOLD}; exit 137", schedulerName="default-scheduler")
    for number in range(3):
        external.spark_pod("session", f"exec-{number}", gpus=1, owner=notebook)
    until(lambda: len(external.bound("session")) == 2)
    space.release("notebook", container="work")
    until(lambda: [pod["metadata"]["name"] for pod in space.list("pods")] == ["notebook"])
