import numpy as np
import pytest

from headrace import ProgrammingError
from headrace.core.snapshot import Snapshot


def test_valid_ids():
    snapshot = Snapshot.parse("db.t:6:3:3,5:2,4")
    assert np.flatnonzero(snapshot.valid(np.arange(9))).tolist() == [0, 1, 6]
    assert [snapshot.any_valid(2, last) for last in (5, 6)] == [False, True]
    assert [snapshot.all_valid(0, last) for last in (1, 2)] == [True, False]
    assert [snapshot.all_ended(1, last) for last in (2, 3)] == [True, False]
    assert not snapshot.any_valid(7, 9)


@pytest.mark.parametrize(
    "text", ["", "t:5", "t:x:1::", "t:5:1:1;2:", "9$t:5:1::", f"t:{2**63}:1::"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ProgrammingError, match=r"hive\.txn\.valid\.writeids"):
        Snapshot.parse(text)
