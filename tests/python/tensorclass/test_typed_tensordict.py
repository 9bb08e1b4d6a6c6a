"""Tensordicts with declared keys."""

import pickle
from typing import ClassVar

import pytest
import torch
from torch import Tensor
from typing_extensions import NotRequired

from tensorgrove import TensorDict, TensorDictBase, TypedTensorDict, is_tensorclass, lazy_stack

X = torch.arange(6.0).view(3, 2)


class State(TypedTensorDict):
    x: Tensor
    noise: NotRequired[Tensor]
    mask: Tensor | None = None
    gain: float = 0.5
    version: ClassVar[int] = 1
    _cache: dict


class Observed(State):
    y: "Undefined"  # noqa: F821
    note: "NotRequired[Undefined]"  # noqa: F821


def test_it_is_a_tensordict_whose_fields_are_attributes():
    state = State(x=X, batch_size=[3], names=["row"], device="cpu")
    assert (isinstance(state, TensorDictBase), is_tensorclass(state)) == (True, False)
    assert (state.x is state["x"], state.names, state.device.type) == (True, ["row"], "cpu")
    state.noise = X + 1
    state["undeclared"] = X
    assert set(dict(**state)) == {"x", "noise", "undeclared"}
    with pytest.raises(RuntimeError, match='"x"'):
        state.x = torch.zeros(4)


def test_absent_fields():
    state = State(x=X)
    assert (state.mask, state.gain, state.version, list(state.keys())) == (None, 0.5, 1, ["x"])
    with pytest.raises(AttributeError, match="noise"):
        _ = state.noise
    state.gain = 2.0
    assert torch.equal(state.gain, torch.tensor(2.0))


def test_fields_are_inherited():
    assert Observed.__required_keys__ == {"x", "y"}
    assert Observed.__optional_keys__ == {"noise", "mask", "gain", "note"}
    observed = Observed(**State(x=X), y=X + 1)
    assert (observed.x is X, observed.y[0, 0], observed.gain) == (True, 1, 0.5)


def test_the_constructor_checks_its_keywords():
    with pytest.raises(TypeError, match='Observed lacks the required field "x", "y"'):
        Observed()
    with pytest.raises(TypeError, match='State has no field "z"'):
        State(x=X, z=X)
    with pytest.raises(ValueError, match="not both"):
        State({"x": X}, noise=X)
    with pytest.raises(TypeError, match="abstract"):
        TypedTensorDict()


def test_results_keep_the_class():
    state = State(x=X, batch_size=[3])
    results = [
        state[0],
        state * 2,
        torch.stack([state, state]),
        pickle.loads(pickle.dumps(state)),
        State({"x": X}),
        State.from_dict({"x": X}, auto_batch_size=True),
        State.from_any({"x": X}),
    ]
    assert {(type(result), result.x.shape[-1]) for result in results} == {(State, 2)}


def test_from_tensordict_is_live():
    td = TensorDict(extra=X, batch_size=[3])
    with pytest.raises(TypeError, match='required field "x"'):
        State.from_tensordict(td)
    with pytest.raises(TypeError, match="not a dict"):
        State.from_tensordict({"x": X})
    state = State.from_tensordict(td, check=False)
    state.x = X
    td["noise"] = X + 1
    assert (td["x"] is X, state.noise is td["noise"]) == (True, True)


def test_from_tensordict_of_a_lazy_stack():
    members = [TensorDict(x=row) for row in X]
    state = State.from_tensordict(lazy_stack(members))
    state.x = X + 1
    assert torch.equal(members[2]["x"], X[2] + 1)


def test_frozen_is_inherited():
    class Base(TypedTensorDict["frozen"]):
        x: Tensor

    class Child(Base): ...

    for child in (Child(x=X), Child({"x": X})):
        with pytest.raises(RuntimeError, match="lock"):
            child.x = X + 1


def test_shadow():
    with pytest.raises(AttributeError, match='"data".*shadow=True'):

        class Refused(TypedTensorDict):
            data: Tensor

    class Allowed(TypedTensorDict, shadow=True, frozen=True):
        data: Tensor
        lock_: Tensor

    allowed = Allowed(data=X, lock_=X, batch_size=[3])
    assert (allowed.data is X, allowed[0].lock_.shape, allowed.is_locked) == (True, (2,), True)


def test_unknown_flags():
    with pytest.raises(ValueError, match="frozn"):
        TypedTensorDict["frozn"]
