"""The README and the manual lead where they say."""

import re
from pathlib import Path

import pytest

from tests.support.kube_fixtures import documented_rules

ROOT = Path(__file__).resolve().parents[3]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    """The file and the anchor of each relative link and image."""
    for target in re.findall(r'(?:\]\(|src=")([^)"]+)', prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.name)
def test_each_link_leads_to_a_file_and_to_one_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchors(file).count(anchor) != 1)
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {file for file, _ in links(README)} == set()


def test_each_page_that_the_code_names_exists():
    named = {
        page
        for folder in ("rayjob_widgets", "benchmarks")
        for file in (ROOT / folder).rglob("*.py")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())
    }
    assert {ROOT / page for page in named} - set(MANUAL) == set()


def test_the_kuberay_tests_find_the_documented_role():
    least, extras = documented_rules()
    assert least[0]["resources"] == ["rayjobs"]
    assert extras[0]["resources"] == ["events"]
