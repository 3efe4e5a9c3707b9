"""A leader that was paused shares its home with the next one, and has yet to hear of it."""

import asyncio
from types import SimpleNamespace

import pytest

from muster.backends import registry
from muster.backends.kubernetes.api.errors import NotSent
from muster.backends.kubernetes.logs.log_capture import LogCapture
from muster.backends.router import BackendRouter
from muster.backends.slurm.tracker import SlurmTracker
from muster.backends.yarn.tracker import YarnTracker
from muster.control.admission.submit import writing_files
from muster.home import Home, write_private
from muster.model.errors import Busy
from muster.model.ha import Fence
from tests.support.backends import services_in


class Expired(Fence):
    def check(self):
        raise Busy("another replica leads")


@pytest.fixture
def services(tmp_path):
    return services_in(Home(tmp_path), fence=Expired())


def later_jobs_file(directory):
    directory.mkdir(parents=True)
    (path := directory / "later").touch()
    return path


def test_it_removes_no_code_of_a_job_that_it_does_not_know(services):
    path = later_jobs_file(services.home.path / "code" / "jobs")
    with pytest.raises(Busy):
        BackendRouter(services).adopt({}, [])
    assert path.exists()


def test_nor_the_environment_that_such_a_job_was_submitted_with(services):
    path = later_jobs_file(services.home.submit_contexts)
    with pytest.raises(Busy):
        registry.local_backend(services.home, {})(services).adopt({}, [])
    assert path.exists()


@pytest.mark.parametrize("kind", [SlurmTracker, YarnTracker])
def test_nor_such_a_jobs_run_on_a_cluster(services, kind):
    async def list_runs():
        return ["later"]

    hdfs = SimpleNamespace(listing=lambda path: {"later": None})
    remote = SimpleNamespace(list_runs=list_runs, hdfs=hdfs, site=SimpleNamespace(root="/"))
    tracker = kind(services, SimpleNamespace(slurm=object()), print)
    tracker.adopt([])

    with pytest.raises(Busy):
        asyncio.run(tracker.step(remote))
    assert tracker.is_clean


def test_it_does_not_call_a_log_incomplete_whose_pod_the_next_one_has_removed(tmp_path):
    capture = LogCapture(SimpleNamespace(fence=Expired()), 1000, None)
    with pytest.raises(NotSent):
        capture.mark_gap(tmp_path, "its pod was deleted")
    assert not [*tmp_path.iterdir()]


def test_a_client_is_told_to_try_again_if_its_files_were_cleared_away(services):
    with pytest.raises(Busy), writing_files(BackendRouter(services)):
        write_private(services.home.path / "gone" / "file", b"")
