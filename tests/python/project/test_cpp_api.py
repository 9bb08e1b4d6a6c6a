"""The public C++ API is what `tensorgrove.h` lists, and nothing else is installed or advertised."""

import re
from pathlib import Path

import pytest

from tensorgrove import _C
from tensorgrove.envs import transforms

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]
SOURCES = ROOT / "cpp/tensorgrove"


def includes(path):
    return set(re.findall(r'^#include [<"]tensorgrove/(.+)[>"]', path.read_text(), re.MULTILINE))


PUBLIC = includes(SOURCES / "tensorgrove.h")


def reached():
    found, pending = set(), {"tensorgrove.h"}
    while pending:
        found.add(header := pending.pop())
        pending |= includes(SOURCES / header) - found
    return found


def code_of(headers):
    return re.sub("//.*", "", "".join((SOURCES / header).read_text() for header in headers))


def test_only_what_the_main_header_reaches_is_installed():
    folder = Path(_C.__file__).parent / "include/tensorgrove"
    assert {str(path.relative_to(folder)) for path in folder.rglob("*.h")} == reached()


def test_no_detail_header_is_reached():
    assert [header for header in reached() if "detail/" in header] == []


def test_every_operation_is_public():
    """A private header of `ops` belongs in `ops/detail`."""
    assert {f"ops/{path.name}" for path in SOURCES.glob("ops/*.h")} - PUBLIC == set()


def test_examples_and_docs_use_only_public_headers():
    files = [*ROOT.glob("examples/cpp/*.cpp"), *ROOT.glob("tests/install/outside/*.cpp")]
    used = set().union(*map(includes, [*files, *ROOT.glob("docs/*.md")]))
    assert len(used) > 5
    assert used - PUBLIC == {"tensorgrove.h"}


def test_the_functions_in_the_table_from_python_are_public():
    rows = re.findall(r"^\|.*\|(.*)\|$", (ROOT / "docs/cpp.md").read_text(), re.MULTILINE)
    called = set(re.findall(r"(\w+)[({]", "".join(rows)))
    assert len(called) > 20
    assert called - set(re.findall(r"\w+", code_of(PUBLIC))) == set()


def test_every_transform_has_a_tested_factory_under_its_name():
    composers = {"AutoResetEnv", "Compose", "TransformedEnv"}
    bases = {"ObservationTransform", "Transform"}
    declared = re.findall(r"(?:TransformPtr|<VecNorm>) (\w+)\(", code_of(PUBLIC))
    factories = {name.replace("_", ""): name for name in declared}
    tests = "".join(path.read_text() for path in ROOT.glob("tests/cpp/transforms/*.cpp"))
    for name in set(transforms.__all__) - composers - bases:
        assert name.lower() in factories
        assert f"TEST({name}," in tests
        assert f"{factories[name.lower()]}(" in tests
