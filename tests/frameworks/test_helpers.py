"""Helper roles and other packages' frameworks, with shell commands in the frameworks' place."""

import os

from tests.support.installation import HOLD

PLUGIN = """
    from muster.frameworks import Framework

    class Greeter(Framework):
        def ports(self, spec, role, index):
            return ("greet",)

        def variables(self, gang, task):
            return {"PEERS": len(gang.tasks) // int(gang.job.spec.env.get("BY", 1))}

        def script(self, gang, task):
            return 'echo "hello from $PEERS"; exec "$@"'
    """


def test_c26_parameter_servers_end_with_the_job_and_are_no_failures(muster):
    roles = {
        "chief": {"command": "until [ -e done.0 -a -e done.1 ]; do sleep 0.05; done"},
        "worker": {"command": "touch done.$MUSTER_INDEX", "replicas": 2},
        "ps": {"command": HOLD, "replicas": 2},
    }

    job = muster.finish(roles=roles, framework="tensorflow")

    assert (job.state, job.failure, job.earlier_attempts) == ("succeeded", None, ())
    assert [task.state for task in job.tasks if task.role == "ps"] == ["stopped"] * 2
    assert not muster.task_processes(job)


def test_a_framework_that_is_not_installed_says_so(muster):
    job = muster.finish("true", framework="ray", env={"PATH": "/usr/bin:/bin"})

    assert (job.state, job.exit_code) == ("failed", 127)
    assert "command not found: 'ray'; install Ray" in job.failure.last_lines[-1]


def test_the_key_of_a_job_is_its_own_and_no_reply_has_it(muster):
    roles = {"launcher": {"command": "echo $MUSTER_PEER_KEY >>keys"}, "worker": {}}

    jobs = [muster.finish(roles=roles, framework="mpi") for _ in range(2)]

    first, second = (muster.directory / "keys").read_text().split()
    assert first != second
    assert first not in muster.run("status", jobs[0].id, "--json").stdout


def test_jobs_of_a_workflow_and_members_of_an_array_get_their_helpers(muster):
    command = 'ssh $(cut -d " " -f 1 $MUSTER_HOSTFILE) "echo \\$MUSTER_ROLE >>reached"'
    mpi = {"framework": "mpi", "roles": {"launcher": {"command": command}, "worker": {}}}
    jobs = [{"name": "first", **mpi}, {"name": "second", "after": "first", "array": 2, **mpi}]

    assert muster.finish(jobs=jobs).state == "succeeded"
    assert (muster.directory / "reached").read_text() == "worker\n" * 3


def test_another_package_adds_a_framework_and_its_bugs_stop_only_its_own_jobs(install):
    muster = install()
    muster.env["PYTHONPATH"] = os.pathsep.join(
        filter(None, (str(muster.directory), muster.env.get("PYTHONPATH")))
    )
    muster.write("greeter.py", PLUGIN)
    (muster.directory / "greeter-1.dist-info").mkdir()
    muster.write("greeter-1.dist-info/METADATA", "Name: greeter\nVersion: 1\n")
    entries = "[muster.frameworks]\ngreeter = greeter:Greeter\nabsent = nowhere:Nothing\n"
    muster.write("greeter-1.dist-info/entry_points.txt", entries)
    muster.write("job.yaml", "command: ls\nframework: absent\n")

    buggy = muster.run("run", "--framework", "greeter", "-e", "BY=0", "--", "true", code=78)
    good = muster.finish("test $MUSTER_PORT_GREET", framework="greeter", replicas=2)
    refused = muster.run("validate", "job.yaml", code=2)

    assert "'greeter' has a bug: ZeroDivisionError" in buggy.stdout
    assert good.state == "succeeded"
    assert muster.client.logs(good, task="worker-1") == "hello from 2\n"
    assert "job.yaml:2: framework: 'absent' cannot be loaded from nowhere:Nothing" in refused.stderr


def test_a_server_that_ends_gives_the_task_its_exit_code(muster):
    muster.write("ray", '#!/bin/sh\ncase "$*" in *--head*) exit 3 ;; esac; exec sleep 600')
    (muster.directory / "ray").chmod(0o755)
    path = {"PATH": f"{muster.directory}:{muster.env['PATH']}"}
    muster.run("run", "--framework", "ray", "--", "true", env=path, code=3)
