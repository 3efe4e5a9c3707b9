from dataclasses import replace

import pytest

from muster.model.errors import Refused
from muster.model.resources import Resources
from tests.scheduler.bench import Bench
from tests.scheduler.stories import Story, job, node, queue

RACKS = [
    node("a", count=2, cpu=4, labels={"rack": "a"}),
    node("b", count=3, cpu=4, labels={"rack": "b"}),
]


def racks(story, name):
    return "".join(sorted(host[0] for host in story.nodes(name)))


def test_tasks_pack_unless_the_job_or_its_queue_spreads_them():
    def nodes_used(**fields):
        queues = [queue("wide", placement="spread")]
        return len(set(Story(node(count=4, cpu=4), job("j", **fields), queues=queues).nodes("j")))

    assert nodes_used(count=4) == 1
    assert nodes_used(count=4, placement="spread") == 4
    assert nodes_used(replicas=4, queue="wide") == 4


def test_placement_by_load_goes_by_what_is_measured():
    bench = Bench(node(count=2, cpu=8))
    bench.submit("idle", cpu=6, select={"node": "n-1"})
    bench.set_node(replace(bench.engine.nodes["n-0"], load=0.95))
    bench.set_node(replace(bench.engine.nodes["n-1"], load=0.0))
    assert bench.submit("j", placement="load").attempts["worker", 0].node == "n-1"


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, "plain"),
        ({"tolerate": "private", "select": {"node": "tainted"}}, "tainted"),
        ({"arch": "arm64"}, "arm"),
        ({"gpu": 1, "gpu_model": ["A100", "H100"]}, "a100"),
        ({"data": "imagenet"}, "cache"),
        ({"prefer": {"arch": "arm64"}}, "arm"),
        ({"prefer": {"arch": "riscv"}}, "plain"),
        ({"licence": 1}, "licensed"),
        ({"avoid": {"node": ["plain", "arm", "cache"]}}, "licensed"),
    ],
)
def test_a_job_goes_to_the_node_that_it_asks_for(fields, wanted):
    nodes = [
        node("tainted", cpu=1, taints=["private"]),
        node("shunned", cpu=1, taints=[{"key": "spot", "effect": "avoid"}]),
        node("plain", cpu=2),
        node("arm", cpu=4, labels={"arch": "arm64"}),
        node("cache", cpu=4, data=["imagenet"]),
        node("licensed", cpu=4, licence=1),
        node("t4", cpu=4, gpu=1, labels={"gpu_model": "T4"}),
        node("a100", cpu=4, gpu=1, labels={"gpu_model": "A100"}),
    ]
    assert Story(nodes, job("j", **fields)).nodes("j") == [wanted]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"select": {"rack": "c"}}, "select: no node has rack=c; choose from a, b"),
        ({"select": {"node": "private"}}, "tolerate: .* private with mine; add `tolerate: mine`"),
        ({"licence": 1}, "needs 1 licence, but no node has any"),
        ({"cpu": 4, "replicas": 6}, "replicas: .* would hold only 5"),
        ({"cpu": 4, "replicas": 4, "within": "rack"}, "within: no one rack holds"),
        ({"replicas": 3, "max_per": {"rack": 1}}, "may not share a rack"),
    ],
)
def test_a_job_that_fits_no_idle_node_is_told_what_is_wrong(fields, message):
    with pytest.raises(Refused, match=message):
        Bench(*RACKS, node("private", cpu=1, taints=["mine"])).submit("j", **fields)


def test_a_gang_stays_in_one_rack_if_it_must_or_can():
    assert racks(Story(RACKS, job("j", within="rack", replicas=3, cpu=4)), "j") == "bbb"
    assert racks(Story(RACKS, job("j", prefer_within="rack", replicas=3, cpu=4)), "j") == "bbb"
    assert len(racks(Story(RACKS, job("j", prefer_within="rack", replicas=4, cpu=4)), "j")) == 4


def test_preemption_clears_one_rack():
    high = job("high", at=5, priority=5, within="rack", replicas=3, cpu=4)
    story = Story(RACKS, job("low", count=5, cpu=4), high)
    assert (racks(story, "high"), len(story.evictions)) == ("bbb", 3)


def test_a_job_grows_only_within_its_rack():
    story = Story(RACKS, job("j", within="rack", replicas={"min": 1, "max": 9}, cpu=4))
    assert racks(story, "j") in ("aa", "bbb")


def test_a_jobs_tasks_stay_in_one_cluster():
    nodes = [node("east", cluster="east", cpu=1), node("west", count=2, cluster="west", cpu=1)]
    story = Story(nodes, job("j", replicas={"min": 2, "max": 3}), job("k", replicas=3))
    assert sorted(story.nodes("j")) == ["west-0", "west-1"]
    assert story.result.job("k").refused


def test_at_most_so_many_tasks_in_each_domain():
    story = Story(RACKS, job("j", replicas=4, max_per={"node": 1, "rack": 2}))
    assert (len(set(story.nodes("j"))), racks(story, "j")) == (4, "aabb")


def test_affinity_and_anti_affinity_between_jobs():
    story = Story(
        RACKS,
        job("near", affinity={"job": "db"}),
        job("db", at=5, select={"rack": "b"}),
        job("far", at=6, anti_affinity={"job": "db", "per": "rack"}),
    )
    assert (story.start("near"), story.nodes("near")) == (5, story.nodes("db"))
    assert racks(story, "far") == "a"


def test_anti_affinity_binds_the_job_that_comes_later_too():
    story = Story(
        node(cpu=4),
        job("shy", runs=9, anti_affinity={"job": "db"}),
        job("db", at=1, runs=1),
        job("other", at=1, runs=1),
    )
    assert (story.start("db"), story.start("other")) == (9, 1)


def test_a_role_is_placed_where_those_that_follow_it_fit_too():
    roles = {"ps": {}, "worker": {"replicas": 3, "affinity": {"role": "ps"}}}
    story = Story([node("tight", cpu=2), node("roomy", cpu=4)], job("j", roles=roles))
    assert story.nodes("j") == ["roomy"] * 4


def test_roles_that_talk_are_mixed_on_few_nodes():
    roles = {"ps": {"replicas": 2}, "worker": {"replicas": 6}}
    story = Story(RACKS, job("j", together=["ps", "worker"], roles=roles))
    assert len(set(story.nodes("j"))) == len(set(story.nodes("j", "ps"))) == 2


def test_a_fixed_port_is_used_once_on_each_node():
    story = Story(node(count=2, cpu=8), job("j", count=3, runs=5, ports={"http": 80}))
    assert story.starts("j") == [0, 0, 5]


def test_a_gpu_fraction_must_fit_on_one_gpu():
    story = Story(node(gpu=2), job("big", count=3, gpu=0.6), job("small", at=1, count=2, gpu=0.4))
    assert (story.live("big", 0), story.live("small", 1)) == (2, 2)


def test_a_gpu_fraction_smaller_than_any_before_finds_what_the_larger_ones_left():
    story = Story(node(gpu=1), job("big", count=2, gpu=0.9), job("tiny", at=1, gpu=0.1))
    assert (story.live("big", 1), story.start("tiny")) == (1, 1)


def test_a_gpu_fraction_by_memory_depends_on_the_size_of_the_gpu():
    nodes = [node("a", gpu=1, gpu_memory="40Gi"), node("b", gpu=1, gpu_memory="80Gi")]
    story = Story(
        [*nodes, node("c", gpu=1, gpu_memory="16Gi")], job("j", count=9, gpu_memory="30Gi")
    )
    assert sorted(story.nodes("j")) == ["a", "b", "b"]


def test_gpu_fractions_fill_a_used_gpu_before_they_break_a_whole_one():
    story = Story(
        node(count=2, gpu=2), job("half", count=4, every=1, gpu=0.5), job("pair", at=9, gpu=2)
    )
    assert story.start("pair") == 9


def test_a_node_that_shrinks_below_its_tasks_takes_only_what_still_fits():
    bench = Bench(node(cpu=8, gpu=8))
    shared = replace(bench.engine.nodes["n"], foreign=Resources.parse({"gpu": 4}))
    bench.set_node(shared)
    bench.submit("six", gpu=6, preemptible=False)
    bench.submit("four", gpu=4)
    bench.set_node(replace(shared, resources=Resources.parse({"cpu": 8, "gpu": 6})))
    bench.submit("one", gpu=1)
    bench.submit("cpus")
    states = [bench.state(name) for name in ("six", "four", "one", "cpus")]
    assert states == ["queued", "running", "queued", "running"]


def test_a_draining_node_takes_only_jobs_that_end_in_time():
    bench = Bench(node(cpu=2))
    bench.submit("first", cpu=2)
    bench.set_node(replace(bench.engine.nodes["n"], until=100.0))
    for name, timeout in (("unknown", None), ("long", 101), ("short", 100)):
        bench.submit(name, timeout=timeout)
    bench.end("first")
    assert [bench.state(name) for name in ("unknown", "long", "short")] == ["queued"] * 2 + [
        "running"
    ]
    assert "being drained" in bench.why("long").reason


def test_a_role_that_is_pinned_to_a_node_gets_it_before_a_larger_role_with_more_choice():
    roles = {
        "large": {"resources": {"cpu": 3}, "select": {"os": "linux", "disk": "ssd"}},
        "pinned": {"resources": {"cpu": 2}, "select": {"node": "n-0"}},
    }
    story = Story(
        node(count=2, cpu=4, labels={"os": "linux", "disk": "ssd"}), job("gang", roles=roles)
    )
    assert (story.nodes("gang", "pinned"), story.nodes("gang", "large")) == (["n-0"], ["n-1"])


def test_the_indexes_of_jobs_that_avoided_a_node_are_dropped():
    bench = Bench(node(count=300, cpu=4))
    for number in range(300):
        made = bench.submit(f"j{number}", avoid={"node": f"n-{number}"})
        bench.engine.cancel(made.id, "done", bench.now)

    scheduler = bench.engine.scheduler
    assert len(scheduler._state.cluster.node_sets) < 50
    assert 0 < len(scheduler._feasibility._empty.node_sets) < 50
