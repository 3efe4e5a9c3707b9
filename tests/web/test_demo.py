"""`muster demo`, and on its full cluster every page, `muster top` and `muster best-time`."""

import os
import pty
import re
import select
import signal
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

import muster
from tests.support.installation import Installation
from tests.support.waiting import until

pytestmark = pytest.mark.slow

# What each page must have drawn, by its address.
PAGES = {
    "jobs": "tbody tr >> nth=49",
    "jobs/crawl-shards": ".cells a >> nth=999",
    "jobs/mixture-of-experts": ".callout >> text=Why it waits",
    "jobs/reranker-wide": ".callout >> text=the loss is nan",
    "jobs/pretrain-70b": ".track .tone-running",
    "jobs/pretrain-70b/logs": ".log >> text=loss",
    "jobs/pretrain-70b/usage": ".plot .area >> nth=2",
    "jobs/release": ".step >> nth=7",
    "jobs/lr-sweep": "tbody >> text=lr-sweep-",
    "jobs/ingest": "tbody tr >> nth=9",
    "submit": "text=GPUs per task",
    "queues?queue=research.language": ".plot .borrowed",
    "queues/edit": "text=No forecast yet",
    "clusters?node=a100-g-7": ".panel >> text=new firmware",
    "clusters?show=reserved": ".rack .reserved",
    "best-time": ".loads .hour:not(.unknown) >> nth=20",
    "usage?by=user": "tbody >> text=USD",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """It is started with settings that it must not use."""
    directory = tmp_path_factory.mktemp("demo")
    (temporary := directory / "tmp").mkdir()
    own = {"MUSTER_ARCHIVE": str(directory / "archive"), "TMPDIR": str(temporary)}
    installation, log = Installation(directory, "cpu=1"), directory / "log"
    with log.open("w") as file:
        process = installation.spawn("demo", "--days=1", env=own, stdout=file, stderr=file)
    try:
        until(lambda: process.poll() is not None or "ticket=" in log.read_text(), "the demo")
        env = dict(re.findall(r"(MUSTER_\w+)=(\S+)", log.read_text()))
        assert env, log.read_text()
        with muster.Client(env["MUSTER_URL"], env["MUSTER_TOKEN"]) as client:
            address = log.read_text().split()[-1]
            yield SimpleNamespace(installation=installation, env=env, client=client, url=address)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert not re.search("Traceback|Warning", log.read_text()), log.read_text()
        assert sorted(path.name for path in directory.iterdir()) == ["log", "tmp", "work"]
        assert list(temporary.iterdir()) == []
    finally:
        installation.close()


def test_every_page_has_something_to_show_and_fits_a_phone(demo, visit):
    visitor = visit(demo.url)
    page = visitor.page
    visitor.sees("Simulated cluster", ".banners")
    for path, drawn in PAGES.items():
        page.set_viewport_size({"width": 1280, "height": 800})
        expect(visitor.go(path).locator(drawn).first, path).to_be_attached()
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    with page.expect_download() as download:
        visitor.press("CSV")
    assert "\nann," in download.value.path().read_text()


def test_the_theme_follows_the_system_until_one_is_chosen(demo, visit):
    visitor = visit(demo.client.browser_url("/ui/submit"), color_scheme="dark")
    root = visitor.page.locator("html")
    expect(root).to_have_css("background-color", "rgb(14, 17, 22)")
    visitor.press("Theme: system")
    visitor.press("Theme: dark")
    visitor.page.reload()
    visitor.settle()
    expect(root).to_have_css("background-color", "rgb(246, 247, 249)")


def test_a_grid_of_1000_tasks_is_one_stop_of_the_tab_key_and_arrows_move_in_it(demo, visit):
    visitor = visit(demo.client.browser_url("/ui/jobs/crawl-shards"))
    visitor.page.locator(".cells [tabindex='0']").focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowUp", "Enter"):
        visitor.page.keyboard.press(key)
    visitor.sees(re.compile("worker-1Running.*cpu-"), "tbody")


@pytest.mark.parametrize("grouping", ["by=user", "by=queue&depth=1", "by=user&queue=product"])
def test_the_usage_page_adds_up_to_the_full_report(demo, grouping):
    def read(path):
        headers = {"Authorization": f"Bearer {demo.env['MUSTER_TOKEN']}"}
        url = f"{demo.env['MUSTER_URL']}/v1/{path}{grouping}"
        return httpx.get(url, headers=headers, trust_env=False, timeout=120).json()

    before, overview, after = map(read, ("usage?", "usage/overview?days=3&", "usage?"))
    report, days = overview["report"], overview["days"]
    assert before["total"]["cost"] <= report["total"]["cost"] <= after["total"]["cost"]
    assert sum(day["cost"] for day in days) == pytest.approx(report["total"]["cost"])
    for row in report["rows"][:5]:
        own = [day for day in days if (day["user"], day["queue"]) == (row["user"], row["queue"])]
        assert sum(day["gpu_hours"] for day in own) == pytest.approx(row["gpu_hours"], abs=1e-3)
    assert len({(day["user"], day["queue"]) for day in days}) == min(overview["all_rows"], 6)


def test_best_time_on_the_command_line(demo):
    run = demo.installation.run
    shown = run("best-time", "--queue", "research", env=demo.env | {"TZ": "Asia/Tokyo"}).stdout
    assert "GPUs taken, in per cent, by the hour in Asia/Tokyo" in shown
    assert re.search(r"^this hour +\w{3} \d\d:00 .*\nThere is too little", shown, re.MULTILINE)
    refused = run("best-time", "--timezone", "Mars/Base", env=demo.env, code=2)
    assert "--timezone: 'Mars/Base' is no time zone" in refused.stderr


def test_top_prints_once_in_a_pipe_and_redraws_on_a_terminal_until_q(demo):
    shown = demo.installation.run("top", "--queue", "research", env=demo.env).stdout
    assert re.search(r"mixture-of-experts .* queued .* GPUs", shown)
    assert "(simulated)" in shown
    assert "product" not in shown

    ours, theirs = pty.openpty()
    env = demo.env | {"TERM": "xterm", "COLUMNS": "90", "LINES": "30"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": subprocess.STDOUT}
    top, drawn = demo.installation.spawn("top", "--every=0.2", env=env, **streams), bytearray()

    def has_drawn(text):
        while select.select([ours], [], [], 0)[0]:
            drawn.extend(os.read(ours, 65536))
        return text in drawn

    until(lambda: has_drawn(b"research.language"), "the first screen")
    demo.client.submit(command="x", name="just-now", queue="data")
    until(lambda: has_drawn(b"just-now"), "the new job")
    os.write(ours, b"q")
    until(lambda: has_drawn(b"\x1b[?1049l"), "the terminal's own screen")
    assert top.wait() == 0
    os.close(ours)
    os.close(theirs)
