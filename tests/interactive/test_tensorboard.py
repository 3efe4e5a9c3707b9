"""Real TensorBoard, over what real jobs wrote."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browsing import Visitor
from tests.support.waiting import until

pytest.importorskip("tensorboard", reason="needs TensorBoard")

WRITE_LOSS = """
import os, sys
from tensorboard.summary import Writer
writer = Writer(os.environ["MUSTER_CHECKPOINT_DIR"] + "/logs")
writer.add_scalar("loss", float(sys.argv[1]), step=1)
writer.close()
"""


def losses(url, runs):
    visitor = Visitor.signed_in(url)

    def scalars():
        tags = visitor.get("/data/plugin/scalars/tags").json()
        return sorted(tags) if len(tags) >= runs else None

    def loss(run):
        query = {"run": run, "tag": "loss"}
        return visitor.get("/data/plugin/scalars/scalars", params=query).json()[0][2]

    return {run: loss(run) for run in until(scalars, "the runs to load")}


def test_a_members_button_opens_the_tensorboard_of_its_sweep(install, visit):
    muster = install()
    sweep = muster.finish(["python", "-c", WRITE_LOSS, "0.5"], name="swept", array=2)
    muster.run("tensorboard", "swept", "--no-browser")

    for job in (sweep.id, f"{sweep.id}-1"):
        visitor = visit(muster.client.browser_url(f"/ui/jobs/{job}"))
        with visitor.context.expect_page() as opened:
            visitor.press("TensorBoard")
        expect(opened.value.locator("body")).to_contain_text(f"swept_{sweep.id}_1/logs")


def test_it_shows_one_job_or_all_and_only_through_the_proxy(muster):
    jobs = [
        muster.submit(["python", "-c", WRITE_LOSS, loss], name=name)
        for name, loss in (("small", "0.5"), ("wide", "0.25"))
    ]
    small, wide = (f"{job.name}_{muster.wait(job).id}/logs" for job in jobs)

    one, every = muster.json("tensorboard", "wide"), muster.json("tensorboard")

    assert losses(one["url"], 1) == {wide: 0.25}
    assert losses(every["url"], 2) == {small: 0.5, wide: 0.25}
    assert muster.run("tensorboard", "wide", "-d").stdout.strip() == one["job"] != every["job"]
    port = muster.client.status(one["job"]).tasks[0].ports["board"]
    direct = httpx.get(f"http://127.0.0.1:{port}/data/runs", trust_env=False, timeout=120)
    assert direct.status_code == 403
    assert "did you mean 'wide'" in muster.run("tensorboard", "wdie", code=2).stderr
