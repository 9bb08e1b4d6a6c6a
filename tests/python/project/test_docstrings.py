"""What `help()` and editors show: every argument, a signature, and examples that run."""

import doctest
import inspect
import runpy
from pathlib import Path

import pytest
import torch

from support.processes import python
from tensorgrove import _C, TensorDict, _docs
from tensorgrove.envs import GymEnv, NativeEnv, step_mdp
from tensorgrove.specs import Bounded

pytestmark = pytest.mark.one_route

TOPICS = ("containers", "nn", "specs", "envs", "data")
EXAMPLES = [name for topic in TOPICS for name in _docs.examples(topic)]


@pytest.fixture(scope="module")
def public():
    """Each entry of the reference, by its name."""
    reference = runpy.run_path(str(Path(__file__).parents[3] / "scripts/reference.py"))
    found = {}
    for entries in reference["catalogue"]().values():
        for entry in entries:
            found[entry.name if entry.name not in found else f"{entry.name} "] = entry
            found |= {f"{entry.name}.{member.name}": member for member in entry.members}
    return found


def parameters(value):
    if isinstance(value, type):
        owner = next(base for base in value.__mro__ if "__init__" in vars(base))
        value = vars(owner)["__init__"] if owner.__module__.startswith("tensorgrove") else None
    return list(inspect.signature(value).parameters) if callable(value) else []


def test_every_argument_is_explained(public):
    """Explain a new one in its docstring, or if many functions take it, in `tensorgrove/_docs`."""
    missing = {
        name: unexplained
        for name, entry in public.items()
        # That of a method which overrides torch's is torch's.
        if not entry.text.startswith("As for `")
        if (unexplained := _docs.unexplained(entry.text, parameters(entry.value)))
    }
    assert missing == {}
    assert sum(len(parameters(entry.value)) for entry in public.values()) > 2000


def test_only_a_listing_or_a_mention_in_code_explains():
    doc = "Joins along `dim`, in place, like `torch.out`.\n\nArgs:\n    low, high: bounds."
    names = ["self", "dim", "place", "out", "low", "high", "bounds"]
    assert _docs.unexplained(doc, names) == ["place", "out", "bounds"]


def test_the_shared_texts_are_for_names_that_exist(public):
    names = {"*", *public, *(name.rpartition(".")[2] for name in public)}
    assert {name for topic in TOPICS for name in _docs.arguments(topic)} - names == set()


def test_the_most_used_names_have_examples():
    assert len(EXAMPLES) >= 60


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(public, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"torch": torch, "TensorDict": TensorDict, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(public[name].value.__doc__, given, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert (failed, attempted > 0) == (0, True)


def test_compiled_methods_of_an_object_have_the_whole_docstring():
    step = NativeEnv("CartPole-v1").step
    assert ">>> env.step(td)" in step.__doc__
    assert ">>> env.step(td)" in inspect.getdoc(step)


def test_the_package_loads_without_docstrings():
    assert python("-OO", "-c", "import tensorgrove as t; print(t.stack.__doc__)").stdout == "None\n"


def test_every_compiled_function_has_its_own_signature():
    owners = [_C, *(cls for cls in vars(_C).values() if isinstance(cls, type))]
    members = [member for owner in owners for member in vars(owner).values()]
    compiled = [m for m in members if hasattr(inspect.unwrap(m), "__nb_signature__")]
    assert len(compiled) > 500
    for function in compiled:
        declared = inspect.unwrap(function).__nb_signature__[0][0]
        signature = inspect.signature(function)
        assert all(name in declared for name in signature.parameters), declared
        assert signature.return_annotation is not signature.empty


def test_signatures_have_names_kinds_and_defaults():
    assert str(inspect.signature(TensorDict().select)) == (
        "(*keys, inplace: bool = False, strict: bool = True, as_tensordict: bool = False)"
        " -> TensorDict"
    )
    assert next(iter(inspect.signature(TensorDict.select).parameters)) == "self"
    assert inspect.signature(TensorDict.rot90).parameters["dims"].default == (0, 1)
    assert inspect.signature(TensorDict.get).parameters["padding_side"].default == "right"
    assert list(inspect.signature(NativeEnv("CartPole-v1").step).parameters) == ["tensordict"]
    assert list(inspect.signature(Bounded(0, 1, [1]).project).parameters) == ["val"]
    assert inspect.signature(step_mdp).parameters["keep_other"].default is True
    assert next(iter(inspect.signature(GymEnv).parameters)) == "env_name"
