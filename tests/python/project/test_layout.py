"""Each folder uses only those below it."""

import ast
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]

# A folder may include what is listed, and whatever that may.
CPP_USES = {
    "core": [],
    "leaf": ["core"],
    "ops": ["leaf"],
    "nn": ["ops"],
    "specs": ["ops"],
    "env": ["specs", "nn"],
    "parallel": [],
    "storage": ["ops", "parallel"],
    "tables": ["storage"],
    "batch": ["env", "parallel"],
    "transforms": ["env"],
    "sims": ["env", "parallel"],
    "print": ["ops"],
    "distributed": ["ops"],
}
BINDING_USES = {
    "bindings/runtime": ["storage"],
    "bindings/containers": ["bindings/runtime", "print", "nn"],
    "bindings/io": ["bindings/containers", "tables", "distributed"],
    "bindings/nn": ["bindings/containers"],
    "bindings/specs": ["bindings/containers", "specs"],
    "bindings/envs": ["bindings/nn", "bindings/specs", "batch", "sims", "transforms"],
}
PYTHON_USES = {
    "": [],
    "specs": [""],
    "nn": [""],
    "envs": ["specs", "nn"],
    "compat": ["envs"],
    "_cli": ["compat"],
    "__main__": ["_cli"],
}


def reachable(uses, start):
    found, pending = set(), [start]
    while pending:
        found.add(folder := pending.pop())
        pending += set(uses[folder]) - found
    return found


def cpp_includes():
    files = [*ROOT.glob("cpp/tensorgrove/*/**/*.*"), *ROOT.glob("bindings/*/**/*.*")]
    assert len(files) > 50
    return {
        path: re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.MULTILINE)
        for path in files
    }


def folder_of(name):
    """The layer of a file, given as an include names it."""
    top, *rest = name.split("/")
    return rest[0] if top == "tensorgrove" else f"bindings/{top}"


def test_cpp_folders_point_one_way():
    uses = CPP_USES | BINDING_USES
    for path, includes in cpp_includes().items():
        own = folder_of("/".join(path.relative_to(ROOT).parts[1:]))
        used = {folder_of(name) for name in includes} & uses.keys()
        assert used <= reachable(uses, own), path


def test_slow_and_python_headers_stay_where_they_belong():
    def users(pattern):
        return {
            path
            for path, includes in cpp_includes().items()
            if any(re.match(pattern, name) for name in includes)
        }

    assert not users(r"ATen/ATen\.h|ATen/Functions\.h|torch/torch\.h|torch/extension\.h")
    # All but the `_ops` headers triple a file's compile time. core/aten.h wraps the common ones.
    slow = users(r"ATen/ops/(?!tensor\.h|from_blob\.h|.*_ops\.h)|ATen/ExpandUtils\.h")
    assert {path.name for path in slow} <= {"aten.cpp", "pointwise.cpp", "rows.cpp", "shapes.cpp"}
    assert all("bindings" in path.parts for path in users(r"Python\.h|nanobind/|numpy/"))
    assert {path.name for path in users("torch/csrc/")} == {"direct.cpp", "torch_api.cpp"}


def python_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_python_packages_point_one_way_and_never_at_the_peers():
    package = ROOT / "python/tensorgrove"

    def layer(name):
        return name if name in PYTHON_USES else ""

    for path in package.rglob("*.py"):
        allowed = reachable(PYTHON_USES, layer(path.relative_to(package).with_suffix("").parts[0]))
        if path == package / "__init__.py":
            allowed.add("nn")  # for type checkers: it exports three of those names, on first use
        for top, *rest in (name.split(".") for name in python_imports(path)):
            assert top not in ("tensordict", "torchrl"), path
            assert top != "tensorgrove" or layer("".join(rest[:1])) in allowed, (path, rest)
