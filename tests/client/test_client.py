"""The SDK, as a program uses it."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

import muster as sdk
from tests.support.installation import HOLD


def test_a_job_file_can_be_read_changed_and_run(muster):
    spec = sdk.read_job(muster.write("job.yaml", "name: from-file\ncommand: echo $MUSTER_RANK"))
    job = muster.client.submit(spec, name="changed", retries=1)
    job = muster.client.wait(job)
    assert (job.name, job.state, job.spec["retries"]) == ("changed", sdk.JobState.SUCCEEDED, 1)
    assert muster.client.logs(job) == "0\n"


def test_single_role_fields_override_a_file_that_has_one_role(muster):
    spec = sdk.read_job(muster.write("job.yaml", "command: echo $MUSTER_RANK"))
    assert muster.client.logs(muster.wait(muster.client.submit(spec, replicas=2))) == "0\n1\n"


def test_paths_count_as_text(muster):
    assert muster.client.logs(muster.finish(["echo", Path("/a/b"), 3])) == "/a/b 3\n"


def test_errors_have_types_and_fields(muster):
    with pytest.raises(sdk.InvalidInput) as wrong:
        muster.client.submit(command="true", resources={"memory": "512m"})
    assert [problem.field for problem in wrong.value.problems] == ["resources.memory"]
    with pytest.raises(sdk.Refused):
        muster.client.check(command="true", resources={"gpu": 99})
    with pytest.raises(sdk.NotFound):
        muster.client.status("nobody")
    with pytest.raises(TimeoutError):
        muster.client.wait(muster.submit(HOLD), timeout=0.05)
    with (
        sdk.Client(muster.home.running_server().url, "wrong") as stranger,
        pytest.raises(sdk.Unauthorized),
    ):
        stranger.nodes()


def test_listing_goes_through_every_page(muster, monkeypatch):
    monkeypatch.setattr("muster.client.jobs._PAGE_SIZE", 2)
    submitted = [muster.submit("true", name="listed").id for _ in range(5)]
    assert [job.id for job in muster.client.jobs(name="listed")] == submitted[::-1]
    assert [job.id for job in muster.client.jobs(name="listed", limit=3)] == submitted[:1:-1]


def test_an_address_where_nothing_listens_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with sdk.Client(url) as client, pytest.raises(sdk.Unavailable, match="check MUSTER_URL"):
            client.server()


def test_a_short_command_loads_none_of_the_servers_libraries():
    modules = "main", "jobs.run", "jobs.basics", "jobs.status", "log_printer"
    imports = ", ".join(f"muster.cli.{module}" for module in modules)
    program = f"import sys, muster.client, {imports}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"pydantic", "fastapi", "sqlalchemy", "yaml"} & set(loaded)


def test_exec_gives_a_string_to_a_shell(muster):
    job, printed = muster.until_state(muster.submit(HOLD), "running"), []
    code = muster.client.exec(
        job, "echo $MUSTER_ROLE; exit 3", write=lambda _, d: printed.append(d)
    )
    muster.client.cancel(job)
    assert (code, b"".join(printed)) == (3, b"worker\n")


def test_tensorboard_takes_one_name_for_one_job(muster):
    with pytest.raises(sdk.NotFound, match="'nobody'"):
        muster.client.tensorboard("nobody")


def test_a_job_is_checked_in_the_directory_that_it_would_run_in(muster):
    muster.write("only-here.txt", "")
    fields = {"inputs": {"data": "only-here.txt"}}
    sdk.Executor(client=muster.client, directory=muster.directory, **fields).shutdown()
    assert muster.client.check(command="true", directory=muster.directory, **fields)
    with pytest.raises(sdk.Refused, match=r"only-here\.txt"):
        muster.client.check(command="true", **fields)
