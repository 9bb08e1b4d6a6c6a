"""The examples in the documentation run, and print what they say."""

import contextlib
import doctest
import re
from pathlib import Path

import pytest

from support.processes import python
from support.redis_server import running

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```pycon" in page.read_text()], ids=lambda page: page.name
)
def test_examples(page):
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))
    with running() if page.name == "redis.md" else contextlib.nullcontext() as server:
        given = {"server": server.options} if server else {}
        examples = doctest.DocTestParser().get_doctest(text, given, page.name, str(page), 0)
        failed, attempted = doctest.DocTestRunner(
            optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
        ).run(examples)
    assert (failed, attempted > 0) == (0, True)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for name, anchor in set(re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_rows_of_a_table_have_one_width(page):
    for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE):
        rows = table.replace("\\|", "").splitlines()
        assert set(rows[1]) <= set("|-: "), table
        assert [row for row in rows if row.count("|") != rows[0].count("|")] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_demo():
    output = python("-m", "tensorgrove", "run", ROOT / "examples/python/half_cheetah.py").stdout
    assert "[200 rows x 47 columns]" in output
    assert "steps per second" in output


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("reference.py", "reference.md"),
        ("cpp_reference.py", "cpp-reference.md"),
        ("chart.py", "speed.svg"),
    ],
)
def test_generated_files_are_fresh(script, name):
    is_fresh = python(ROOT / "scripts" / script).stdout == (ROOT / "docs" / name).read_text()
    assert is_fresh, f"docs/{name} is out of date: run `make docs`"
