"""What a task is launched with. Nothing is run."""

import pytest

from muster import frameworks
from muster.model.job.spec import JobSpec
from muster.model.state.job import Attempt, Job, Submitter
from tests.support.frameworks import ARGUMENTS


def workers_launch(**fields):
    """Of a job with one task in each role, all on one node."""
    spec = frameworks.resolve_job(JobSpec.parse(fields))
    job = Job("job", spec, Submitter("ann"), "ann", 0, run=1)
    for role in spec.roles:
        task = job.attempts[role, 0] = Attempt("job", role, 0, 1, 1, "n", (), 0, host=role)
        task.ports = dict.fromkeys(frameworks.ports_wanted(spec, task), 7000)
    [launch] = frameworks.launches(job, [job.attempts["worker", 0]])
    return launch


@pytest.mark.parametrize("framework", ["tensorflow", "jax", "mxnet"])
def test_c29_a_framework_with_no_launcher_leaves_the_command_as_it_was_written(framework):
    command = ("python", "train.py", *ARGUMENTS)

    assert workers_launch(framework=framework, command=command).argv == command


def test_submarines_tensorboard_is_no_rank_of_pytorchs():
    roles = {name: {"command": "true"} for name in ("master", "worker", "tensorboard")}

    env = workers_launch(framework="pytorch", dialect="submarine", roles=roles).env

    assert env["RANK"] == "1"
    assert {env[name] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "PET_NNODES")} == {"2"}
