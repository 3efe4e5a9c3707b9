"""What every backend promises, in the same tests for each."""

import time
from contextlib import nullcontext

import pytest

from muster.model.errors import Conflict, Refused
from muster.model.state.job import AttemptEnded, AttemptStarted, Outcome
from tests.support.jobs import resolved


@pytest.mark.parametrize(("code", "outcome"), [(0, Outcome.SUCCEEDED), (3, Outcome.FAILED)])
def test_a_task_reports_its_start_and_its_exit_code(driver, code, outcome):
    attempt = driver.start(driver.place_exiting(code))

    start, end = driver.started(attempt), driver.ended(attempt)

    assert (end.outcome, end.exit_code) == (outcome, code)
    assert attempt.placed_at <= start.at <= end.at <= time.time()


def test_starting_a_task_again_does_nothing_even_after_its_end(driver):
    attempt = driver.start(driver.start(driver.place_exiting(3)))
    driver.ended(attempt)

    driver.start(attempt)
    driver.ended(driver.start(driver.place_exiting(0)))  # by now a second run would have begun

    assert len({start.at for start in driver.reports(attempt, AttemptStarted)}) == 1
    assert len({end.at for end in driver.reports(attempt, AttemptEnded)}) == 1


def test_a_new_backend_adopts_a_running_task_and_can_stop_it(driver):
    driver.store_start(attempt := driver.run("sleep 600"))
    driver.backend.close()

    driver.restart()
    driver.backend.stop(attempt)

    end = driver.ended(attempt)
    assert (end.outcome, end.exit_code) == (Outcome.STOPPED, 143)


def test_an_end_is_reported_until_it_has_been_released(driver):
    attempt = driver.start(driver.place_exiting(7))
    driver.ended(attempt)
    driver.backend.close()  # as if the server died before it stored the end

    driver.restart()
    driver.start(attempt)

    assert driver.ended(attempt).exit_code == 7


def test_an_attempt_that_is_stopped_before_its_start_never_runs(driver):
    attempt = driver.place("echo ran")
    driver.backend.close()
    driver.restart()

    driver.backend.stop(attempt)

    assert driver.ended(attempt).outcome is Outcome.STOPPED
    assert not driver.reports(attempt, AttemptStarted)
    assert driver.log(attempt) == b""


def test_nodes_name_their_backend_and_are_offered_unless_it_places_tasks(driver):
    nodes = driver.backend.nodes()

    assert {node.backend for node in nodes} == {driver.backend.name}
    assert driver.backend.capabilities.places_tasks or all(n.resources["cpu"] for n in nodes)


def test_a_job_without_an_image_is_refused_if_it_needs_one(driver):
    needed = driver.backend.capabilities.needs_image

    with pytest.raises(Refused, match="image") if needed else nullcontext():
        driver.backend.admit(resolved({"command": "true"}), "q", [driver.backend])


def test_a_task_sees_the_submitters_directory_or_its_snapshot_as_stated(driver):
    driver.upload("packed", b"from the snapshot")
    (driver.directory / "live").write_text("from the directory")

    attempt = driver.run("cat packed live", env={"SIMULATE_RUNS": "0.1s"})
    driver.ended(attempt)

    stated, log = driver.backend.capabilities, driver.log(attempt)
    assert (b"from the snapshot" in log) == stated.ships_code
    assert (b"from the directory" in log) == stated.shares_directory


def test_tasks_on_one_node_have_hosts_of_their_own_if_it_has_its_own_network(driver):
    first, second = driver.run("sleep 600"), driver.run("sleep 600")

    assert first.node == second.node
    assert (first.host != second.host) == driver.backend.capabilities.own_network


def test_a_command_runs_beside_a_task_if_it_can_exec(driver):
    driver.started(attempt := driver.run("sleep 600"))

    with nullcontext() if driver.backend.capabilities.can_exec else pytest.raises(Conflict):
        assert driver.execute(attempt, "echo", "beside") == (0, b"beside\n", b"")
