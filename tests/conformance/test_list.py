"""The conformance page is complete, and names only tests that exist."""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PAGE = (HERE.parents[1] / "docs" / "conformance.md").read_text(encoding="utf-8")
CASES = [f"C{number:02}" for number in range(1, 94)]
ROWS = re.findall(r"^\| (C\d\d) \| ([^|]+) \| ([^|]+) \| `(\w+\.py)` \|$", PAGE, re.M)


def test_the_page_lists_each_case_once():
    assert sorted(case for case, *_ in ROWS) == CASES


@pytest.mark.parametrize("file", sorted(path.name for path in HERE.glob("test_*.py")))
def test_each_file_tests_just_the_cases_that_the_page_says(file):
    source = (HERE / file).read_text(encoding="utf-8")
    tested = {f"C{number}" for number in re.findall(r"^def test_c(\d\d)_", source, re.M)}
    assert tested == {case for case, *_, named in ROWS if named == file}


def test_the_page_names_no_other_file():
    assert all((HERE / named).exists() for *_, named in ROWS)
