"""Commands that take the filters of `ls`."""

from tests.support.installation import HOLD


def test_jobs_are_listed_and_rerun_by_when_they_ended(install):
    muster = install()
    earlier, later, fine = (muster.finish(command) for command in ("false", "false", "true"))
    between = (earlier.finished_at + (later.finished_at - earlier.finished_at) / 2).isoformat()

    def listed(*filters):
        return [job["id"] for job in muster.json("ls", *filters)]

    assert listed("--ended-since", between) == [fine.id, later.id]
    assert listed("--ended-before", between, "--ended-since", "1h") == [earlier.id]
    asked = muster.run("rerun", "--ended-since", between, code=2).stderr
    assert (later.id in asked, "would rerun 1 job; add --yes" in asked) == (True, True)
    assert len(listed()) == 3
    assert muster.run("rerun", "--ended-since", between, "-y").stdout.split() == listed()[:1]


def test_filters_suspend_resume_and_cancel_only_what_they_match(install):
    muster = install("cpu=1")
    first, second, other = (muster.submit(HOLD, name=name) for name in ("a", "a", "b"))

    muster.run("suspend", "--name", "a", "--yes")
    muster.until_state(other, "running")
    assert muster.until_state(second, "suspended").started_at is None
    muster.until_state(first, "suspended")
    muster.run("resume", "--name", "a", "--yes")
    cancelled = muster.json("cancel", "--state", "queued", "--yes")

    assert {job["id"] for job in cancelled} == {first.id, second.id}
    assert muster.client.status(other).state == "running"
    assert "name jobs, or give filters" in muster.run("cancel", code=2).stderr
    assert "name jobs, or give filters" in muster.run("cancel", "b", "--name", "a", code=2).stderr
