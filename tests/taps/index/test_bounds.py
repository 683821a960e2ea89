import math

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace import Fields
from headrace.core.filtering import matches
from headrace.core.predicates import And, Compare, In, IsNull, Not, Or
from headrace.taps.index.bounds import bound_fields, bounds_of, possible_leaves

KEYS = Fields("x double, c char(3)")
VALUES = {
    "x": st.sampled_from([-math.inf, -1.0, -0.0, 0.0, 2.5, math.inf, math.nan]),
    "c": st.sampled_from(["   ", "a  ", "a\t ", "ab ", "é  "]),
}


def single_tests(name):
    path, values = st.just((name,)), VALUES[name]
    test = (
        st.builds(Compare, path, st.sampled_from(["=", "<", "<=", ">", ">="]), values)
        | st.builds(In, path, st.tuples(values, values))
        | st.builds(IsNull, path)
    )
    return test | test.map(Not)


CONDITIONS = st.recursive(
    single_tests("x") | single_tests("c"),
    lambda inner: st.builds(And, st.tuples(inner, inner)) | st.builds(Or, st.tuples(inner, inner)),
    max_leaves=3,
)
ROWS = st.fixed_dictionaries({name: st.none() | values for name, values in VALUES.items()})


def root_of(leaves):
    rows = [bounds_of(leaf, KEYS) for leaf in leaves]
    return pa.record_batch(list(zip(*rows, strict=True)), schema=bound_fields(KEYS).to_arrow())


def leaf_of(rows):
    return pa.RecordBatch.from_pylist(rows, KEYS.to_arrow())


@settings(max_examples=200)
@given(st.lists(st.lists(ROWS, min_size=1, max_size=3), min_size=1, max_size=4), CONDITIONS)
def test_no_leaf_with_a_match_is_ruled_out(rows, condition):
    leaves = list(map(leaf_of, rows))
    needed = {n for n, leaf in enumerate(leaves) if matches(condition, leaf, KEYS).true_count}
    assert needed <= set(possible_leaves(condition, root_of(leaves), KEYS))


def test_other_leaves_are_ruled_out():
    root = root_of([leaf_of([{"x": x} for x in xs]) for xs in ([None, 1], [2, 4], [5, 9])])
    for condition, leaves in {
        Compare(("x",), "=", 3.0): [1],
        Compare(("x",), ">", 4.0): [2],
        Not(Compare(("x",), ">", 4.0)): [0, 1],
        In(("x",), (1.0, 4.5, 9.0)): [0, 2],
        IsNull(("x",)): [0],
        Not(IsNull(("c",))): [],
    }.items():
        assert possible_leaves(condition, root, KEYS).tolist() == leaves
