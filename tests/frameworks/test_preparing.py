"""What each framework makes of a job, and what it refuses. Nothing is run."""

import json

import pytest

from muster import frameworks
from muster.formats.job import read_job
from muster.model.backend import Capabilities
from muster.model.errors import InvalidInput
from muster.model.job.resolve import resolve
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt, Job, Submitter
from tests.support.installation import CHECKOUT

WITH_HELPERS = {
    "mpi": "launcher",
    "ray": "head",
    "spark": "driver",
    "flink": "jobmanager",
}
RUNS = {"command": "true"}


def prepare(framework, **fields):
    return frameworks.prepare(JobSpec.parse({"framework": framework, **fields}))


def environments(spec, devices=()):
    job = Job("job", resolve(spec), Submitter("ann"), "ann", 0, run=1)
    for name, role in spec.roles.items():
        for index in range(role.replicas.min):
            task = Attempt("job", name, index, 1, 1, "n@east", devices, 0, host=f"{name}{index}")
            task.capabilities = Capabilities(needs_image=True, own_network=True)
            task.ports = dict.fromkeys(frameworks.ports_wanted(spec, task), 7000)
            job.attempts[name, index] = task
    launches = frameworks.launches(job, job.attempts.values())
    return {launch.attempt.task: launch.env for launch in launches}


@pytest.mark.parametrize(("framework", "lead"), WITH_HELPERS.items())
def test_the_command_moves_to_a_lead_and_the_resources_stay_with_the_workers(framework, lead):
    spec = prepare(framework, command=["mpirun", "x"], replicas=3, resources={"gpu": 2}, ports="a")

    first, workers = spec.roles[lead], spec.roles["worker"]
    assert (first.command, first.ports["a"], first.replicas.max) == (("mpirun", "x"), 0, 1)
    assert (workers.command, workers.ports, workers.replicas.max) == (None, {}, 3)
    assert ("gpu" in first.resources, "gpu" in workers.resources) == (False, True)
    assert spec.completion.roles == (lead,)


@pytest.mark.parametrize("framework", [*WITH_HELPERS, "mxnet", "tensorflow", "jax", "xgboost"])
def test_a_prepared_job_can_be_submitted_again_as_it_is(framework):
    spec = prepare(framework, command="python train.py", replicas=2)

    assert frameworks.prepare(JobSpec.parse(spec.dump())) == spec


@pytest.mark.parametrize("directory", ["mpi", "pytorch", "spark", "tensorflow"])
def test_the_examples_job_files_are_valid(directory):
    specs = [read_job(path) for path in (CHECKOUT / "examples" / directory).glob("*.yaml")]

    assert directory in {frameworks.prepare(spec).framework for spec in specs}


def test_a_link_follows_its_port_to_the_lead():
    spec = prepare("spark", **RUNS, ports="board", links={"board": {"role": "worker"}})

    assert {name: link.role for name, link in spec.links.items()} == {
        "board": "driver",
        "ui": "driver",
    }


def test_what_a_job_says_of_its_end_is_kept():
    stated = {"completion": {"min_succeeded": 1}, "on": {"event": "lost", "do": "fail"}}

    spec = prepare("ray", **RUNS, **stated)

    assert (spec.completion.roles, spec.roles["worker"].on) == ((), ())
    assert prepare("ray", **RUNS).roles["worker"].on[0].do == "restart_task"
    assert prepare("mpi", **RUNS).roles["worker"].on == ()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["./solve", "a b"], ("mpirun", "./solve", "a b")),
        ("./solve $X", ("mpirun", "/bin/sh", "-c", "./solve $X")),
        ("make && /opt/bin/mpiexec ./solve", "make && /opt/bin/mpiexec ./solve"),
        (["horovodrun", "-np", "2", "x"], ("horovodrun", "-np", "2", "x")),
        (
            ["python", "x.py", "--backend", "deepspeed"],
            ("mpirun", "python", "x.py", "--backend", "deepspeed"),
        ),
    ],
)
def test_mpirun_is_added_unless_the_command_has_a_launcher(command, expected):
    assert prepare("mpi", command=command).roles["launcher"].command == expected


@pytest.mark.parametrize(
    ("framework", "fields", "field", "fix"),
    [
        ("jax", {}, "roles.worker.command", "say what to run"),
        ("ray", {}, "roles.worker.command", "say what to run"),
        ("ray", {"roles": {"head": {}, "worker": {}}}, "roles.head.command", "say what to run"),
        ("ray", {"roles": {"boss": RUNS, "worker": {}}}, "roles", "a role called `head`"),
        ("mpi", {"roles": {"launcher": RUNS, "worker": RUNS}}, "roles", "no `command`"),
        ("mpi", RUNS | {"replicas": {"max": 2}}, "roles.worker.replicas", "give one number"),
        ("mpi", RUNS | {"replicas": 2000}, "roles", "at most 1,500"),
        (
            "spark",
            RUNS | {"resources": {"memory": "1Gi"}},
            "roles.worker.resources.memory",
            "1152Mi",
        ),
        ("spark-history", RUNS, "framework", "give no command"),
        (
            "flink",
            {"roles": {"jobmanager": RUNS | {"replicas": 2}, "w": {}}},
            "roles.jobmanager.replicas",
            "one jobmanager",
        ),
        ("tensorflow", {"roles": {"ps": {}, "worker": {}}}, "roles", "has a command"),
        ("tensorflow", {"roles": {"chief": RUNS | {"replicas": 2}}}, "roles.chief", "one chief"),
        (
            "pytorch",
            {"roles": {"a": RUNS | {"replicas": {"min": 0, "max": 1}}, "b": RUNS}},
            "roles.a.replicas",
            "min of 1",
        ),
    ],
)
def test_a_job_that_cannot_work_is_refused_with_the_field_and_the_fix(
    framework, fields, field, fix
):
    with pytest.raises(InvalidInput) as refusal:
        prepare(framework, **fields)

    (problem,) = refusal.value.problems
    assert problem.field == field
    assert fix in problem.message


def test_tf_config_lists_the_cluster_without_the_evaluator():
    roles = {"ps": {}, "worker": {"replicas": 2}, "chief": RUNS, "evaluator": RUNS, "board": RUNS}

    given = environments(prepare("tensorflow", roles=roles))

    workers = ["worker0:7000", "worker1:7000"]
    cluster = {"ps": ["ps0:7000"], "worker": workers, "chief": ["chief0:7000"]}
    for role, index in (("worker", 1), ("evaluator", 0)):
        config = json.loads(given[f"{role}-{index}"]["TF_CONFIG"])
        assert config == {"cluster": cluster, "task": {"type": role, "index": index}}
    assert "TF_CONFIG" not in given["board-0"]
    assert given["ps-0"]["TF_NUM_INTEROP_THREADS"] == "4"


def test_mxnet_gets_a_scheduler_a_server_and_its_variables():
    spec = prepare("mxnet", command="python train.py", replicas=3)

    given = environments(spec)

    assert {role.command for role in spec.roles.values()} == {"python train.py"}
    assert spec.completion.roles == ("worker",)
    for task in ("scheduler-0", "server-0", "worker-2"):
        assert (
            given[task].items()
            >= {
                "DMLC_ROLE": task[:-2],
                "DMLC_PS_ROOT_URI": "scheduler0",
                "DMLC_PS_ROOT_PORT": "7000",
                "DMLC_NUM_SERVER": "1",
                "DMLC_NUM_WORKER": "3",
            }.items()
        )


def test_jax_takes_all_of_a_tasks_devices():
    given = environments(prepare("jax", **RUNS), devices=(5, 7))

    assert given["worker-0"]["JAX_LOCAL_DEVICE_IDS"] == "0,1"


def test_xgboosts_task_ids_sort_in_rank_order():
    given = environments(prepare("xgboost", **RUNS, replicas=12))

    ids = [env["DMLC_TASK_ID"] for env in given.values()]
    assert ids == sorted(set(ids))
