"""Each folder uses only those below it."""

import ast
import functools
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

from tensorgrove._base import _late

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]

# A folder may include what is listed, and whatever that may.
CPP_USES = {
    "core": [],
    "leaf": ["core"],
    "ops": ["leaf"],
    "nn": ["ops"],
    "specs": ["ops"],
    "capture": ["leaf"],
    "env": ["specs", "nn", "capture"],
    "parallel": [],
    "storage": ["ops", "parallel"],
    "tables": ["storage"],
    "batch": ["env", "parallel"],
    "transforms": ["env"],
    "sims": ["env", "parallel"],
    "print": ["ops"],
    "distributed": ["ops"],
    "returns": ["ops"],
    "episodes": ["returns"],
    "replay": ["storage"],
    "collectors": ["env"],
}
BINDING_USES = {
    "bindings/runtime": ["storage"],
    "bindings/containers": ["bindings/runtime", "print"],
    "bindings/io": ["bindings/containers", "tables", "distributed"],
    "bindings/nn": ["bindings/containers", "nn"],
    "bindings/specs": ["bindings/containers", "specs"],
    "bindings/capture": ["bindings/nn", "bindings/specs", "capture"],
    "bindings/envs": ["bindings/capture", "batch", "sims", "transforms"],
    "bindings/returns": ["bindings/containers", "returns"],
    "bindings/episodes": ["bindings/containers", "episodes"],
    "bindings/replay": ["bindings/io", "replay"],
    "bindings/collectors": ["bindings/envs", "collectors"],
}
# A module may import from its own row and from earlier ones. "" is the package's `__init__`.
PYTHON_LAYERS = [
    "_C _typing",
    "_docs",
    "_base",
    "_values",
    "_patches _compile",
    "_distributed _tables",
    "_methods",
    "_containers",
    "_tensorclass",
    "utils",
    "",
    "_stores",
    "store nn specs",
    "data",
    "envs._agent_actions envs._agent_views",
    "envs._hooks envs._inference envs._libraries envs._marl envs._policies envs._serialization",
    "envs.common",
    "envs.gym_like envs.native envs.transforms",
    "envs.env_creator",
    "envs._batch envs.batched_envs",
    "envs._adapters",
    "envs.libs",
    "envs.testing envs.utils",
    "envs",
    "collectors datasets",
    "compat",
    "_cli",
    "__main__",
]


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
    slow = users(r"ATen/ops/(?!tensor\.h|from_blob\.h|.*_ops\.h|.*_native\.h)|ATen/ExpandUtils\.h")
    assert {path.name for path in slow} <= {"aten.cpp", "pointwise.cpp", "rows.cpp", "shapes.cpp"}
    assert all("bindings" in path.parts for path in users(r"Python\.h|nanobind/|numpy/"))
    assert {path.name for path in users("torch/csrc/")} == {
        "direct.cpp",
        "modes.cpp",
        "torch_api.cpp",
    }


@functools.cache
def python_modules():
    """For each module, its path and its syntax tree."""
    found = {}
    for path in (ROOT / "python").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / "python").with_suffix("").parts)
        found[name.removesuffix(".__init__")] = path, ast.parse(path.read_text())
    assert len(found) > 100
    return found


def imported_names(module):
    """The dotted name of all that it imports, in functions and for type checkers too."""
    path, tree = python_modules()[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    # The root lists for type checkers the names that it loads on first use.
    parts = [part for part in tree.body if module != "tensorgrove" or not isinstance(part, ast.If)]
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def import_graph():
    known = {*python_modules(), "tensorgrove._C"}
    return {
        module: {
            name if name in known else name.rpartition(".")[0]
            for name in imported_names(module)
            if name.partition(".")[0] == "tensorgrove"
        }
        for module in python_modules()
    }


def layer_of(module):
    parts = module.split(".")[1:]
    name = ".".join(parts[: 2 if parts[:1] == ["envs"] else 1])
    rows = [at for at, row in enumerate(PYTHON_LAYERS) if name in row.split(" ")]
    assert rows, f"{name} needs a place in PYTHON_LAYERS"
    return rows[0]


def test_python_layers_point_one_way():
    for module, used in import_graph().items():
        assert [name for name in used if layer_of(name) > layer_of(module)] == [], module


def test_python_has_no_import_cycle():
    graphlib.TopologicalSorter(import_graph()).prepare()


def test_late_names_exist_and_their_stub_lists_them():
    stub = ast.parse((ROOT / "python/tensorgrove/_base/_late.pyi").read_text())
    listed = {
        alias.name: getattr(importlib.import_module(node.module), alias.name)
        for node in stub.body
        for alias in node.names
    }
    assert listed == {name: getattr(_late, name) for name in _late._HOMES}


def test_python_never_imports_the_peers():
    for module in python_modules():
        packages = {name.partition(".")[0] for name in imported_names(module)}
        assert not packages & {"tensordict", "torchrl"}, module


def test_private_names_of_torch_go_through_one_module():
    for module, (_, tree) in python_modules().items():
        spelled = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        names = [*imported_names(module), *spelled]
        private = [name for name in names if re.match(r"torch(\.\w+)*\._(?!_)", name)]
        assert private == [] or module == "tensorgrove._base._torch_private", module
