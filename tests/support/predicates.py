"""A hypothesis strategy for predicates."""

from hypothesis import strategies as st

from headrace.core.predicates import And, Compare, In, IsNull, Not, Or


def predicates(literals):
    """Over the paths of a dict that gives a strategy for the literals of each."""
    operators = st.sampled_from(["=", "<", "<=", ">", ">="])

    def leaves(path):
        several = st.lists(literals[path], min_size=1, max_size=3).map(tuple)
        return st.one_of(
            st.builds(Compare, st.just(path), operators, literals[path]),
            st.builds(In, st.just(path), several),
            st.just(IsNull(path)),
        )

    def groups(inner):
        pairs = st.tuples(inner, inner)
        return st.builds(Not, inner) | st.builds(And, pairs) | st.builds(Or, pairs)

    return st.recursive(st.one_of([leaves(path) for path in literals]), groups, max_leaves=3)
