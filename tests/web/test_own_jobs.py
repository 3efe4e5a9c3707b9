"""One person's journeys, on a private server whose jobs are real processes."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.installation import HOLD

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def owner(muster, visit):
    return visit(muster.client.browser_url("/ui/jobs"))


def test_muster_open_leads_to_the_form_whose_errors_stand_at_their_fields(muster, visit):
    visitor = visit(muster.run("open").stdout.strip())
    page = visitor.page
    visitor.expect_refusals(400, 422)
    visitor.press("New job")
    page.get_by_label("Command").fill('echo "$GREETING" > made-here; cat made-here')
    page.get_by_label("Name", exact=True).fill("from-the-form")
    page.get_by_label("Variables").fill("GREETING=a=b c\n")
    page.get_by_label("Folder to run in").fill(str(muster.directory))
    memory = page.get_by_label("Memory per task")
    for wrong, complaint in (("lots", "lots"), ("900Ti", "900Ti")):
        memory.fill(wrong)
        visitor.press("Submit")
        expect(memory).to_have_accessible_description(re.compile(complaint))
        expect(memory).to_be_focused()
    memory.fill("64Mi")
    visitor.press("Submit")
    visitor.sees("Succeeded", ".title")
    assert (muster.directory / "made-here").read_text() == "a=b c\n"

    visitor.press("Run again")
    expect(page.get_by_label("Job file")).to_have_value(re.compile("GREETING: a=b c"))
    visitor.press("Submit")
    visitor.sees("Succeeded", ".title")
    assert len(list(muster.client.jobs(name="from-the-form"))) == 2


def test_a_pasted_file_is_marked_at_its_line_and_a_workflow_shows_its_graph(muster, owner):
    owner.expect_refusals(400)
    owner.go("submit?mode=file")
    text = """name: pasted
jobs:
  - {name: first, command: 'true'}
  - {name: second, after: frist, command: exit 3}
"""
    owner.page.get_by_label("Job file").fill(text)
    owner.press("Check")
    owner.sees(re.compile("Line 4.*did you mean 'first'"), ".problems")
    assert not list(muster.client.jobs(name="pasted"))
    owner.page.get_by_label("Job file").fill(text.replace("frist", "first"))
    owner.press("Submit")
    expect(owner.page.locator(".step")).to_have_text(
        [re.compile("Succeeded"), re.compile("Failed")]
    )
    expect(owner.page.locator(".graph path.after")).to_have_count(1)

    owner.press("Run the rest again")
    owner.press("Run them")
    expect(owner.page.locator(".step")).to_have_text([re.compile("second")])
    owner.page.locator(".step[href]").click()
    owner.sees("worker-0 failed first")
    owner.sees("It exited with code 3")


def test_what_would_be_lost_of_another_systems_file_is_shown_before_it_is_submitted(muster, owner):
    owner.go("submit?mode=file")
    script = "#!/bin/sh\r\n#SBATCH -J slurm\r\n#SBATCH --mail-type=ALL\r\ntrue\r\n"
    (saved := muster.directory / "job.sh").write_bytes(script.encode("utf-16"))
    owner.page.get_by_label("Choose a file").set_input_files(saved)
    expect(owner.page.get_by_label("Job file")).to_have_value(re.compile("SBATCH"))
    owner.press("Submit")
    owner.sees("Line 3", ".problems")
    assert not list(muster.client.jobs(name="slurm"))
    owner.press("Submit anyway")
    owner.sees(re.compile("slurm.*Succeeded"), ".title")


def test_a_job_says_why_it_waits_and_is_steered_from_its_page(muster, owner):
    hog = muster.submit(HOLD, name="hog", resources={"gpu": 4})
    job = muster.submit(HOLD, name="steered", resources={"gpu": 1})
    owner.press("Waiting")
    owner.press("steered")
    owner.sees(re.compile("Why it waits.*GPU.*Expected start"), ".callout")
    muster.client.cancel(hog)
    owner.sees("Running", ".title")

    owner.expect_refusals(422)
    owner.press("Scale")
    owner.page.get_by_label("Tasks of worker").fill("9")
    owner.press("Scale the job")
    owner.sees("GPU", "dialog .problem")
    owner.page.get_by_label("Tasks of worker").fill("2")
    owner.press("Scale the job")
    owner.sees("worker-1")
    owner.press("Suspend")
    owner.press("Suspend the job")
    owner.sees("Suspended", ".title")
    owner.press("Resume")
    owner.sees("Running", ".title")
    owner.sees("worker-0, suspended", ".timeline")
    owner.press("Cancel")
    owner.press("Go back")
    assert muster.client.status(job).state == "running"
    owner.press("Cancel")
    owner.press("Cancel the job")
    owner.sees("Cancelled", ".title")


def test_logs_come_live_and_whatever_they_hold_stays_text(muster, owner):
    output = (
        f"{MARKUP}\n\x1b[31mred\x1b[0m \x1b]8;;http://example.org\x07link\x1b]8;;\x07\x1b[2J\n"
        "10%\r100%\r\nnaïve \u202e\n"
    )
    muster.write("output", "").write_bytes(output.encode())
    job = muster.submit(f"cat output; {HOLD}; seq 3000; cat output; exit 1", env={"NOTE": MARKUP})
    page, rows = owner.page, owner.page.locator(".log .output > div > div")
    owner.go(f"jobs/{job.id}/logs")
    expect(rows).to_have_text([MARKUP, "red link", "100%", "naïve \ufffd"])
    expect(rows.locator(".red")).to_have_text("red")
    muster.release()
    owner.sees("3,008 lines")
    expect(rows.last).to_be_in_viewport()
    assert rows.count() < 500

    page.keyboard.press("/")
    page.keyboard.type("ALERT(1")
    expect(rows.locator("mark")).to_have_text(["alert(1"] * 2)
    page.reload()
    owner.sees("2 matches in 3,008 lines")
    for tab in ("logs", "", "file"):
        assert owner.go(f"jobs/{job.id}/{tab}").locator("img, b:text-is('bold')").count() == 0
    expect(page.get_by_label("Job file")).to_have_value(re.compile(re.escape(MARKUP)))
    with pytest.raises(Exception, match=r"TrustedHTML|blocked by CSP"):
        page.evaluate("text => document.body.innerHTML = text", MARKUP)
    owner.errors[:] = [error for error in owner.errors if "trusted" not in error.lower()]


def test_the_list_is_searched_filtered_and_sorted_by_keyboard_and_by_address(muster, owner):
    for name, command in (("sieve-a", "true"), ("sieve-b", "false"), ("sieve-c", "true")):
        muster.finish(command, name=name)
    page, names = owner.page, owner.page.locator("tbody .name")
    page.keyboard.press("/")
    page.keyboard.type("SIEVE")
    expect(names).to_have_text(["sieve-c", "sieve-b", "sieve-a"])
    owner.press("Job")
    expect(names).to_have_text(["sieve-a", "sieve-b", "sieve-c"])
    owner.press("Succeeded")
    owner.press("Submitted")
    owner.press("Submitted ↓")
    page.reload()
    expect(names).to_have_text(["sieve-a", "sieve-c"])
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_title("sieve-c · Muster")
    page.go_back()
    expect(names).to_have_text(["sieve-a", "sieve-c"])
    page.keyboard.type("gq")
    expect(page).to_have_title("Queues · Muster")


def test_a_job_leads_to_its_own_page_and_to_the_tensorboard_that_shows_it(muster, owner):
    muster.write("index.html", "<link rel=icon href=data:,>served by the task")
    serve = f"{sys.executable} -m http.server -b 127.0.0.1 $MUSTER_PORT_BOARD"
    trained = muster.finish("true", name="trained")
    lent = {"LOGS": trained.id}
    muster.submit(serve, name="tensorboard", ports=["board"], links=["board"], checkpoints_of=lent)
    owner.go(f"jobs/{trained.id}")
    with owner.context.expect_page() as opened:
        owner.press("TensorBoard")
    expect(opened.value.locator("body")).to_have_text("served by the task")
    assert opened.value.evaluate("opener") is None
