"""Random search, and early stopping."""

import math

import pytest

from muster import InvalidInput
from muster.model.job.resolve import resolve
from muster.model.job.search import Pruner
from muster.model.job.spec import JobSpec
from muster.model.metrics import Objective
from tests.support.installation import HOLD

SPACE = {"LR": {"min": "1e-5", "max": 0.1, "log": True}, "N": {"min": 1, "max": 3}, "F": ["a", "b"]}


def drawn(**array):
    return resolve(JobSpec.parse({"command": "true", "array": array})).array.list


def test_values_are_drawn_as_each_range_says_and_the_same_for_a_seed():
    members = drawn(count=400, random=SPACE)

    decades = [math.floor(math.log10(float(each["LR"]))) for each in members]
    assert all(70 < decades.count(decade) < 130 for decade in range(-5, -1))
    assert {(each["N"], each["F"]) for each in members} == {(n, f) for n in "123" for f in "ab"}
    assert members == drawn(count=400, random=SPACE) != drawn(count=400, random=SPACE, seed=1)
    crossed = drawn(count=2, random=SPACE, grid={"SEED": [1, 2]})
    assert [(each["LR"], each["SEED"]) for each in crossed] == [
        (draw["LR"], seed) for draw in members[:2] for seed in "12"
    ]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ({"random": SPACE}, "how many to draw"),
        ({"count": 2, "random": {"A": {"min": 0, "max": 2, "log": True}}}, "A.min: must be above"),
        ({"count": 2, "random": {"A": {"min": 0, "max": 1}}}, "write 0.0 and 1.0"),
        ({"count": 2, "random": {"A": {"min": "nan", "max": 1}}}, "expected a number"),
        ({"count": 2, "random": {"A": "1..2"}}, "give a range"),
        ({"count": 20_000, "stop_early": "loss"}, "the limit is 10,000"),
        ({"count": 2, "stop_early": "score"}, "min:score or max:score"),
    ],
)
def test_a_search_that_is_unclear_is_refused(array, message):
    with pytest.raises(InvalidInput, match=message):
        drawn(**array)


def test_a_member_that_has_caught_up_is_not_stopped_for_its_start():
    pruner = Pruner(Objective.parse("loss"), first_rung=1)

    verdicts = [pruner.judge(*each) for each in {"a": [2, 2, 2], "b": [3, 2, 1], "c": [3]}.items()]

    assert verdicts == [None, None, 1]


def test_members_that_fall_behind_are_stopped_even_by_the_next_server(install):
    muster = install("cpu=1")
    # Members that are ahead go on by themselves, and the others would run for ever.
    train = f"""echo loss=$X; echo loss=$X; echo loss=$X
        case $X in 5) ;; 2) {HOLD} ;; 1) exit 3 ;; *) sleep 600 ;; esac"""
    array = {"grid": {"X": [5, 7, "nan", 2, 6, 1, 4]}, "stop_early": "loss"}
    sweep = muster.submit(train, name="search", array=array)
    muster.until_state(f"{sweep.id}-3", "running")
    muster.kill_server()
    muster.release()

    assert muster.wait(sweep).reason.startswith("2 succeeded, 1 failed, 4 stopped early")
    stopped = [
        each.values["X"] for each in muster.client.results(sweep).members if each.stopped_early
    ]
    assert stopped == ["4", "6", "7", "nan"]
    assert muster.client.status("search:best").values == {"X": "2"}
    assert muster.client.rerun(sweep).members.total == 1
