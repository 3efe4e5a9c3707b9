import pytest

from muster.model.errors import InvalidInput, Refused
from muster.model.state.job import Outcome
from tests.scheduler.bench import Bench
from tests.scheduler.stories import Story, job, node, queue


def test_weights_of_two_to_one_on_six_cpus_give_four_and_two():
    jobs = (job(name, queue=name, count=9) for name in "ab")
    story = Story(node(cpu=6), *jobs, queues=[queue("a", weight=2), queue("b")])
    assert (story.live("a", 1), story.live("b", 1)) == (4, 2)


def test_shares_are_of_each_users_dominant_resource():
    story = Story(
        node(cpu=9, memory="18Gi"),
        job("a", user="a", count=9, cpu=1, memory="4Gi"),
        job("b", user="b", count=9, cpu=3, memory="1Gi"),
    )
    assert (story.live("a", 1), story.live("b", 1)) == (3, 2)


def test_a_parent_gets_one_share_however_many_children_it_has():
    story = Story(
        node(cpu=12),
        *(job(name, queue=f"org.{name}", count=20) for name in "abc"),
        job("d", queue="d", count=20),
        queues=[queue("org", queues=[queue(name) for name in "abc"]), queue("d")],
    )
    assert [story.live(name, 1) for name in "abcd"] == [2, 2, 2, 6]


@pytest.mark.parametrize("where", [{}, {"queue": "shared"}])
def test_a_lone_user_gets_everything_and_then_yields_half(where):
    work = {"count": 30, "gpu": 1, "checkpoints": "10m", **where}
    story = Story(
        node(count=2, gpu=8),
        job("a", user="a", **work),
        job("b", user="b", at=1000, **work),
        queues=[queue("shared")],
        until="2h",
    )
    assert (story.live("a", 1), story.live("a", 1001), story.live("b", 1001)) == (16, 8, 8)
    assert len(story.evictions) == 8


def test_namespaces_can_be_what_shares():
    story = Story(
        node(cpu=6),
        *(job(user, user=user, namespace="many", queue="q", count=6) for user in "ab"),
        job("c", user="c", namespace="one", queue="q", count=6),
        queues=[queue("q", share_by="namespace")],
    )
    assert story.live("c", 1) == 3


@pytest.mark.parametrize(
    ("order", "wanted"), [("fifo", "abc"), ("priority", "cab"), ("fair", "cba")]
)
def test_each_order(order, wanted):
    story = Story(
        node(cpu=2),
        job("stays", queue="q", preemptible=False),
        job("first", queue="q", runs=9, preemptible=False),
        job("a", queue="q", at=1, runs=1),
        job("b", queue="q", at=2, runs=1, user="other"),
        job("c", queue="q", at=3, runs=1, priority=1),
        queues=[queue("q", order=order)],
    )
    assert "".join(sorted("abc", key=story.start)) == wanted


def test_without_backfill_nothing_overtakes_the_head():
    story = Story(
        node(cpu=4),
        job("first", cpu=3, runs=100),
        job("head", at=1, cpu=4, runs=10),
        job("tiny", at=2, runs=1, timeout=1),
        order="fifo",
        backfill=False,
    )
    assert (story.start("head"), story.start("tiny")) == (100, 110)


def test_shortest_lets_a_new_job_past_one_that_has_run_long():
    work = {"cpu": 1, "checkpoints": 600}
    story = Story(
        node(cpu=1),
        job("long", runs="1d", **work),
        job("short", at=6000, runs=60, **work),
        order="shortest",
    )
    assert (story.evictions, story.start("short")) == ([("long", 6000)], 6000)


def test_jobs_over_a_quota_wait():
    story = Story(
        node(cpu=16),
        job("a", queue="q", user="a", count=5),
        job("v", queue="q", user="v", count=5),
        job("m", queue="m", count=5),
        job("fixed", queue="n", count=3, preemptible=False),
        job("loose", queue="n", count=3),
        queues=[
            queue("q", per_user={"max": {"cpu": 2}}, users={"v": {"max_running": 3}}),
            queue("m", max_running=1),
            queue("n", max_non_preemptible={"cpu": 1}),
        ],
    )
    assert [story.live(name, 1) for name in ("a", "v", "m", "fixed", "loose")] == [2, 3, 1, 1, 3]
    assert story.reason("a-4") == "user a in queue q uses 2 of 2 CPUs, and the job needs 1"
    assert story.reason("m-4") == "queue m uses 1 of 1 running job"


def test_a_groups_users_share_its_quota_and_hold_up_nobody_else():
    story = Story(
        node(cpu=16),
        job("a", queue="q", user="a", groups=["interns"], count=2, runs=10),
        job("b", queue="q", user="b", groups=["x", "interns"], count=3, at=1, runs=100),
        job("c", queue="q", user="c", count=9, at=2, runs=100),
        queues=[queue("q", groups={"*": {"max_running": 5}, "interns": {"max": {"cpu": 3}}})],
    )
    assert [story.live(name, 3) for name in "abc"] == [2, 1, 5]
    assert story.live("b", 11) == 3


def test_rules_place_jobs_and_templates_configure_the_queues_they_create():
    story = Story(
        node(cpu=16),
        job("a", user="ann", groups=["ml"], count=5),
        job("b", namespace="web"),
        job("c", user="c.d@example"),
        queues=[queue("people", template={"max": {"cpu": 2}}), queue("sites")],
        rules=[{"groups": "ml", "queue": "people.{user}"}, {"namespaces": "web", "queue": "sites"}],
    )
    queues = [story.result.job(name).queue for name in ("a-0", "b", "c")]
    assert queues == ["people.ann", "sites", "c_d_example"]
    assert story.live("a", 1) == 2


def test_a_user_cannot_name_anothers_own_queue_a_parent_or_too_high_a_priority():
    bench = Bench(node(cpu=4), queues=[queue("org", max_priority=5, queues=[queue("a")])])
    bench.submit("own", "ann")
    with pytest.raises(Refused, match="there is no queue 'ann'"):
        bench.submit("theirs", "bob", queue="ann")
    with pytest.raises(Refused, match=r"org has children.*org\.a"):
        bench.submit("parent", queue="org")
    with pytest.raises(Refused, match=r"queue org\.a allows a priority of at most 5, not 6"):
        bench.submit("eager", queue="org.a", priority=6)


@pytest.mark.parametrize(("state", "then"), [("draining", "running"), ("closed", "queued")])
def test_a_queue_that_is_not_open_takes_no_job(state, then):
    bench = Bench(node(cpu=1), queues=[queue("q")])
    for name in ("runs", "waits"):
        bench.submit(name, queue="q")
    bench.apply(queues=[queue("q", state=state)])
    with pytest.raises(Refused, match=f"queue q is {state}"):
        bench.submit("late", queue="q")
    bench.end("runs")
    assert bench.state("waits") == then


def test_reserved_quota_is_not_lent():
    story = Story(
        node(cpu=8),
        job("batch", count=9),
        job("service", queue="web", at=9, count=2),
        queues=[queue("web", kept={"cpu": 2})],
    )
    assert (story.live("batch", 1), story.starts("service"), story.evictions) == (6, [9, 9], [])


def test_an_advance_reservation_goes_only_to_jobs_that_will_be_out_of_the_way():
    booking = {"start": "2h", "end": "3h", "resources": {"gpu": 8}}
    story = Story(
        node(gpu=8),
        job("long", gpu=2, runs="5h", timeout="5h"),
        job("short", gpu=2, runs="1h", timeout="1h"),
        job("saving", gpu=2, runs="5h", checkpoints="10m"),
        job("demo", queue="demo", at="2h", gpu=8, runs="30m"),
        queues=[queue("demo", bookings=[booking])],
    )
    assert [story.start(name) for name in ("short", "saving", "demo", "long")] == [
        0,
        0,
        7200,
        10800,
    ]


def test_a_new_queue_file_takes_effect_at_once():
    bench = Bench(node(cpu=4), queues=[queue("q", max={"cpu": 1})])
    for name in "ab":
        bench.submit(name, queue="q")
    assert bench.state("b") == "queued"
    bench.apply(queues=[queue("q", max={"cpu": 2})])
    bench.settle()
    assert (bench.state("b"), bench.queue("q").used["cpu"]) == ("running", 2000)


def test_guarantees_beyond_the_cluster_are_refused_and_change_nothing():
    bench = Bench(node(count=2, gpu=8), queues=[queue("old")])
    with pytest.raises(InvalidInput, match=r"queues\[1\]\.guaranteed\.gpu: .*24 GPUs.*16 GPUs"):
        bench.apply(queues=[queue(name, guaranteed={"gpu": 12}) for name in "ab"])
    assert [status.name for status in bench.engine.scheduler.queues(0)] == ["old"]


def test_a_queue_that_is_removed_with_jobs_in_it_drains():
    bench = Bench(node(cpu=1), queues=[queue("old")])
    for name in ("runs", "waits"):
        bench.submit(name, queue="old")
    assert "queue old still has jobs" in bench.apply(queues=[queue("new")])[0]
    assert bench.queue("old").state == "draining"
    with pytest.raises(Refused, match="there is no queue 'old'"):
        bench.submit("late", queue="old")
    bench.end("runs", Outcome.SUCCEEDED)
    assert bench.state("waits") == "running"


def test_a_cap_on_priority_at_the_top_holds_in_users_own_queues_unless_a_queue_has_its_own():
    bench = Bench(node(cpu=4), max_priority=0, queues=[queue("urgent", max_priority=9)])
    with pytest.raises(Refused, match="queue ann allows a priority of at most 0, not 1"):
        bench.submit("eager", priority=1)
    assert bench.submit("allowed", queue="urgent", priority=9).queue == "urgent"


def test_a_new_cap_on_priority_holds_for_the_jobs_that_wait_already():
    bench = Bench(node(cpu=1))
    bench.submit("runs", preemptible=False)
    bench.submit("older")
    bench.submit("eager", priority=5)
    bench.apply(max_priority=0)
    bench.end("runs")
    assert (bench.state("older"), bench.state("eager")) == ("running", "queued")


def test_a_negative_cap_on_priority_lowers_a_job_that_states_none():
    scraps = queue("scraps", max_priority=-1)
    story = Story(node(cpu=1), job("low", queue="scraps"), job("plain", at=9), queues=[scraps])
    assert story.evictions == [("low", 9)]
