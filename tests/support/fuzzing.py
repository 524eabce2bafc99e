"""Seeded property tests, and damage done to messages that were good.

`FUZZ_SCALE=50 pytest tests/ledger` runs fifty times as many examples.
"""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


def seeded(examples):
    return settings(
        max_examples=examples * SCALE,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


AWKWARD = [
    *(None, True, [], {}, [[]], {"": None}, 0, 1, -1, 1.5, 1e300, 2**31, 2**53 - 1, 2**53, 2**64),
    *("", " ", "\0", "\\u0000", "a\nb", "\x1b[2J", "\ud800", "\uffff", "\u2028", "é", "'; --", "*"),
    *(
        "{a,b}",
        '("',
        "%s",
        "NaN",
        "1e999999",
        "-1",
        "0.001",
        "9" * 5000,
        "١٢",
        "../x",
        "__init__/x",
    ),
    *("\U0001f6d2" * 200, "x" * 201, '"' * 1000, "\U0001f6d2" * 1000, "\x01" * 20_000),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2027-02-30T00:00:00Z", "Asia", "zone.tab"),
    *("2027-01-04T09:00:00+09:00", "2027-01-04T23:59:60Z", "sha256:" + "0" * 64, "A" * 43),
]

json_values = st.sampled_from(AWKWARD) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)


def paths(value, path=()):
    """The path to each member of a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


def replaced(value, path, new):
    changed = parent = copy.deepcopy(value)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = new
    return changed


def reshaped(value):
    """The JSON value with one member replaced."""
    return st.builds(replaced, st.just(value), st.sampled_from(list(paths(value))), json_values)


@st.composite
def spliced(draw, data):
    """The bytes with a stretch replaced."""
    start = draw(st.integers(0, len(data)))
    end = start + draw(st.sampled_from([0, 1, 2, 10, len(data)]))
    pieces = [b'"', b"\\", b"\xff", b"\0", b" ", b"[" * 5000, b"<a>" * 500, b"&x;", b"9" * 5000]
    return data[:start] + draw(st.sampled_from(pieces) | st.binary(max_size=4)) + data[end:]
