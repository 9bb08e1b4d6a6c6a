"""The examples in the documentation run, and print what they say."""

import contextlib
import doctest
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from support.processes import python
from support.redis_server import running

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```pycon" in page.read_text()], ids=name_of
)
def test_examples(page, monkeypatch):
    text = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))
    # As in an interactive session, pickle can then find the classes that a page defines.
    session = ModuleType("session")
    monkeypatch.setitem(sys.modules, "session", session)
    with running() if page.name == "redis.md" else contextlib.nullcontext() as server:
        if server:
            session.server = server.options
        examples = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
        examples.globs = vars(session)
        failed, attempted = doctest.DocTestRunner(
            optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
        ).run(examples)
    assert (failed, attempted > 0) == (0, True)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return set(re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for name, anchor in links(page):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_rows_of_a_table_have_one_width(page):
    for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE):
        rows = table.replace("\\|", "").splitlines()
        assert set(rows[1]) <= set("|-: "), table
        assert [row for row in rows if row.count("|") != rows[0].count("|")] == []


def test_the_readme_leads_to_every_page():
    reached = PAGES[:1]
    for page in reached:
        targets = {(page.parent / name).resolve() for name, _ in links(page)}
        reached += targets.intersection(PAGES).difference(reached)
    assert set(reached) == set(PAGES)


def test_a_program_for_torchrl():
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
