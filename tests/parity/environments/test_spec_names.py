"""Every public member and argument of TorchRL's specs is here, or is listed below."""

import inspect
import re

import pytest
import torchrl.data

import tensorgrove.specs
from support.peer_checks import public

SPECS = {
    "Bounded": lambda lib: lib.Bounded(0, 1, (2,)),
    "Unbounded": lambda lib: lib.Unbounded((2,)),
    "Categorical": lambda lib: lib.Categorical(3),
    "Binary": lambda lib: lib.Binary(2),
    "OneHot": lambda lib: lib.OneHot(2),
    "MultiOneHot": lambda lib: lib.MultiOneHot([2, 3]),
    "MultiCategorical": lambda lib: lib.MultiCategorical([2, 3]),
    "NonTensor": lambda lib: lib.NonTensor(),
    "Choice": lambda lib: lib.Choice([lib.Unbounded()]),
    "Composite": lambda lib: lib.Composite(shape=(2,)),
    "Stacked": lambda lib: lib.Stacked(lib.Binary(2), dim=0),
    "StackedComposite": lambda lib: lib.StackedComposite(
        lib.Composite(a=lib.Binary(2)), lib.Composite(), dim=0
    ),
    "ContinuousBox": lambda lib: lib.Bounded(0, 1, (2,)).space,
    "CategoricalBox": lambda lib: lib.Categorical(3).space,
    "BoxList": lambda lib: lib.MultiOneHot([2, 3]).space,
}

# docs/differences.md gives the reasons.
ABSENT = {
    "Bounded": {"CONFLICTING_KWARGS"},
    "StackedComposite": {"repr_exclusive_keys"},
    "ContinuousBox": {"batch_size"},
    "CategoricalBox": {"register"},
}
ABSENT_ARGUMENTS = {"OneHot": {"encode(space)"}}
# TorchRL's classes disagree on what they call a method's one value.
THE_VALUE = {"val", "vals", "value", "item", "dict"}


def keywords(method):
    """The names that it takes by keyword, or None for any. A compiled one documents them."""
    signature = re.match(r"\w+\(self\b(.*)\) ->", method.__doc__ or "")
    if signature:
        return None if "**" in signature[1] else set(re.findall(r"(\w+):", signature[1]))
    parameters = inspect.signature(method).parameters.values()
    if method.__module__.startswith("tensorgrove") and any(
        each.kind is each.VAR_KEYWORD and each.name == "options" for each in parameters
    ):
        return None
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return {each.name for each in parameters if each.kind in named and each.name[0] != "_"}


@pytest.mark.parametrize("name", SPECS)
def test_members(name):
    theirs, ours = SPECS[name](torchrl.data), SPECS[name](tensorgrove.specs)
    assert len(public(theirs)) > 3
    missing = {member for member in public(theirs) if not hasattr(ours, member)}
    assert missing == ABSENT.get(name, set())


@pytest.mark.parametrize("name", SPECS)
def test_arguments(name):
    theirs, ours = SPECS[name](torchrl.data), SPECS[name](tensorgrove.specs)
    missing = set()
    for member in public(theirs) & public(ours) | {"__init__"}:
        if not inspect.isfunction(getattr(type(theirs), member, None)) and member != "encode":
            continue
        method, taken = getattr(theirs, member), keywords(getattr(ours, member))
        if taken is not None:
            missing |= {f"{member}({each})" for each in keywords(method) - taken - THE_VALUE}
    assert missing == ABSENT_ARGUMENTS.get(name, set())


def test_classes():
    classes = {
        name
        for name, value in vars(torchrl.data).items()
        if isinstance(value, type) and issubclass(value, torchrl.data.TensorSpec)
    }
    assert classes > SPECS.keys() - {"ContinuousBox", "CategoricalBox", "BoxList"}
    assert classes <= set(dir(tensorgrove.specs))
