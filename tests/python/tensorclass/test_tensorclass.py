"""Declaring tensorclasses: fields, constructors and users' own members."""

import abc
import copy
import dataclasses
import gc
import inspect
import pickle
import typing
import weakref
from collections import namedtuple
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import pytest
import torch
from torch import Tensor

from support.copies import pickled
from support.points import Decorated, Point, X
from tensorgrove import (
    NonTensorData,
    TensorAttrs,
    TensorClass,
    TensorCollection,
    TensorDict,
    TensorDictBase,
    from_dataclass,
    is_tensor_collection,
    is_tensorclass,
    tensorclass,
)


class Frozen(TensorClass["frozen"]):
    xy: Tensor
    label: str = "ice"


class Segment(TensorClass):
    start: Point
    end: Point | None = None
    extras: TensorDict | None = None


@pytest.fixture(params=[Point, Decorated])
def cls(request):
    return request.param


class TestKinds:
    def test_only_subclasses_are_tensor_collections_by_isinstance(self):
        assert isinstance(Point(X), TensorCollection)
        assert not isinstance(Decorated(X), TensorCollection)

    def test_predicates(self, cls):
        for subject in (cls, cls(X)):
            assert is_tensorclass(subject)
            assert is_tensor_collection(subject)
            assert dataclasses.is_dataclass(subject)
        assert not isinstance(cls(X), TensorDictBase)
        assert is_tensorclass(NonTensorData("a"))
        assert not any(map(is_tensorclass, (TensorDict, TensorDict(), X, int)))

    def test_the_base_is_abstract(self):
        with pytest.raises(NotImplementedError, match="TensorClass is abstract"):
            TensorClass()

    def test_a_class_keeps_its_identity(self, cls):
        assert (cls.__module__, cls.__qualname__) == ("support.points", cls.__name__)
        assert cls.__doc__ == "A point with a name."
        assert typing.get_type_hints(cls) == {"xy": Tensor, "label": str, "weight": Tensor | None}

    def test_only_classes_without_slots_can_be_decorated(self):
        with pytest.raises(TypeError, match="not a function"):
            tensorclass(lambda: None)
        with pytest.raises(TypeError, match="Slotted has __slots__"):
            tensorclass(type("Slotted", (), {"__slots__": ("x",)}))

    def test_only_the_pytree_registry_keeps_a_class_alive(self, declare, monkeypatch):
        # With optree installed, torch would also keep it in a second registry.
        monkeypatch.setattr(torch.utils._pytree, "_cxx_pytree_exists", False, raising=False)
        made = declare("autocast", x=Tensor)
        assert made(1).clone().x == 1
        alive = weakref.ref(made)
        torch.utils._pytree._deregister_pytree_node(made)
        del made
        gc.collect()
        assert alive() is None


class TestFields:
    def test_reading_and_writing(self, cls):
        point = cls(X, batch_size=[3])
        assert (point.xy is X, point.label, point.weight) == (True, "origin", None)
        point.weight, point.label = torch.ones(3), "corner"
        assert set(point.keys()) == {"xy", "label", "weight"}
        assert (point[1].weight, point[1].label) == (1, "corner")

    def test_none_is_an_absent_entry(self, cls):
        point = cls(X, weight=X, batch_size=[3])
        point.weight = None
        del point.label
        del point.label
        assert list(point.keys()) == ["xy"]
        assert (point.weight, point.label) == (None, None)

    def test_operations_keep_the_class(self, cls):
        point = cls(X, batch_size=[3])
        results = [point[0], point.clone(), point + 1, torch.cat([point, point]), *point.unbind(0)]
        assert {(type(result), result.label) for result in results} == {(cls, "origin")}

    def test_header(self, cls):
        point = cls(X, batch_size=3, device="cpu", names=["row"], lock=True)
        assert (point.batch_size, point.device.type, point.names) == ((3,), "cpu", ["row"])
        with pytest.raises(RuntimeError, match="lock"):
            point.xy = X
        point.unlock_().batch_size = [3, 2]
        assert point.ndim == 2

    def test_a_bad_value_names_its_field_and_changes_nothing(self, cls):
        with pytest.raises(RuntimeError, match="xy"):
            cls(X, batch_size=[4])
        point = cls(X, batch_size=[3])
        with pytest.raises(RuntimeError, match="xy"):
            point.xy = torch.zeros(4)
        assert point.xy is X

    def test_unknown_names(self, cls):
        with pytest.raises(AttributeError, match='no field "lable".*Did you mean "label"'):
            cls(X, lable="a")
        point = cls(X)
        for name in ("lable", "mean"):
            with pytest.raises(AttributeError, match=f'no field "{name}"'):
                setattr(point, name, X)
        with pytest.raises(AttributeError, match="lable"):
            point.set("lable", X)
        with pytest.raises(TypeError, match="missing 1 required.*xy"):
            cls()
        point._note = "private"
        assert point._note == "private"
        assert "_note" not in point

    def test_defaults_factories_and_class_variables(self):
        class Bag(TensorClass):
            limit: ClassVar[int] = 5
            things: dict = field(default_factory=dict)
            count: Tensor = 0
            cache: Any = field(init=False)

        first, second = Bag(), Bag({"a": 1})
        assert (first.things, second.things, first.cache) == ({}, {"a": 1}, None)
        assert first.things is not Bag().things
        assert torch.equal(first.count, torch.tensor(0))
        assert (first.limit, [f.name for f in Bag.fields()]) == (5, ["things", "count", "cache"])

    def test_a_number_field_needs_no_batch_dimensions(self):
        class Run(TensorClass):
            x: Tensor
            epoch: int = 2

        run = Run(X, batch_size=[3])
        assert (type(run.epoch), run[0].epoch) == (int, 2)
        run.epoch = 3
        assert run.epoch == 3
        assert isinstance(Run(X).epoch, Tensor)
        with pytest.raises(RuntimeError, match='"x"'):
            run.x = 1

    def test_a_required_field_after_a_default_is_refused(self):
        with pytest.raises(TypeError, match="Late.*default"):

            class Late(Point):
                z: Tensor

    def test_keyword_only_fields(self):
        class All(Point, kw_only=True):
            z: Tensor

        @tensorclass
        class Some:
            a: Tensor = None
            _: KW_ONLY
            b: Tensor

        assert (All(X, z=X).z is X, Some(X, b=X).b is X) == (True, True)
        for call in (lambda: All(X, "a", None, X), lambda: Some(X, X)):
            with pytest.raises(TypeError, match="positional"):
                call()

    def test_fields_may_be_named_like_what_the_constructor_uses(self, declare):
        made = declare(self=str, unknown=str, lock=str, data=str, fields=str, _hidden=str)
        one = made(*"abcde", _hidden="f")
        assert (one.self, one.unknown, one.lock, one.data, one.fields, one._hidden) == (*"abcdef",)
        assert not one.is_locked

    def test_repr_leaves_out_hidden_fields(self):
        class Login(TensorClass):
            user: Tensor
            secret: str = field(repr=False)

        assert repr(Login(X, "hunter2")) == "Login(batch_size=[], fields={user: f32[3,2]})"


class TestAsDataclass:
    def test_signature(self, cls):
        parameters = inspect.signature(cls).parameters
        assert list(parameters) == ["xy", "label", "weight", "batch_size", "device", "names"]
        assert (parameters["xy"].annotation, parameters["label"].default) == (Tensor, "origin")

    def test_asdict_replace_and_match(self, cls):
        point = cls(X, batch_size=[3])
        as_dict = dataclasses.asdict(point)
        assert torch.equal(as_dict.pop("xy"), X)
        assert as_dict == {"label": "origin", "weight": None}
        other = dataclasses.replace(point, label="moved", batch_size=[3])
        assert (type(other), other.xy is X, other.label) == (cls, True, "moved")
        assert cls.__match_args__ == ("xy", "label", "weight")

    def test_copy_replace_keeps_the_header(self, cls):
        other = cls(X, batch_size=[3], names=["row"], device="cpu").__replace__(label="moved")
        assert (other.names, other.device.type, other.label) == (["row"], "cpu", "moved")

    @pytest.mark.parametrize("frozen", [False, True])
    def test_on_top_of_dataclass(self, frozen):
        @tensorclass
        @dataclass(frozen=frozen)
        class Both:
            x: Tensor
            tags: dict = field(default_factory=dict)

        both = Both(X, batch_size=[3])
        both.x = X + 1
        assert (both.tags, (both == both).batch_size) == ({}, (3,))
        assert repr(both).startswith("Both(batch_size=[3]")

    def test_under_dataclass(self):
        @dataclass
        class Habit(TensorClass):
            x: Tensor

        class Child(Habit):
            y: Tensor

        assert (Habit(X, batch_size=[3]) == 1).x.sum() == 1
        assert repr(Habit(X)).startswith("Habit(batch_size=[]")
        assert Child(X, X + 1).y[0, 0] == 1

    @pytest.mark.parametrize("made", [Point, Decorated, Frozen])
    @pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
    def test_copies(self, made, duplicate):
        twin = duplicate(made(X, "kept", batch_size=[3]))
        assert (type(twin), twin.batch_size, twin.label) == (made, (3,), "kept")
        assert torch.equal(twin.xy, X)
        assert (twin.xy.data_ptr() == X.data_ptr()) == (duplicate is copy.copy)


class TestOwnMembers:
    def test_methods_properties_and_super(self):
        @tensorclass
        class Circle:
            radius: Tensor

            @property
            def diameter(self):
                return self.radius * 2

            @diameter.setter
            def diameter(self, value):
                self.radius = value / 2

            def clone(self):
                return super().clone().mul_(10)

            def __repr__(self):
                return f"<{super().__repr__()}>"

            def __getitem__(self, index):
                return super().__getitem__(index).radius

        circle = Circle(torch.ones(2), batch_size=[2])
        circle.diameter = torch.full((2,), 6.0)
        assert (circle[0], circle.clone().diameter[0]) == (3, 60)
        assert repr(circle).startswith("<Circle(")

    @pytest.mark.parametrize("method", ["__setattr__", "set"])
    def test_writes_go_through_an_override(self, declare, method):
        def doubling(self, name, value):
            return getattr(TensorClass, method)(self, name, value * 2)

        one = declare(members={method: doubling}, x=Tensor)(X, batch_size=[3])
        assert torch.equal(one.x, X * 2)
        one.x = X + 1
        assert torch.equal(one.x, X * 2 + 2)

    @pytest.mark.parametrize("flags", [(), ("frozen",)])
    def test_init(self, declare, flags):
        def init(self, size):
            object.__setattr__(self, "x", torch.zeros(size))
            self.set("cleared", None)

        members = {"__init__": init, "label": "default", "cleared": "default"}
        made = declare(*flags, members=members, x=Tensor, label=str, cleared=str)
        one = made(3, batch_size=[3])
        assert (one.x.shape, one[0].label, one.cleared) == ((3,), "default", None)
        assert one.is_locked == bool(flags)
        assert list(inspect.signature(made).parameters) == ["size", "batch_size", "device", "names"]

    def test_init_must_set_the_required_fields(self, declare):
        def init(self):
            self.a = None

        with pytest.raises(TypeError, match='did not set the required field "b"'):
            declare(members={"__init__": init}, a=Tensor, b=Tensor)()

    def test_init_calls_that_of_its_base(self):
        class Colored(Point):
            color: str = "red"
            count: Tensor = None

            def __init__(self, xy, lock=False):
                self.count = torch.ones(len(xy))
                super().__init__(xy, "colored", batch_size=[len(xy)], lock=lock)

        class Grandchild(Colored): ...

        for made in (Colored, Grandchild):
            one = made(X, lock=True, device="cpu")
            assert (one.batch_size, one.device.type, one.is_locked) == ((3,), "cpu", True)
            assert (one.label, one.color, one[0].count) == ("colored", "red", 1)


class TestInheritance:
    def test_fields_and_options_add_up(self):
        class Base(TensorClass["nocast"]):
            a: int
            b: int = 2

        class Child(Base, shadow=True):
            b: int = 3
            shape: int = 4

        child = Child(1)
        assert (child.a, child.b, child.shape, Base(1).b) == (1, 3, 4, 2)
        assert type(child.a) is int

    def test_decorated_subclass(self):
        @tensorclass
        class Child(Decorated):
            label: str = "child"
            z: Tensor = None

        child = Child(X, z=X, batch_size=[3])[0]
        assert (isinstance(child, Decorated), child.label, child.z.shape) == (True, "child", (2,))

    def test_undecorated_subclass_adds_methods_but_no_fields(self):
        class Child(Decorated):
            unit: str = "m"

            def __post_init__(self):
                self.label = self.unit

        assert (Child(X).label, "unit" in Child(X)) == ("m", False)

    def test_plain_bases(self):
        @dataclass
        class Record:
            x: Tensor

        class Mixin:
            def __init__(self):
                raise AssertionError

            def __init_subclass__(cls):
                pass

            def total(self):
                return self.x.sum() + self.y.sum()

        @tensorclass
        class Both(Mixin, Record):
            y: Tensor

        both = Both(X, X, batch_size=[3])
        assert (both[0].total(), (both == both).batch_size) == (2, (3,))

    def test_generic_and_abstract(self):
        T = TypeVar("T")

        class Box(TensorClass, Generic[T], abc.ABC):
            item: T

            @abc.abstractmethod
            def open(self): ...

        class Crate(Box[str]):
            def open(self):
                return self.item

        @tensorclass
        class Bag(Generic[T]):
            item: T

        assert (Crate("a").open(), Bag[str]("b").item) == ("a", "b")
        with pytest.raises(TypeError, match="abstract"):
            Box("a")


class TestConstructors:
    def test_from_tensordict_shares_the_entries(self, cls):
        td = TensorDict(xy=X, batch_size=[3])
        point = cls.from_tensordict(td)
        assert (type(point), point.batch_size, point.label) == (cls, (3,), None)
        point.weight = X
        td["xy"] = X + 1
        assert (td["weight"] is X, point.xy is td["xy"]) == (True, True)

    def test_from_tensordict_leaves_its_source_alone(self):
        td = TensorDict(start={"xy": X}, end={"other": X}, batch_size=[3]).lock_()
        segment = Segment.from_tensordict(td, {"extras": 5})
        assert (type(segment.start), type(segment.end)) == (Point, TensorDict)
        assert (segment.extras, segment.is_locked) == (5, True)
        assert (type(td["start"]), "extras" in td) == (TensorDict, False)

    def test_from_tensordict_refuses(self, cls):
        with pytest.raises(ValueError, match=r"no field for the keys \['z'\]"):
            cls.from_tensordict(TensorDict(z=X))
        with pytest.raises(KeyError, match="xy"):
            cls.from_tensordict(TensorDict(xy=X), {"xy": 1})
        with pytest.raises(RuntimeError, match="not a dict"):
            cls.from_tensordict({"xy": X})

    def test_from_dict_undoes_to_dict(self):
        segment = Segment(Point(X, batch_size=[3]), extras=TensorDict(a=X), batch_size=[3])
        again = Segment.from_dict(segment.to_dict(), batch_size=[3])
        assert (type(again.start), again.start.label, again.end) == (Point, "origin", None)
        assert set(again.keys(True)) == set(segment.keys(True))

    def test_the_others_give_the_class(self, cls):
        made = [
            cls.from_any({"xy": X}),
            cls.from_list([{"xy": X}, {"xy": X}]),
            cls.from_list([cls(X), cls(X)]),
            cls.fromkeys(["xy"], 1),
            cls.from_namedtuple(namedtuple("Named", "xy")(X)),
        ]
        assert {(type(one), one.xy is None) for one in made} == {(cls, False)}


class TestFromDataclass:
    @dataclass
    class Plain:
        x: Tensor
        n: int = 1
        tags: dict = field(default_factory=dict)

        def method(self):
            return self.n

    def test_class(self):
        made = from_dataclass(self.Plain, nocast=True, frozen=True)
        one = made(X, batch_size=[3])
        assert (made.__name__, one.n, one.tags, one.is_locked) == ("Plain_tc", 1, {}, True)
        assert from_dataclass(made) is made
        assert not is_tensorclass(self.Plain)
        assert from_dataclass(self.Plain, inplace=True)(X).method() == 1

    def test_instance(self):
        one = from_dataclass(self.Plain(X, X), auto_batch_size=True, batch_dims=1, device="cpu")
        assert (is_tensorclass(one), one.batch_size, one.device.type) == (True, (3,), "cpu")
        assert (torch.equal(one.x, X), one.x is X) == (True, False)
        assert type(from_dataclass(self.Plain(X), dest_cls=type(one))) is type(one)

    def test_nested_tensorclasses_stay_what_they_are(self):
        assert type(from_dataclass(self.Plain(Point(X))).x) is Point

    def test_refusals(self):
        for subject in (int, {"x": X}):
            with pytest.raises(TypeError, match="takes a dataclass"):
                from_dataclass(subject)
        with pytest.raises(TypeError, match="not both"):
            from_dataclass(self.Plain(X), batch_size=[3], auto_batch_size=True)


def test_tensor_attrs():
    attrs = TensorAttrs.from_tensor(X, fields=("dtype", "shape"))
    assert (attrs.tgt_device, attrs.tgt_dtype, attrs.tgt_shape) == (None, torch.float32, (3, 2))
    assert pickle.loads(pickle.dumps(attrs)).tgt_dtype == torch.float32
    assert type(TensorDict(x=X).attrs()["x"]) is TensorAttrs


def test_a_class_of_many_fields_takes_its_arguments_as_any_does():
    values = {f"f{n}": torch.full((2,), n) for n in range(100)}
    body = {"__annotations__": dict.fromkeys(values, torch.Tensor), "f98": None, "f99": None}
    wide = tensorclass(type("Wide", (), body))
    del values["f98"]
    first, *rest = values
    others = {name: values[name] for name in reversed(rest)}
    for made in (wide(**values, batch_size=[2]), wide(values[first], **others, batch_size=[2])):
        assert (made.batch_size, made.f98) == ((2,), None)
        assert all(getattr(made, name) is value for name, value in values.items())
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'f0'"):
        wide(**others)
    with pytest.raises(TypeError, match="multiple values for argument 'f0'"):
        wide(values[first], **values)
    compiled = torch.compile(lambda it: wide(**it).f99 + 1, fullgraph=True, backend="eager")
    assert compiled(values).tolist() == [100, 100]
