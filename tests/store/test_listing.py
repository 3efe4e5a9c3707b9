"""Every filter, against plain Python."""

import random
from contextlib import closing
from itertools import groupby

import pytest

from muster.model.auth.visibility import Visibility, is_within
from muster.model.state.job import Job, JobState, Submitter
from muster.store import Commit, JobFilter, NewJob, Store
from tests.support.jobs import resolved

USERS = ["ann", "bob", "Ann"]
NAMES = ["train", "Train-2", "eval_1", "evalx1", "rare"]
TOPS = ["a", "a.b", "a_b", "A", "wide", "none"]
QUEUES = ["a", "a.b", "a.b.c", "a.c", "a-b", "a_b", "ab", "A.b"]
# This one sorts as people do, past dots and case.
LIKE_A_DICTIONARY = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-u-ka-shifted'"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    location = tmp_path / "muster.db"
    if request.param == "postgres":
        location = request.getfixturevalue("postgres").new_database(LIKE_A_DICTIONARY)
    with closing(Store(location)) as opened:
        yield opened


def some_jobs(dice, numbers):
    specs = [resolved({"name": name, "command": "x"}) for name in NAMES]
    return [
        Job(
            f"id{number}",
            dice.choices(specs, [30, 10, 5, 5, 1])[0],
            Submitter(dice.choice(USERS)),
            dice.choice([*QUEUES, *[f"wide.q{dice.randrange(200)}"] * 3]),
            float(number),
            state=dice.choice(list(JobState)),
            member_of=dice.choice([None, None, "p", "q"]),
        )
        for number in numbers
    ]


def some_filter(dice):
    def maybe(choices):
        return dice.choice(choices) if dice.random() < 0.3 else None

    return JobFilter(
        states=dice.sample(list(JobState), dice.choice([0, 0, 1, 3])),
        name=maybe(NAMES),
        user=maybe(USERS),
        queue=maybe(TOPS),
        member_of=(parent := maybe(["p"])),
        submitted_only=parent is None and dice.random() < 0.7,
        within=maybe(
            [Visibility("ann"), Visibility("bob", ("a.b", "A")), Visibility("ann", ("wide",))]
        ),
        search=maybe(["TRAIN", "l_1", "ar", "%", "n\ne", "id7"]),
    )


def passes(job, wanted):
    word = wanted.search or ""
    return (
        job.state in (wanted.states or JobState)
        and wanted.name in (None, job.spec.name)
        and wanted.user in (None, job.submitter.user)
        and is_within(job.queue, wanted.queue or job.queue)
        and (job.member_of == wanted.member_of or not (wanted.member_of or wanted.submitted_only))
        and (wanted.within is None or wanted.within.sees(job))
        and (word == job.id or word.lower() in job.spec.name.lower())
    )


def test_pages_have_exactly_the_jobs_that_pass_in_order(store):
    dice, jobs = random.Random(1), []
    for _ in range(3):  # so that a search has to notice new jobs
        added = some_jobs(dice, range(len(jobs), len(jobs) + 200))
        store.commit(Commit(new_jobs=[*map(NewJob, added)]))
        jobs += added
        for _ in range(40):
            wanted, oldest_first = some_filter(dice), dice.random() < 0.3
            expected = [job.id for job in jobs if passes(job, wanted)][:: 1 if oldest_first else -1]
            listed, cursor, limit = [], None, len(expected) // 3 + 1
            while True:
                page, cursor = store.page(wanted, cursor, limit, oldest_first=oldest_first)
                listed += [job.id for job in page]
                if cursor is None:
                    break
            assert listed == expected, wanted


def test_pages_by_name_have_the_same_jobs_with_each_name_together(store):
    dice = random.Random(2)
    jobs = some_jobs(dice, range(300))
    store.commit(Commit(new_jobs=[*map(NewJob, jobs)]))
    for _ in range(40):
        wanted = some_filter(dice)
        listed, cursor = store.page_by_name(wanted, None, 70)
        while cursor is not None:
            page, cursor = store.page_by_name(wanted, cursor, 70)
            listed += page
        expected = sorted(job.id for job in jobs if passes(job, wanted))
        assert sorted(job.id for job in listed) == expected, wanted
        names = [name for name, _ in groupby(job.spec.name for job in listed)]
        assert len(names) == len(set(names))
        assert (plain := [n for n in names if n in ("eval_1", "rare", "train")]) == sorted(plain)
