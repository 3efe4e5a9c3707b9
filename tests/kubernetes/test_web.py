"""The web UI, for jobs in pods."""

import re

from playwright.sync_api import expect


def test_a_sweep_in_pods_is_followed_and_its_rest_runs_again_with_its_code(muster, visit):
    muster.write("train.sh", "echo loss=$X; [ $X = 1 ]")
    sweep = muster.finish("sh train.sh", name="pods", array={"grid": {"X": [2, 1]}})
    visitor = visit(muster.client.browser_url(f"/ui/jobs/{sweep.id}"))
    names = visitor.page.locator(".results .name")
    expect(names).to_have_text(["pods-1", "pods-0"])

    visitor.press("Run the rest again")
    visitor.press("Run them")
    visitor.sees("Members0 of 1")
    visitor.sees("Failed", ".title")
    visitor.press("pods-0")

    visitor.sees(
        re.compile("It exited with code 1.*loss=2.*Image.*sha256:.*Clustereast", re.DOTALL)
    )
    visitor.page.get_by_role("link", name=re.compile("@east")).click()
    visitor.sees(re.compile("east.*Kubernetes v?1"))
