from hypothesis import given, settings
from hypothesis import strategies as st

from muster.scheduler.requests.classes import Thresholds
from muster.scheduler.resources import ResourceLayout, covers, minimum, restrict, subtract

NAMES = ("gpu", "cpu", "memory", "licence")
AMOUNTS = st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 3) | st.integers(0, 2**80)))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(AMOUNTS, AMOUNTS)
def test_packed_arithmetic_equals_arithmetic_by_resource(one, other):
    pack = ResourceLayout().pack
    a, b = pack(one), pack(other)
    assert covers(a, b) == all(one[name] >= other[name] for name in NAMES)
    assert subtract(a, b) == pack({name: max(one[name] - other[name], 0) for name in NAMES})
    assert minimum(a, b) == pack({name: min(one[name], other[name]) for name in NAMES})
    assert restrict(a, b) == pack({name: one[name] for name in NAMES if other[name]})


@seeded
@given(st.integers(0, 10**6))
def test_a_rounded_threshold_never_rules_out_a_class_that_fits(free):
    thresholds, sizes = Thresholds(), range(7, 10**6, 997)
    for index, size in enumerate(sizes):
        thresholds.add(1 << index, size)
    above = thresholds.above(free)
    for index, size in enumerate(sizes):
        assert size > free if above >> index & 1 else size <= free * 1.07
