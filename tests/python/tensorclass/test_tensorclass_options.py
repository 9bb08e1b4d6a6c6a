"""How a tensorclass treats what it is given: its options and `__post_init__`."""

from collections import UserDict
from dataclasses import FrozenInstanceError, InitVar
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor

from support.points import Decorated, Point, X
from tensorgrove import (
    NonTensorData,
    TensorClass,
    TensorDict,
    TensorDictBase,
    lazy_stack,
)


class Early(TensorClass["autocast"]):
    late: "Late"


class Late(TensorClass):
    x: Tensor


class TestOptions:
    def test_frozen(self, declare):
        one = declare("frozen", x=Tensor)(X, batch_size=[3])
        assert one.is_locked
        assert {one: "found"}[one] == "found"
        for subject in (one, one.clone()):
            with pytest.raises(FrozenInstanceError, match='"x"'):
                subject.x = X + 1
            with pytest.raises(FrozenInstanceError, match='"x"'):
                del subject.x
        assert one.x is X
        assert not type(one)(X, lock=False).is_locked

    @pytest.mark.parametrize("cls", [Point, Decorated])
    def test_other_classes_have_no_hash(self, cls):
        with pytest.raises(TypeError, match="unhashable"):
            hash(cls(X))

    def test_frozen_and_unfrozen_do_not_mix(self):
        with pytest.raises(TypeError, match="Cold and its base Point"):

            class Cold(Point, frozen=True): ...

    def test_nocast(self, declare):
        array = np.ones(2)
        kept = declare("nocast", a=Any, b=Any)(1, array)
        assert (type(kept.a), kept.b is array) == (int, True)
        cast = declare(a=Any, b=Any)(1, array)
        assert (type(cast.a), type(cast.b)) == (Tensor, Tensor)

    @pytest.mark.parametrize(
        ("annotation", "value", "expected"),
        [
            (int, torch.tensor(2.5), int),
            (int, True, int),
            (str, 1, str),
            (Tensor, [1, 2], Tensor),
            (torch.nn.Parameter, X, torch.nn.Parameter),
            (np.ndarray, 1, np.ndarray),
            (TensorDict, {"a": 1}, TensorDict),
            (TensorDictBase, UserDict(a=1), TensorDict),
            (Point, {"xy": X, "weight": None}, Point),
            (Point, TensorDict(xy=X), Point),
            (Point, TensorDict(other=X), TensorDict),
            (Any, 1, Tensor),
            (list[int], [1, 2], list),
            (int | None, "text", str),
            (int, None, type(None)),
        ],
    )
    def test_autocast(self, declare, annotation, value, expected):
        made = declare("autocast", x=annotation)
        assigned = made(None)
        assigned.x = value
        for one in (made(value), assigned, made(None).set("x", value)):
            assert type(one.x) is expected

    @pytest.mark.parametrize(("annotation", "error"), [(Tensor, TypeError), (int, ValueError)])
    def test_autocast_names_the_field_that_it_cannot_convert(self, declare, annotation, error):
        with pytest.raises(error, match='Made: cannot convert a str.*"amount"'):
            declare("autocast", amount=annotation)("large")

    def test_autocast_finds_local_later_and_own_classes(self):
        class Local(TensorClass):
            x: Tensor

        class Tree(TensorClass["autocast"]):
            local: "Local"
            child: "Tree" = None
            broken: "Nowhere" = None  # noqa: F821

        tree = Tree({"x": X}, {"local": {"x": X}}, "kept", batch_size=[3])
        assert (type(tree.local), type(tree.child), tree.broken) == (Local, Tree, "kept")
        assert tree.child.local.batch_size == (3,)
        assert type(Early({"x": X}).late) is Late

    def test_tensor_only(self, declare):
        made = declare("tensor_only", a=Tensor, b=TensorDict | None, c=NonTensorData)
        one = made((1, 2), UserDict(n=UserDict(x=X)), {"any": "thing"})
        assert (one.a.tolist(), one.b["n", "x"] is X) == ([1, 2], True)
        assert one.c.data == {"any": "thing"}
        for annotation in (Any, str, Tensor | str):
            with pytest.raises(TypeError, match='tensor_only.*"bad"'):
                declare("tensor_only", bad=annotation)

    @pytest.mark.parametrize(
        "flags", [("autocast", "nocast"), ("tensor_only", "nocast"), ("tensor_only", "autocast")]
    )
    def test_casting_options_exclude_each_other(self, declare, flags):
        with pytest.raises(TypeError, match=" and ".join(flags)):
            declare(*flags, x=Tensor)

    @pytest.mark.parametrize("name", ["batch_size", "device", "names", "clone", "set", "lock_"])
    def test_shadow(self, declare, name):
        with pytest.raises(AttributeError, match=f'"{name}".*shadow=True'):
            declare(**{name: str})
        one = declare("shadow", x=Tensor, **{name: str})(X, "mine", lock=True)
        assert (getattr(one, name), one.is_locked) == ("mine", True)
        setattr(one.unlock_(), name, "changed")
        assert getattr(one.detach(), name) == "changed"

    def test_private_members_cannot_be_hidden(self, declare):
        with pytest.raises(AttributeError, match='"_entries" is reserved'):
            declare("shadow", _entries=Tensor)

    def test_cast_filter_is_inherited(self):
        class Mesh(TensorClass, cast_filter=lambda key, value: key == ("points",)):
            points: Tensor
            cells: Tensor

        class Child(Mesh): ...

        for made in (Mesh, Child):
            mesh = made(X, X.long())
            assert (mesh.double().points.dtype, mesh.double().cells.dtype) == (
                torch.float64,
                torch.int64,
            )
            assert mesh.double(cast_filter=None).cells.dtype == torch.float64

    def test_unknown_flags(self):
        with pytest.raises(TypeError, match="takes flags among.*'frozn'"):
            TensorClass["frozn"]


class TestPostInit:
    @pytest.mark.parametrize("skip", [False, True])
    def test_when_it_runs(self, declare, skip):
        seen = []
        members = {"__post_init__": lambda self: seen.append(tuple(self.x.shape))}
        made = declare(*["skip_post_init_on_rebuild"] * skip, members=members, x=Tensor)
        one = made(X, batch_size=[3])
        made.from_dict({"x": X[:2]})
        assert seen == [(3, 2), (2, 2)]
        one[0]
        made._from_tensordict(TensorDict(x=X[:1]))
        assert seen[2:] == ([] if skip else [(2,), (1, 2)])

    def test_it_runs_on_the_members_of_a_ragged_stack(self):
        class Sized(TensorClass):
            x: Tensor
            total: Tensor = None

            def __post_init__(self):
                self.total = self.x.sum()

        ragged = lazy_stack([TensorDict(x=torch.ones(n)) for n in (1, 2)])
        assert Sized.from_tensordict(ragged).total.tolist() == [1, 2]

    def test_it_can_fill_a_frozen_instance(self):
        class Normed(TensorClass["frozen"]):
            x: Tensor
            length: Tensor = None

            def __post_init__(self):
                object.__setattr__(self, "length", self.x.norm(dim=-1))

        assert Normed(X, batch_size=[3]).to_dict()["length"][0] == 1

    def test_init_vars(self):
        class Scaled(TensorClass):
            x: Tensor
            scale: InitVar[float] = 1.0

            def __post_init__(self, scale):
                self.x = self.x * scale

        class Required(Scaled):
            scale: InitVar[float]

        for made in (Scaled, Required):
            one = made(X, 2.0).clone()
            assert list(one.keys()) == ["x"]
            assert torch.equal(one.x, X * 2)
