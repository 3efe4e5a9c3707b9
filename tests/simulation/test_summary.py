import pytest

from muster.simulation import run_scenario
from muster.simulation.fairness import water_fill
from muster.simulation.summary import Distribution, summarise
from muster.simulation.timeline import STEPS, Series


def summary_of(*jobs, **rest):
    nodes = [{"name": "n", "resources": {"cpu": 8, "gpu": 4}}]
    return summarise(run_scenario({"nodes": nodes, "jobs": list(jobs), **rest}))


def gpus(name, count, **fields):
    return {"name": name, "resources": {"gpu": count}, **fields}


def test_percentiles_are_by_nearest_rank_and_skip_unknown_values():
    assert Distribution.of([None, *range(1000, 0, -1)]) == Distribution(
        500.5, 500, 900, 990, 999, 1000
    )
    assert Distribution.of([None]) is None


def test_a_series_spreads_an_amount_over_the_steps_that_it_touches():
    series = Series(end=STEPS)
    series.add(0.5, 2.25, 4)
    series.add(STEPS - 1, STEPS, 1)
    assert series.values() == [2, 4, 1, *[0] * (STEPS - 4), 1]


def test_wait_completion_and_utilisation_match_a_sum_by_hand():
    summary = summary_of(gpus("a", 4, runs=70), gpus("b", 1, runs=30))
    assert (summary.wait.mean, summary.completion.mean, summary.makespan) == (35, 85, 100)
    assert summary.utilisation == {"cpu": 0.125, "gpu": 0.775}


def test_work_lost_is_what_no_checkpoint_covered():
    events = [{"at": 50, "fail": "n"}, {"at": 50, "recover": "n"}]
    summary = summary_of(gpus("a", 2, runs=90, checkpoints=20), events=events)
    assert summary.work_lost == {"cpu": 10, "gpu": 20}
    assert summary.work_lost_share == pytest.approx(0.1)


def test_alternating_on_the_whole_cluster_is_less_fair_than_sharing_it():
    whole = summary_of(gpus("a", 4, runs=60, user="ann"), gpus("b", 4, runs=60, user="bob"))
    halves = summary_of(gpus("a", 2, runs=60, user="ann"), gpus("b", 2, runs=60, user="bob"))
    assert (whole.fairness, halves.fairness) == (0.75, 1)
    assert [(user.share, user.fair_share) for user in whole.users] == [(0.5, 0.25), (0.5, 0.75)]


def test_capacity_that_nobody_else_wants_is_fairly_held():
    summary = summary_of(gpus("a", 3, runs=60, user="ann"), gpus("b", 1, runs=60, user="bob"))
    assert summary.fairness == 1


@pytest.mark.parametrize(
    ("claims", "shares"),
    [
        ([(2, 0, 9), (1, 0, 9)], [4, 2]),
        ([(2, 0, 1), (1, 0, 9)], [1, 5]),
        ([(2, 0, 9), (1, 5, 9)], [1, 5]),
        ([(1, 0, 1), (1, 0, 2)], [1, 2]),
        ([(1, 8, 9), (1, 4, 9)], [4, 2]),
    ],
)
def test_the_ideal_division_follows_weights_within_guarantees_and_demand(claims, shares):
    assert water_fill(claims, 6) == pytest.approx(shares)


def test_a_scenario_with_no_jobs_has_empty_figures():
    summary = summary_of()
    assert (summary.jobs, summary.wait, summary.fairness, summary.makespan) == (0, None, 1, 0)
