import asyncio
from types import SimpleNamespace

from muster.backends.kubernetes.reconciler import Reconciler
from muster.backends.kubernetes.tasks.task import Task


def test_a_step_that_fails_is_tried_again_and_logged_without_the_jobs_environment(caplog):
    job = SimpleNamespace(env={"TOKEN": "private"})
    task = Task(job, attempt=None, name="train-worker-0", node="node1", charged={})

    async def main():
        tries = asyncio.Queue()

        async def step(key):
            tries.put_nowait(key)
            raise RuntimeError

        (reconciler := Reconciler(step)).wake(task)
        async with asyncio.timeout(30):
            assert (await tries.get(), await tries.get()) == (task, task)
        reconciler.close()

    asyncio.run(main())
    assert "train-worker-0" in caplog.text
    assert "private" not in caplog.text
