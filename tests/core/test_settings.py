from datetime import datetime, timedelta

import pytest

from headrace import ProgrammingError
from headrace.core.settings import Settings
from headrace.core.zones import parse_zone


def test_values_may_be_text():
    changed = Settings().changed("BUCKETS", "3").changed("pushdown", "False")
    assert changed == Settings(buckets=3, pushdown=False)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("bucket", 3, 'Did you mean "headrace.buckets"'),
        ("buckets", 0, "headrace.buckets must be at least 1"),
        ("split_bytes", "big", "a whole number"),
        ("pushdown", "yes", "one of true, false"),
        ("timezone", "Middle/Nowhere", "a time zone"),
    ],
)
def test_a_wrong_setting_is_refused(name, value, message):
    with pytest.raises(ProgrammingError, match=message):
        Settings().changed(name, value)


@pytest.mark.parametrize(
    ("name", "hours"),
    [("utc", 0), ("UTC+9", 9), ("GMT-07:30", -7.5), ("PST", -8), ("asia/seoul", 9)],
)
def test_zones_as_java_names_them(name, hours):
    assert parse_zone("timezone", name).utcoffset(datetime(2022, 1, 15)) == timedelta(hours=hours)
