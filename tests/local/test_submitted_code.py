"""A job runs the code that was submitted, in a directory whose data stays live."""

from tests.support.installation import HOLD
from tests.support.waiting import until

TRAIN = "import model; open('ran', 'a').write(model.VERSION + open('data').read() + ' ')"


def project(muster, version, data):
    for name, text in {
        "train.py": TRAIN,
        "model.py": f"VERSION = {version!r}",
        "data": data,
    }.items():
        muster.write(name, text)


def test_later_members_and_retries_run_what_was_submitted_unless_asked_not_to(install):
    muster = install()
    project(muster, "A", "1")
    first = muster.submit(HOLD)
    command = "python train.py; [ $MUSTER_ATTEMPT = 2 ]"
    sweep = muster.submit(command, array={"count": 2, "parallel": 1}, retries=1, after=first.id)
    live = muster.submit("python train.py", live_code=True, after=sweep.id)
    project(muster, "B", "2")
    muster.release()

    assert muster.wait(live).state == "succeeded"
    assert (muster.directory / "ran").read_text().split() == ["A2"] * 4 + ["B2"]


def test_a_schedule_takes_the_code_at_each_run(install):
    muster = install()
    project(muster, "A", "")
    muster.submit("python train.py", schedule="* * * * * *")
    until((ran := muster.directory / "ran").exists)
    muster.write("model.py", "VERSION = 'new'")
    until(lambda: "new" in ran.read_text(), "a run of the new code")


def test_an_image_that_is_not_used_is_said_so(muster):
    done = muster.run("run", "--name", "plain", "--image", "python:3", "--", "true")
    assert "the image python:3 is not used" in done.stderr
    assert "the image python:3 is not used" in muster.run("status", "plain").stdout
