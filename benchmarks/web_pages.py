"""How long the web UI's pages take to render in Chromium, on a large installation.

    python benchmarks/web_pages.py --finished 1000000 --live 100000 --nodes 10000

A page has rendered once all its data has come and a frame with it has been drawn. It is timed from
a click on a link, and from a load of its address with the UI's own files in the browser's cache. No
data is ever cached. The operator, who sees everything, is signed in. Exits 1 if a median is over
300 ms. `--home` is as for service_reading.py.
"""

from __future__ import annotations

import argparse
import asyncio
import shutil
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from statistics import median
from typing import Any

from playwright.async_api import Page, async_playwright
from service import Jobs, Service, Site, name_of, queue_of, served
from service_reading import parser_with_past, prepare

from muster import log_files
from muster.model.usage.ledger import DAY, HOUR, LedgerKey, Sums, floor
from muster.model.views.usage import Amounts, QueueShare
from muster.store import Store
from muster.store.usage import ledger

TARGET = 300  # milliseconds
RACK = 40
TASKS = 1000
LOG_LINES = 100_000

# Resolves `window.rendered` with the time after the first frame in which the page is whole.
WATCH = """
window.watch = () => window.rendered = new Promise((resolve) => {
  const observer = new MutationObserver(() => {
    if (!document.querySelector("main[aria-busy=false]")) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  });
  observer.observe(document, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
});
watch();
"""
CLICK = """async (href) => {
  const link = document.body.appendChild(document.createElement("a"));
  link.setAttribute("href", href);
  const [began, rendered] = [performance.now(), watch()];
  link.click();
  return (await rendered) - began;
}"""


@dataclass(frozen=True)
class SiteWithRacks(Site):
    def scenario(self) -> dict[str, Any]:
        scenario = super().scenario()
        [group] = scenario["nodes"]
        alike = {"cluster": group["cluster"], "resources": group["resources"]}
        nodes = [
            alike | {"name": f"{group['name']}-{n}", "labels": {"rack": f"r{n // RACK}"}}
            for n in range(self.nodes)
        ]
        return scenario | {"nodes": nodes}


def fill_accounts(store: Store, site: Site) -> None:
    """A month of use for every user and of load for every hour, unless it is there."""
    now = time.time()
    if any(store.queue_history.of("", now - 9 * DAY, now - 8 * DAY, now).running):
        return
    days = range(floor(now - 30 * DAY, DAY), floor(now, DAY), DAY)
    sums = Sums(16.0, 400.0 * DAY, 2.0**41 * DAY, 32.0 * DAY)
    accounts = (LedgerKey(d, name_of(u), queue_of(u)) for d in days for u in range(site.users))
    with store.transactions.writing(timeout=600) as connection:
        ledger.add(connection, dict.fromkeys(accounts, sums))
    whole = Amounts(gpu=8.0 * site.nodes)
    periods = []
    for at in range(days[0], floor(now, HOUR), HOUR):
        used = Amounts(gpu=whole.gpu * (0.5 + at % DAY / DAY / 2))
        held = {"guaranteed": whole, "fair_share": used, "used": used}
        share = QueueShare(
            name="", running=1, waiting_jobs=0, borrowed=Amounts(), waiting=Amounts(), **held
        )
        periods.append(([share], at, at + HOUR))
    store.queue_history.add_all(periods)


async def large_job(service: Service, store: Store) -> str:
    """One that runs, and whose first task has a long log."""
    job = {"name": "large", "queue": queue_of(0), "command": "x", "replicas": TASKS}
    [job_id] = await service.submit(0, [job | {"resources": {"cpu": 0.1}}])
    while (await service.call(0, "GET", f"/jobs/{job_id}"))["state"] != "running":
        await asyncio.sleep(0.2)
    folder = service.home.directory_of(store.detail(job_id).job.attempts["worker", 0])
    folder.mkdir(parents=True)
    with closing(log_files.LogWriter(folder, log_files.DEFAULT_LIMIT)) as log:
        log.write(
            b"".join(b"\x1b[32mINFO\x1b[0m step %d loss 1.25\n" % n for n in range(LOG_LINES))
        )
    return job_id


def views(job: str) -> dict[str, tuple[str, str]]:
    """Each with its address, and with something that it must have drawn."""
    rows = "tbody tr"
    return {
        "jobs": ("jobs", rows),
        "jobs: failed, by name": ("jobs?state=failed&sort=name", rows),
        "jobs: a search": ("jobs?q=432", rows),
        "jobs: one user's failed, oldest first": ("jobs?user=user7&state=failed&sort=oldest", rows),
        "a job of 1,000 tasks": (f"jobs/{job}", f".cells a:nth-child({TASKS})"),
        "its log": (f"jobs/{job}/logs", ".log .green"),
        "queues": ("queues", ".plot path"),
        "clusters": ("clusters", ".rack path"),
        "best time": ("best-time", ".hour"),
        "best time: a department": ("best-time?queue=department3", ".hour"),
        "usage by team": ("usage?period=30d", ".bars span"),
        "usage by user": ("usage?period=30d&by=user", ".bars span"),
    }


async def time_view(page: Page, root: str, path: str, drawn: str) -> tuple[float, float]:
    await page.goto(f"{root}/ui/nowhere")
    await page.evaluate("rendered")
    clicked = await page.evaluate(CLICK, f"/ui/{path}")
    assert await page.locator(drawn).count(), path
    await page.goto(f"{root}/ui/nowhere")
    await page.evaluate("rendered")
    await page.goto(f"{root}/ui/{path}")
    loaded = await page.evaluate("rendered")
    assert await page.locator(drawn).count(), path
    return clicked, loaded


async def browse(service: Service, job: str, options: argparse.Namespace) -> bool:
    met = True
    async with async_playwright() as playwright:
        program = shutil.which("chromium")
        browser = await playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        page = await browser.new_page(viewport={"width": 1440, "height": 900})
        await page.add_init_script(WATCH)
        ticket = await service.call(None, "POST", "/tickets", {"next": "/ui/nowhere"})
        await page.goto(service.url + ticket["path"])
        await page.wait_for_selector("main[aria-busy=false]")
        await service.ready(options)
        print(f"{'ms: the median (the most)':<40}{'click':>14}{'load':>14}")
        for name, view in views(job).items():
            times = [await time_view(page, service.url, *view) for _ in range(options.rounds)]
            ways = list(zip(*times, strict=True))
            met &= all(median(way) < TARGET for way in ways)
            cells = (f"{median(way):.0f} ({max(way):.0f})".rjust(14) for way in ways)
            print(f"{name:<40}{''.join(cells)}", flush=True)
        await browser.close()
    return met


async def measure(database: str, options: argparse.Namespace) -> bool:
    site = SiteWithRacks(options.nodes, users=options.users)
    async with served(database, site, options.home) as service:
        await prepare(service, Jobs(), options.finished, options.live)
        with closing(Store(service.database)) as store:
            fill_accounts(store, site)
            job = await large_job(service, store)
        try:
            return await browse(service, job, options)
        finally:
            await service.call(0, "POST", f"/jobs/{job}/cancel")


def main() -> int:
    parser = parser_with_past(__doc__, nodes=1000)
    parser.set_defaults(database=["sqlite"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    met = [asyncio.run(measure(each, options)) for each in options.database]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
