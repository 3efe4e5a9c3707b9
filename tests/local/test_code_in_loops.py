"""A loop writes a script, submits it, and writes the next one before the first has been read."""

import sys

import pytest

from tests.support.waiting import until

SLOW_IMPORT = """
    import os, time
    print("up")
    while not os.path.exists("release"):
        time.sleep(0.05)
    import config
    print(config.RATE)
"""


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [("a.py", "print({})", [sys.executable, "a.py"]), ("a.sh", "echo {}", "sh a.sh")],
)
def test_each_job_runs_its_own_version(install, name, text, command):
    muster, jobs = install("cpu=32,memory=8Gi"), []
    for number in range(20):
        muster.write(name, text.format(number))
        jobs.append(muster.submit(command))

    printed = [muster.client.logs(muster.wait(job)).split()[-1] for job in jobs]

    assert printed == [str(number) for number in range(20)]


def test_a_module_that_is_imported_late_is_the_submitted_one(muster):
    muster.finish("true")
    muster.write("train.py", SLOW_IMPORT)
    muster.write("config.py", "RATE = 1")
    job = muster.submit([sys.executable, "train.py"])
    until(lambda: muster.client.logs(job), "its start")

    muster.write("config.py", "RATE = 2")
    muster.release()

    assert muster.client.logs(muster.wait(job)) == "up\n1\n"


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_job_runs_the_script_that_it_has_just_written(muster, in_a_file):
    for word in ("first", "second"):
        script = f"""echo 'print("{word}")' > made.py; echo 'echo {word}' > made.sh
            {sys.executable} made.py; sh made.sh"""
        muster.write("main.sh", script)

        job = muster.finish("sh main.sh" if in_a_file else script)

        assert muster.client.logs(job) == f"{word}\n{word}\n"
