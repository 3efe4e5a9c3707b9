import random

from muster.model.state.job import Outcome, Usage
from tests.scheduler.bench import Bench
from tests.scheduler.stories import Story, job, node, queue

ELASTIC = {"min": 1, "max": 8}


def test_a_newcomer_never_costs_a_week_of_unsaved_work():
    story = Story(node(gpu=8), job("old", count=8, gpu=1), job("new", user="b", at="7d", gpu=1))
    assert (story.evictions, story.start("new")) == ([], None)


def test_priority_takes_no_queue_below_its_guarantee():
    story = Story(
        node(gpu=8),
        job("a", queue="a", count=8, gpu=1),
        job("b", at=9, priority=99, count=4, gpu=1),
        queues=[queue("a", guaranteed={"gpu": 6})],
    )
    assert (story.live("a", 20), story.live("b", 20)) == (6, 2)


def test_a_guarantee_takes_its_capacity_back_even_from_a_higher_priority():
    story = Story(
        node(gpu=4),
        job("borrower", priority=9, count=4, gpu=1),
        job("owner", queue="a", at=9, count=4, gpu=1),
        queues=[queue("a", guaranteed={"gpu": 2})],
    )
    assert (story.live("owner", 20), len(story.evictions)) == (2, 2)


def test_priority_preempts_inside_a_queue_that_is_at_its_max():
    story = Story(
        node(cpu=16),
        job("other"),
        job("low", queue="q", count=2),
        job("high", queue="q", at=9, priority=1),
        queues=[queue("q", max={"cpu": 2})],
    )
    assert (story.evictions, story.start("high")) == ([("low-1", 9)], 9)


def test_elastic_jobs_shrink_before_any_job_is_stopped():
    story = Story(
        node(cpu=5),
        job("saving", checkpoints=1),
        job("elastic", replicas=ELASTIC),
        job("high", at=9, priority=9),
    )
    assert story.evictions == [("elastic", 9)]


def test_a_gang_goes_whole_and_comes_back_without_spending_a_retry():
    story = Story(
        node(cpu=4), job("gang", replicas=4, runs=50), job("high", at=9, priority=9, runs=5)
    )
    assert story.evictions == [("gang", 9)] * 4
    assert story.result.job("gang").completion == 64


def test_the_victim_is_the_one_that_loses_least_since_its_checkpoint():
    story = Story(
        node(cpu=3),
        job("old"),
        job("just-saved", checkpoints=1000),
        job("new", at=2000),
        job("high", at=3010, priority=9),
    )
    assert story.evictions == [("just-saved", 3010)]


def test_one_large_victim_is_taken_if_that_loses_less_than_several_small_ones():
    story = Story(
        node(cpu=8),
        job("small", count=4),
        job("large", at=500, cpu=4),
        job("high", at=1000, cpu=4, priority=9),
    )
    assert story.evictions == [("large", 1000)]


def test_a_job_without_checkpoints_yields_only_a_few_times():
    story = Story(
        node(cpu=1),
        job("victim", runs=500),
        job("high", at=100, count=30, every=100, runs=5, priority=9),
    )
    assert len(story.evictions) == 5
    assert story.result.job("victim").finished == 1005


def test_freed_capacity_is_claimed_until_the_last_victim_has_gone():
    story = Story(
        node(cpu=4),
        job("quick", count=2, exit_delay=1),
        job("slow", count=2, exit_delay=8),
        job("waiting", at=1, count=4),
        job("high", at=10, priority=9, cpu=4),
    )
    assert (story.start("high"), story.starts("waiting"), len(story.evictions)) == (18, [], 4)


def test_what_one_victim_leaves_over_serves_the_next_preemptor():
    story = Story(
        node(count=2, cpu=4),
        job("low", count=2, cpu=4, exit_delay=9),
        job("high", at=5, count=2, every=1, priority=9),
    )
    assert (len(story.evictions), story.starts("high")) == (1, [14, 14])


def test_a_victim_that_never_exits_is_not_waited_for_for_ever():
    bench = Bench(node(count=2, cpu=1))
    for name in ("older", "stuck"):
        bench.submit(name)
    bench.submit("high", priority=9)
    assert (bench.state("older"), bench.state("stuck")) == ("running", "stopping")
    bench.settle(bench.engine.next_wakeup())
    bench.end("older", Outcome.STOPPED)
    assert bench.state("high") == "running"


def test_an_elastic_job_grows_into_capacity_as_it_comes_free():
    story = Story(node(cpu=4), job("other", cpu=3, runs=50), job("elastic", at=1, replicas=ELASTIC))
    assert story.starts("elastic") == [1, 50, 50, 50]


def test_two_elastic_jobs_end_up_with_half_each():
    for second_user in ("user", "other"):
        story = Story(
            node(cpu=8),
            job("a", replicas=ELASTIC),
            job("b", at=5, user=second_user, replicas=ELASTIC),
            exit_delay=5,
        )
        assert (story.live("a", 15), story.live("b", 15), len(story.evictions)) == (4, 4, 4)


def test_checkpointing_jobs_are_moved_when_only_fragmentation_blocks_a_job():
    story = Story(
        node(count=2, gpu=4),
        job("gone1", gpu=3, runs=9),
        job("saving1", at=1, gpu=1, checkpoints="1m"),
        job("gone2", at=2, gpu=3, runs=9),
        job("saving2", at=3, gpu=1, checkpoints="1m"),
        job("large", at=20, gpu=4),
    )
    assert (story.start("large"), len(story.evictions)) == (20, 1)
    assert story.live("saving1", 20) == story.live("saving2", 20) == 1


def test_a_best_effort_job_runs_on_spare_capacity_until_that_is_needed():
    bench = Bench(node(cpu=4))
    attempt = bench.submit("owner", cpu=4).attempts["worker", 0]
    bench.submit("spare", cpu=2, best_effort=True)
    states = [bench.state("spare")]
    for cpus in (1.0, 3.0):
        bench.engine.observe(attempt, Usage(cpu=cpus), bench.now)
        bench.settle()
        states.append(bench.state("spare"))
    assert states == ["queued", "running", "stopping"]


def test_a_best_effort_job_gives_up_its_gpu_to_any_other():
    story = Story(
        node(gpu=2),
        job("spare", gpu=1, best_effort=True, priority=9),
        job("low", gpu=1, priority=-9),
        job("plain", at=5, gpu=1),
    )
    assert (story.evictions, story.start("plain")) == ([("spare", 5)], 5)


def partly_guaranteed(*others, **policy):
    return Story(
        node(gpu=8),
        *others,
        job("gang", queue="a", replicas=8 - len(others), gpu=1),
        job("owner", queue="b", at=9, gpu=1),
        queues=[queue("a", guaranteed={"gpu": 2}), queue("b", guaranteed={"gpu": 4})],
        **policy,
    )


def test_a_partly_guaranteed_gang_stays_and_the_job_that_waits_for_it_is_told_so():
    story = partly_guaranteed()
    assert story.evictions == []
    assert "gang borrows capacity that it is guaranteed, but stays" in story.reason("owner")


def test_a_partly_guaranteed_gang_may_be_made_to_yield_but_only_as_a_last_resort():
    story = partly_guaranteed(evict_partly_guaranteed=True)
    assert (story.start("owner"), story.evictions) == (9, [("gang", 9)] * 8)
    assert "the guarantee of queue a covers only part of it" in story.reason("gang")
    story = partly_guaranteed(job("small", queue="a", gpu=1), evict_partly_guaranteed=True)
    assert story.evictions == [("small", 9)]


def test_nothing_starts_in_capacity_that_a_victim_is_about_to_claim():
    story = Story(
        [node("a", gpu=3), node("b", gpu=2)],
        job("middle", priority=1, gpu=2, prefer={"node": "a"}),
        job("leaves", gpu=2, runs=9),
        job("top", at=9, priority=2, gpu=3),
        job("bottom", at=9, gpu=2),
    )
    assert story.evictions == [("middle", 9)]
    assert (story.starts("middle"), story.start("bottom")) == ([0, 9], None)


def test_a_start_that_the_same_cycle_would_evict_is_never_made():
    story = Story(
        node(gpu=4),
        job("guaranteed", queue="a", gpu=3),
        job("urgent", queue="a", priority=1, gpu=4),
        queues=[queue("a", guaranteed={"gpu": 3})],
    )
    assert (story.start("urgent"), story.start("guaranteed"), story.evictions) == (0, None, [])


def test_no_task_is_evicted_at_the_instant_of_its_start():
    evictions = 0
    for rng in map(random.Random, range(60)):
        manners = [{}, {"guaranteed": {"gpu": rng.randint(1, 3)}}, {"order": "shortest"}]
        jobs = [
            job(
                f"j{number}", at=rng.choice([0, 0, 10, 20, 30]), runs=rng.choice([10, 20, 50]),
                queue=rng.choice("abc"), priority=rng.choice([0, 0, 1, 2]), gpu=rng.randint(1, 4),
                replicas=rng.choice([1, 1, 2, {"min": 1, "max": 4}]),
                checkpoints=rng.choice([None, 5]),
            )
            for number in range(10)
        ]  # fmt: skip
        queues = [queue(name, **rng.choice(manners)) for name in "abc"]
        story = Story(node(count=3, gpu=4), *jobs, queues=queues)
        assert all(run.end > run.start for run in story.result.runs)
        evictions += len(story.evictions)
    assert evictions > 60
