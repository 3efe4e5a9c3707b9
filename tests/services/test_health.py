"""A check that cannot be made says nothing about the task."""

import asyncio

import pytest

from muster.model.proxy_routes import Check, Health, PodAddress, ServiceEndpoint, Target
from muster.proxy.health import CheckedTask
from muster.proxy.upstream import Upstream
from tests.support.kubernetes import write_kubeconfig

pytest.importorskip("kubernetes_asyncio", reason="needs the `kubernetes` extra")


@pytest.mark.parametrize(("in_pod", "health"), [(False, Health.UNHEALTHY), (True, Health.HEALTHY)])
def test_a_task_that_hangs_up_is_unhealthy_but_not_one_whose_api_server_does(
    in_pod, health, tmp_path
):
    async def check():
        calls = asyncio.Queue()

        def hang_up(_, writer):
            writer.close()
            calls.put_nowait(None)

        async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            config = write_kubeconfig(tmp_path, {"server": f"http://127.0.0.1:{port}"}, {})
            target = Target("a", port, PodAddress(config, None, "jobs", "a") if in_pod else None)
            endpoint = ServiceEndpoint(
                target, Check("/", 0.01, 60, 2), healthy=True, draining=False
            )
            task = CheckedTask(endpoint, await Upstream.open(target), "http", lambda: None)
            for _ in range(20):
                await calls.get()
            await task.close()
        return task.status.health

    assert asyncio.run(check()) is health
