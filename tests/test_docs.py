"""The manual keeps up with the code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in PAGES if "node_modules" not in page.parts]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_each_page():
    linked = set(re.findall(r"docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))

    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_command_line_page_lists_each_command():
    help_text = subprocess.check_output([sys.executable, "-m", "onceward_services"], text=True)
    commands = re.findall(r"^  ([a-z-]+)  ", help_text.partition("Commands:")[2], re.M)
    table = re.findall(r"^\| [a-z].*", (ROOT / "docs" / "cli.md").read_text(), re.M)

    assert sorted(re.findall(r"`([a-z-]+)`", "\n".join(table))) == sorted(commands)
