"""`pip` requirements, installed by the real pip from wheels that the tests make."""

import os
import subprocess
import sys

import pytest

from tests.support.installation import HOLD
from tests.support.waiting import written
from tests.support.wheels import OFFLINE, make_wheel

pytestmark = pytest.mark.slow

SHOW = "python -c 'import greeting, psutil; print(greeting.VERSION)'"


@pytest.fixture
def index(tmp_path):
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "wheels", "greeting", version)
    return OFFLINE | {"PIP_FIND_LINKS": str(tmp_path / "wheels")}


def test_many_tasks_build_once_over_their_own_python_and_later_jobs_not_at_all(muster, index):
    gang = muster.finish(f"{SHOW} && greeting", replicas=4, pip=["greeting<2"], env=index)
    later = muster.finish(SHOW, pip=["greeting<2"], env=index)

    output = muster.client.logs(gang)
    assert output.count("building the environment ") == 1
    assert output.count("\n1.0\nhello") + output.startswith("1.0\nhello") == 4
    assert muster.client.logs(later) == "1.0\n"


PROJECT = """
    [project]
    name = "mine"
    version = "1"
    requires-python = ">=3.9"
    dependencies = ["greeting", "elsewhere ; sys_platform == 'win32'"]
"""


def test_a_project_file_gives_its_dependencies_and_a_lock_its_versions(muster, index, tmp_path):
    make_wheel(tmp_path / "wheels", "elsewhere", "1.0")
    muster.write("pyproject.toml", PROJECT)
    lock = "lock", "--no-index", "--no-cache", "--find-links", str(tmp_path / "wheels")
    subprocess.run([sys.executable, "-m", "uv", *lock], cwd=muster.directory, check=True)
    make_wheel(tmp_path / "wheels", "greeting", "3.0")
    for file, version in (("pyproject.toml", "3.0"), ("uv.lock", "2.0")):
        log = muster.client.logs(muster.finish(SHOW, pip=file, env=index))
        assert log.endswith(f"\n{version}\n")
        assert "installed elsewhere" not in log


def test_a_name_that_is_a_file_is_never_looked_up(muster, index):
    for file in ("environment.yml", "Pipfile", "poetry.lock", "setup.py"):
        assert (
            "give a requirements file"
            in muster.run("run", "--pip", file, "--", "true", code=2).stderr
        )
    muster.write("greeting", "")
    job = muster.finish(SHOW, pip="greeting", env=index)
    (muster.directory / "greeting").unlink()
    assert "greeting is a file" in job.reason


def test_a_change_in_an_included_file_makes_a_new_environment(muster, index):
    (muster.directory / "needs").mkdir()
    muster.write("needs/all of it.txt", "-r base.txt  # shared\n")
    outputs = []
    for version in ("1.0", "2.0"):
        muster.write("needs/base.txt", f"greeting=={version}\n")
        flags = ("--pip", "needs/all of it.txt")
        outputs.append(muster.run("run", *flags, "--", "sh", "-c", SHOW, env=index).stdout)

    assert [output.splitlines()[-1] for output in outputs] == ["1.0", "2.0"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_include_after_a_byte_order_mark_is_followed(muster, index, encoding):
    (muster.directory / "all.txt").write_text("-r base.txt\n", encoding=encoding)
    for version in ("1.0", "2.0"):
        muster.write("base.txt", f"greeting=={version}\n")
        job = muster.finish(SHOW, pip=["-r all.txt"], env=index)
        assert muster.client.logs(job).endswith(f"\n{version}\n")


def test_a_failed_build_is_the_cause_and_is_not_cached(muster, index):
    fields = {"pip": ["greeting==3.0"], "env": index}
    failed = muster.finish(SHOW, replicas=2, **fields)
    make_wheel(muster.directory / "wheels", "greeting", "3.0")

    assert "cannot install the `pip` requirements" in failed.reason
    assert "No matching distribution found for greeting==3.0" in failed.reason
    assert muster.client.logs(muster.finish(SHOW, **fields)).endswith("\n3.0\n")


def test_a_build_that_was_cut_short_is_made_again(muster, index):
    constraints = muster.directory / "constraints"
    os.mkfifo(constraints)  # pip waits for it
    fields = {"pip": "greeting", "env": index | {"PIP_CONSTRAINT": str(constraints)}}
    first = muster.submit(SHOW, **fields)
    with constraints.open("w"):
        muster.wait(muster.client.cancel(first))
    constraints.unlink()
    constraints.touch()

    assert muster.client.logs(muster.finish(SHOW, **fields)).endswith("\n2.0\n")


def test_an_environment_that_is_long_unused_is_dropped_unless_a_task_has_it(muster, index):
    muster.finish("true", pip="greeting==1.0", env=index)
    muster.submit(f"echo $VIRTUAL_ENV >held; {HOLD}", pip="greeting==2.0", env=index)
    held = written(muster.directory / "held").strip()
    for mark in (muster.home.path / "pip").glob("*.used"):
        os.utime(mark, (0, 0))

    muster.finish("echo $VIRTUAL_ENV >new", pip="greeting", env=index)

    kept = {str(path) for path in (muster.home.path / "pip").iterdir() if path.is_dir()}
    assert kept == {held, written(muster.directory / "new").strip()}


def test_arguments_and_a_missing_command_are_as_without_pip(muster, index):
    words = ["a b", "$HOME", "", "-c", "x\ny"]

    echoed = muster.finish(["printf", "[%s]", *words], pip=["greeting"], env=index)
    missing = muster.finish(["no-such-program"], pip=["greeting"], env=index, retries=1)

    assert muster.client.logs(echoed).endswith("".join(f"[{word}]" for word in words))
    assert (missing.exit_code, missing.tasks[0].attempt) == (127, 1)
