from collections import defaultdict

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from headrace.sql.execution.routing import ByRange, InTurn


def in_ranges(keys, sample, buckets):
    def column(numbers):
        return pa.array([number.to_bytes(4) for number in numbers], pa.binary())

    batch = pa.record_batch({"n": pa.array(keys, pa.int32()), "key": column(keys)})
    found = defaultdict(list)
    route = ByRange(1, buckets, 2)
    for bucket, rows in route.divide([batch], [pa.record_batch({"key": column(sample)})]):
        found[bucket] += rows["n"].to_pylist()
    assert set(found) <= set(range(buckets))
    return [sorted(found[bucket]) for bucket in sorted(found)]


@given(st.lists(st.integers(0, 12)), st.lists(st.integers(0, 12)), st.integers(1, 7))
def test_ranges_are_in_order_whatever_the_sample(keys, sample, buckets):
    assert [key for each in in_ranges(keys, sample, buckets) for key in each] == sorted(keys)


def test_only_a_key_that_would_overfill_a_range_is_divided():
    keys = [n // 10 for n in range(4000)] + [100] * 6000
    ranges = in_ranges(keys, keys[::7], 5)
    assert all(1800 < len(each) < 2200 for each in ranges)
    shared = {key for key in set(keys) if sum(key in set(each) for each in ranges) > 1}
    assert shared == {100}


def test_dealing_is_even():
    sizes = defaultdict(int)
    for bucket, rows in InTurn(1, 4).divide([pa.record_batch({"n": range(10_000)})], 0):
        sizes[bucket] += rows.num_rows
    assert list(sizes.values()) == [2500] * 4
