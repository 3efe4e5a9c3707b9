from hypothesis import given, settings
from hypothesis import strategies as st

from muster.scheduler.requests.classes import Scale
from muster.scheduler.requests.resource_vector import ResourceLayout, covers, least, less, only

NAMES = ("gpu", "cpu", "memory", "licence")
AMOUNTS = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 3) | st.integers(0, 2**80)))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(AMOUNTS, AMOUNTS)
def test_packed_arithmetic_equals_arithmetic_by_resource(one, other):
    pack = ResourceLayout().pack
    a, b = pack(one), pack(other)
    assert covers(a, b) == all(one[name] >= other[name] for name in NAMES)
    assert less(a, b) == pack({name: max(one[name] - other[name], 0) for name in NAMES})
    assert least(a, b) == pack({name: min(one[name], other[name]) for name in NAMES})
    assert only(a, b) == pack({name: one[name] for name in NAMES if other[name]})


@seeded
@given(st.integers(0, 10**6))
def test_a_crowded_scale_never_rules_out_a_shape_that_fits(room):
    scale, sizes = Scale(), range(7, 10**6, 997)
    for index, size in enumerate(sizes):
        scale.add(1 << index, size)
    above = scale.above(room)
    for index, size in enumerate(sizes):
        assert size > room if above >> index & 1 else size <= room * 1.07
