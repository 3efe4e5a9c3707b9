import pytest

from muster.model.errors import InvalidInput
from muster.model.queue.spec import QueueConfig


def gpus(field, count, name="a", **fields):
    return {"name": name, field: {"gpu": count}, **fields}


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([{"name": "a"}, {"name": "a"}], r"queues\[1\]\.name: queue a appears twice"),
        ([{"name": "a.b"}], r"queues\[0\]\.name: .*nest a child"),
        ([gpus("max", 4, guaranteed={"gpu": 5})], r"queues\[0\]\.guaranteed\.gpu: .*max of a"),
        ([gpus("max", 4, queues=[gpus("max", 5, "b")])], r"queues\[0\]\.queues\[0\]\.max\.gpu"),
        (
            [gpus("guaranteed", 4, queues=[gpus("guaranteed", 3, name) for name in "bc"])],
            r"queues\[0\]\.queues: the children of a are guaranteed 6 GPUs",
        ),
        (
            [{"name": "a", "bookings": [{"start": "2h", "end": "1h", "resources": {"gpu": 1}}]}],
            r"bookings\[0\]\.end: must be after the start",
        ),
    ],
)
def test_a_bad_tree_is_refused_with_the_entrys_path(queues, message):
    with pytest.raises(InvalidInput, match=message):
        QueueConfig.parse({"queues": queues})


def test_a_queue_that_contains_itself_is_refused():
    cycle = {"name": "a", "queues": []}
    cycle["queues"].append(cycle)
    with pytest.raises(InvalidInput, match=r"queues\[0\]\.queues\[0\]: queue 'a' contains itself"):
        QueueConfig.parse({"queues": [cycle]})


def test_a_rule_must_lead_to_a_queue():
    with pytest.raises(InvalidInput, match=r"rules\[0\]\.queue: .*did you mean 'train'"):
        QueueConfig.parse({"queues": [{"name": "train"}], "rules": [{"queue": "trian.{user}"}]})


def test_a_parent_is_guaranteed_what_its_children_are():
    parent = {"name": "a", "queues": [gpus("guaranteed", 2, "b"), gpus("kept", 1, "c")]}
    assert QueueConfig.parse({"queues": [parent]}).queues[0].guarantee() == {"gpu": 3000}
