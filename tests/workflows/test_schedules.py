"""Schedules on a real server. What they decide, and when, is in test_decisions.py."""

import uuid

from tests.support.files import files_holding
from tests.support.installation import HOLD
from tests.support.waiting import until, written

EVERY_SECOND = "* * * * * *"


def test_runs_keep_the_submit_context_and_a_removed_schedule_lets_its_run_end(muster):
    secret = uuid.uuid4().hex
    command = ("--", "sh", "-c", f"echo $TOKEN > seen; {HOLD}")
    flags = ("run", "--name", "tick", "--schedule", EVERY_SECOND, "--timezone", "Asia/Tokyo")
    made = muster.run(*flags, *command, env={"TOKEN": secret})
    schedule = made.stdout.strip()

    assert " JST" in made.stderr
    assert written(muster.directory / "seen") == f"{secret}\n"
    assert "you have a schedule named 'tick'" in muster.run(*flags, *command, code=2).stderr
    context = muster.home.submit_contexts / schedule
    assert files_holding(secret, muster.home.path) == {context: 0o600}

    until(lambda: muster.client.schedules()[0].missed, "an overlap")
    muster.run("schedules", "pause", "tick")
    assert muster.run("schedules").stdout.rstrip().endswith("paused")
    assert muster.client.resume_schedule("tick").state == "running"
    muster.run("schedules", "remove", "tick")
    assert muster.client.schedules() == []
    muster.release()

    runs = muster.wait(schedule).members
    assert (runs.total, runs.succeeded) == (1, 1)
    until(lambda: not context.exists(), "the submit context's removal")
