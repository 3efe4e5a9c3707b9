"""A researcher with a sweep and many jobs, on a private server whose jobs are real processes."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.installation import HOLD


@pytest.fixture
def owner(muster, visit):
    return visit(muster.client.browser_url("/ui/jobs"))


def test_a_log_is_searched_and_saved_whole_and_says_what_its_view_leaves_out(muster, owner):
    command = "[ $MUSTER_RANK != 0 ] || { echo warning; seq $((LINES - 1)); }; echo done"
    short, long = (muster.finish(command, replicas=8, env={"LINES": n}) for n in (2000, 60_000))

    expect(owner.go(f"jobs/{short.id}/logs").locator(".toolbar")).to_contain_text("2,008 linesSave")
    owner.go(f"jobs/{long.id}/logs")
    owner.sees("5,000 lines. Earlier ones are left out")
    owner.page.get_by_label("Search the log").fill("WARN")
    owner.sees("1 match in 60,008 lines")
    owner.sees("worker-0warning", ".log")
    lines = owner.save("Save")[1].splitlines()
    assert (len(lines), lines[0], lines[-1]) == (60_008, "[worker-0] warning", "[worker-7] done")


def test_scaling_is_whole_or_not_at_all_and_says_what_still_waits(muster, owner):
    roles = {name: {"command": HOLD, "resources": {"gpu": 1}} for name in ("a", "b")}
    job = muster.until_state(muster.submit(roles=roles), "running")
    hog = muster.until_state(muster.submit(HOLD, name="hog", resources={"gpu": 2}), "running")
    owner.go(f"jobs/{job.id}")
    owner.expect_refusals(422)

    owner.press("Scale")
    owner.page.get_by_label("Tasks of a").fill("3")
    owner.page.get_by_label("Tasks of b").fill("9")
    owner.press("Scale the job")
    owner.sees("GPU", "dialog .problem")
    assert muster.client.status(job).max_tasks == 2
    owner.page.get_by_label("Tasks of b").fill("1")
    owner.press("Scale the job")
    owner.sees("2 more tasks wait", ".notices")

    owner.go(f"jobs/{hog.id}")
    owner.press("Cancel")
    muster.release()
    muster.wait(hog)
    owner.press("Cancel the job")
    owner.sees("hog had already succeeded", ".notices")


def test_time_suspended_is_no_time_run(muster, owner):
    job = muster.until_state(muster.submit(HOLD), "running")
    muster.client.suspend(job)
    ran = round(muster.until_state(job, "suspended").ran_for)

    owner.page.clock.set_fixed_time("2099-01-01")
    owner.go(f"jobs/{job.id}")
    owner.sees(f"Ran for{ran}s")
    owner.sees("worker-0Suspended")


def test_a_step_did_not_run_and_runs_again_after_its_own_sibling_in_its_directory(muster, owner):
    muster.write("second.sh", "echo found")
    steps = [{"name": "first", "command": "exit $CODE"}]
    steps += [{"name": "second", "after": "first", "command": "sh second.sh"}]
    good, bad = (muster.finish(jobs=steps, env={"CODE": code}) for code in (0, 3))

    owner.go(f"jobs/{bad.id}")
    owner.sees("1 failed, 1 not run")
    owner.page.locator(".step", has_text="Not run").click()
    owner.page.locator(".callout").get_by_role("link", name=f"{bad.id}-0").click()
    owner.sees("It exited with code 3")

    owner.go(f"jobs/{good.id}-1")
    owner.sees(f"Folder{muster.directory}")
    owner.press("Run again")
    expect(owner.page.get_by_label("Job file")).to_have_value(re.compile(f"{good.id}-0"))
    owner.press("Submit")
    owner.sees("Succeeded", ".title")


def test_a_draft_outlasts_a_reload_and_the_file_has_the_forms_fields(muster, owner):
    page = owner.page
    owner.go("submit")
    page.get_by_label("Command").fill('echo "[$B]"')
    page.get_by_label("Tasks", exact=True).fill("2-4")
    page.get_by_label("Variables").fill('B="hello world"')
    page.get_by_label("Image").fill("python:3.12")
    owner.press("Queues")
    owner.go("submit?mode=file")
    expect(page.get_by_label("Job file")).to_have_value(re.compile('replicas: "2-4"'))

    owner.press("Submit")
    owner.sees("python:3.12 is not used", ".problems")
    owner.press("Submit anyway")
    owner.sees("Succeeded", ".title")
    job = next(muster.client.jobs())
    assert (job.max_tasks, muster.client.logs(job, task="worker-0")) == (4, "[hello world]\n")
    expect(owner.go("submit").get_by_label("Command")).to_have_value("")


def test_many_jobs_are_found_and_cancelled_at_once(muster, owner):
    ids = muster.client.submit_many([{"name": "bulk", "command": "sleep 600"}] * 60)
    other = muster.submit("sleep 600", name="kept")
    owner.go("jobs?q=bulk")

    owner.page.get_by_label("Select all on this page").check()
    owner.press("Select all that match")
    owner.press("Cancel 60")
    owner.press("Cancel them")

    owner.sees(re.compile(r"\d+ cancelled"), ".notices")
    assert {muster.wait(job).state for job in ids} == {"cancelled"}
    assert not muster.client.status(other).state.finished
    owner.page.get_by_label("Ended", exact=True).select_option("1h")
    owner.press("bulk")
    owner.page.locator(".crumbs a").first.click()
    expect(owner.page).to_have_url(re.compile("q=bulk&ended=1h"))
    owner.go("jobs?q=bulk&ended=between&before=2020-01-01T00:00")
    owner.sees("No job matches")


def test_a_sweep_has_its_table_and_curves_and_its_members_are_found(muster, owner):
    train = f"for s in 1 2 3; do echo step=$s loss=$((X * 10 / s)); done; [ $X != 2 ] && {HOLD}"
    sweep = muster.submit(train, name="tuning", array={"grid": {"X": [3, 1, 2], "LAST": ["z"]}})
    page, members = owner.page, owner.page.locator(".results .name")

    owner.go("jobs?state=failed&q=tuning")
    expect(page.locator(".card", has_text="with failed members")).to_contain_text("1 failed")
    owner.go(f"jobs/{sweep.id}")
    expect(members).to_have_text(["tuning-1", "tuning-2", "tuning-0"])
    expect(page.locator(".curves path")).to_have_count(3)
    owner.press("loss ↑")
    expect(members).to_have_text(["tuning-0", "tuning-2", "tuning-1"])

    page.set_viewport_size({"width": 390, "height": 800})
    owner.go(f"jobs?q={sweep.id}-1")
    expect(page.get_by_text("X=1 LAST=z")).to_be_in_viewport()
    owner.press("tuning-1")
    owner.sees(re.compile("ValuesX=1 LAST=z.*MetricsLast: 3"))


def test_usage_is_of_whole_days_where_the_viewer_is_and_its_file_names_them(muster, visit):
    muster.finish("sleep 1")
    visitor = visit(muster.client.browser_url("/ui/usage"), timezone_id="Pacific/Honolulu")

    visitor.sees(re.compile("From .* 00:00:00 .* until .* 00:00:00"))
    name, text = visitor.save("CSV")
    assert re.fullmatch(r"usage-[\d-]{10}-to-[\d-]{10}\.csv", name)
    assert re.search(r"T10:00Z,[\d-]+T10:00Z", text), text
    visitor.page.get_by_label("First day").fill("2020-02-01")
    visitor.page.get_by_label("Last day").fill("2020-02-29")
    visitor.sees("Nothing was used")
    expect(visitor.go("best-time")).to_contain_text("Too little history")
