"""A write to a stored tensordict reaches the store or raises, and never does half."""

import inspect
import itertools
import operator

import pytest
import torch

import tensorgrove
from support.stores import BACKENDS, Place, plain
from tensorgrove import TensorDict
from tensorgrove.nn import TensorDictModule

pytestmark = pytest.mark.one_route


@pytest.fixture(params=BACKENDS)
def place(request, tmp_path):
    return Place(request.param, tmp_path)


def data():
    x = torch.tensor([[-0.25, 0.5], [1.5, -2.75], [0.75, 3.5]])
    return TensorDict({"x": x, "n": {"y": x * 3}, "void": {}}, [3])


def ones(td):
    return torch.ones_like(td.to_tensordict())


def mask(td):
    return torch.arange(len(td)) == 1


def call(*args, **kwargs):
    """Arguments, of which those marked `of` are made from the container."""

    def run(td, name):
        given = [arg(td) if arg in (ones, mask) else arg for arg in args] if args else []
        return getattr(td, name)(*given, **kwargs)

    return run


NUMBER = "add_ sub_ mul_ div_ pow_ maximum_ minimum_ clamp_min_ clamp_max_"
OPERATORS = "__iadd__ __isub__ __imul__ __itruediv__ __ipow__"
IN_PLACE = {"inplace": True}
CALLS = {
    **dict.fromkeys([*NUMBER.split(), *OPERATORS.split()], call(2)),
    **dict.fromkeys(["addcmul_", "addcdiv_", "lerp_"], call(ones, ones)),
    **dict.fromkeys(["update", "update_", "copy_"], call(ones)),
    **dict.fromkeys(["update_at_", "copy_at_"], lambda td, name: getattr(td, name)(ones(td)[0], 1)),
    **dict.fromkeys(["__delitem__", "del_", "pop", "separates"], call("n")),
    **dict.fromkeys(["set", "set_"], lambda td, name: getattr(td, name)("x", td["x"] + 1)),
    **dict.fromkeys(["rename_", "refine_names"], call("rows")),
    **dict.fromkeys(["select", "exclude"], call("x", **IN_PLACE)),
    **dict.fromkeys(["cat_tensors", "stack_tensors"], call("x", ("n", "y"), out_key="z", dim=1)),
    **dict.fromkeys(["flatten_keys", "unflatten_keys"], call("o", True)),
    **dict.fromkeys(["contiguous", "flatten", "consolidate", "pin_memory"], call(**IN_PLACE)),
    **dict.fromkeys(["repeat", "repeat_interleave"], call(2, **IN_PLACE)),
    "__setitem__": call(0, 5),
    "apply": call(torch.neg, **IN_PLACE),
    "apply_": call(lambda x: x.data.neg_()),
    "named_apply": call(lambda _, x: -x, **IN_PLACE),
    "create_nested": call(("a", "b")),
    "fill_": call("n", 4),
    "gather": lambda td, _: td.gather(0, torch.tensor([1, 0]), inplace=True),
    "load_state_dict": lambda td, _: td.load_state_dict(ones(td).state_dict()),
    "masked_fill_": call(mask, 7),
    "masked_select": call(mask, **IN_PLACE),
    "pad": call((0, 1), 0.0, True),
    "rename_key_": call(("n", "y"), "n"),
    "roll": call(1, 0, **IN_PLACE),
    "set_at_": call("x", 9, [1, 0]),
    "set_non_tensor": call("t", "text"),
    "setdefault": lambda td, _: td.setdefault("z", td["x"]),
    "split_keys": call(["x"], **IN_PLACE),
    "to": call(torch.float64, **IN_PLACE),
    "unflatten": call(0, (1, -1), **IN_PLACE),
    "clear": call(),
    "popitem": call(),
}
# They change nothing that a store holds.
NO_DATA = {"lock_", "unlock_", "detach_", "clear_refs_for_compile_"}
REFUSED = {
    *("auto_device_", "clear_device_", "consolidate", "pin_memory", "pin_memory_"),
    *("requires_grad_", "share_memory_"),
    *(name for name in dir(TensorDict) if name.startswith(("append_", "make_", "load", "memmap"))),
} - {"load_state_dict"}


def takes_inplace(name):
    member = inspect.getattr_static(TensorDict, name)
    return inspect.isfunction(member) and (
        "inplace" in inspect.signature(member).parameters or "inplace:" in (member.__doc__ or "")
    )


MUTATING = sorted(
    {
        name
        for name in dir(TensorDict)
        if name[0] != "_"
        and (name.endswith("_") or name.startswith(("append_", "make_")) or takes_inplace(name))
    }.union(CALLS)
    - NO_DATA
    - {"to_module"}  # its `inplace` is about the module
)


def test_the_list_is_complete():
    assert len(MUTATING) > 90
    assert all(name in CALLS for name in MUTATING if takes_inplace(name) and name not in REFUSED)
    assert set(OPERATORS.split()) == {
        name for name in dir(TensorDict) if name.startswith("__i") and hasattr(operator, name)
    } - {"__invert__", "__init__", "__init_subclass__"}


@pytest.mark.parametrize("name", MUTATING)
@pytest.mark.parametrize("rows", [slice(None), slice(1, 3)], ids=["all", "rows"])
def test_every_mutating_method(name, rows, tmp_path):
    # The backends share this code, so they take turns.
    backend = BACKENDS[(MUTATING.index(name) + bool(rows.start)) % len(BACKENDS)]
    place, td, run = Place(backend, tmp_path), data(), CALLS.get(name, call())
    stored = place.save(td)
    try:
        run(stored[rows], name)
    except (RuntimeError, TypeError, ValueError) as error:
        message = str(error)
        assert name in REFUSED or (rows.start and "some rows" in message), message
    else:
        assert name not in REFUSED
        part = td[rows]
        run(part, name)
        if rows.start:
            td[rows] = part
        assert plain(td) != plain(data()) or name in ("contiguous", "flatten", "flatten_keys")
    assert plain(stored) == plain(td)
    assert plain(place.open()) == plain(td)


def test_properties_that_write(place):
    stored = place.save(data())
    stored.data.add_(1)
    stored["n"].batch_size = [3, 2]
    stored["n"].names = ["a", "b"]
    assert (place.open()["n"].names, place.open().names) == (["a", "b"], ["a"])
    stored.data = ones(stored)
    assert (place.open()["x"] == 1).all()
    for write in (
        lambda: setattr(stored, "device", None),
        lambda: setattr(stored, "grad", ones(stored)),
        lambda: stored.to("meta", inplace=True),
    ):
        with pytest.raises(RuntimeError, match="device|store"):
            write()


def test_as_the_output_of_a_call(place):
    td, stored = data(), place.save(data())
    for write in (
        lambda out: torch.stack([td[2], td[0], td[1]], out=out),
        lambda out: torch.cat([td[1:], td[:1]], out=out),
        lambda out: torch.neg(td, out=out),
        lambda out: out.apply(torch.exp, out=out),
        lambda out: torch.sqrt_(out),
        lambda out: TensorDictModule(torch.neg, ["x"], ["z"])(out),
        lambda out: tensorgrove.stack(list(td), out=out),
        lambda out: tensorgrove.lazy_stack(list(td), out=out),
        lambda out: tensorgrove.pad_sequence(list(td.roll(1, 0)), out=out),
        lambda out: td.apply(torch.neg, out=out),
        lambda out: td.gather(0, torch.arange(3), out),
        lambda out: td.where(mask(td), td, out=out),
        lambda out: td.clamp(0, 1, out=out),
        lambda out: torch.stack([td, -td * 3]).sum(0, out=out),
        lambda out: out.gather(0, torch.tensor([2, 0, 1]), out),
    ):
        expected = stored.clear().update(td * 2).to_tensordict()
        write(expected)
        assert write(stored) is stored
        assert plain(place.open()) == plain(expected) != plain(td * 2)


@pytest.mark.parametrize(
    "enter",
    [
        lambda td: td.flatten_keys(),
        lambda td: td.reshape(1, 3),
        lambda td: td.unflatten(0, (3, 1)),
        lambda td: td.to(torch.float64),
        lambda td: td.flip(0),
        lambda td: td.lock_().flatten_keys(),
    ],
)
def test_a_with_block_writes_back(place, enter):
    td, stored = data().exclude("void"), place.save(data().exclude("void"))
    for target in (td, stored):
        with enter(target) as changed:
            changed["x"][0] = 9
    assert plain(place.open()) == plain(td)
    assert 9 in td["x"]


def test_locks(place):
    stored = place.save(data())
    with stored.lock_():
        for refused in (
            lambda: stored["n"].set("z", torch.ones(3)),
            lambda: stored[0].set("z", torch.ones(())),
            lambda: stored.del_("x"),
        ):
            with pytest.raises(RuntimeError, match="lock"):
                refused()
        stored["x"] += 1
        stored[0] = 0
    stored["z"] = torch.ones(3)
    assert place.open()["x"][:2, 0].tolist() == [0, 2.5]


def test_replacing_an_entry_does_not_cast_it(place):
    stored = place.save(TensorDict(x=torch.arange(2), n={"y": torch.ones(2)}, batch_size=[2]))
    stored["x"] = torch.tensor([0.5, 1.5])
    stored["n"] = TensorDict(z=torch.ones(2, 3), batch_size=[2, 3])
    assert place.open()["x"].tolist() == [0.5, 1.5]
    assert (list(place.open()["n"].keys()), place.open()["n"].shape) == (["z"], (2, 3))


def test_a_moved_entry_is_not_read_and_keeps_its_attributes(place):
    stored = place.save(data())
    stored["n"].file.attrs["unit"] = "m"
    stored.rename_key_("n", ("n", "inner"))
    assert stored["n", "inner"].file.attrs["unit"] == "m"
    assert stored.pop("n")["inner", "y"].equal(data()["n", "y"])


@pytest.mark.parametrize(
    "bad",
    [torch.ones(5), torch.ones(3).bfloat16(), torch.ones(3, requires_grad=True)],
    ids=["shape", "dtype", "grad"],
)
def test_one_bad_value_changes_nothing(place, bad):
    stored = place.save(data())
    update = {"x": torch.ones(3, 2), "n": {"y": torch.ones(3), "new": torch.ones(3)}, "bad": bad}
    for target in (stored, stored[[2, 0, 1]]):
        with pytest.raises((RuntimeError, TypeError), match='"bad"|"y"'):
            target.update(update)
        assert plain(stored) == plain(place.open()) == plain(data())


@pytest.mark.parametrize(
    "write",
    [
        lambda td: td.add_(1),
        lambda td: td.__setitem__([2, 0], {"x": 1, "n": {"y": 1}, "new": torch.ones(2)}),
        lambda td: td.update({"x": torch.ones(3), "n": {"y": torch.ones(3, 2)}, "t": "text"}),
        lambda td: td.rename_key_("n", "x"),
    ],
)
def test_a_failure_of_the_disk_at_any_step_changes_nothing(place, write, monkeypatch):
    stored = place.save(data())
    library = type(stored._catalog.backend)
    for failing in itertools.count():
        steps = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("_put", "_move", "_add_group", "_add_array", "_add_objects", "_annotate"):

                def step(*args, real=getattr(library, name), steps=steps, failing=failing):  # noqa: B008
                    if next(steps) == failing:
                        raise OSError(28, "No space left on device")
                    return real(*args)

                patch.setattr(library, name, step)
            try:
                write(stored)
                break
            except OSError as error:
                message = str(error)
        assert place.path.name in message
        assert plain(stored) == plain(place.open()) == plain(data())
    assert failing >= 2
    write(td := data())
    assert plain(place.open()) == plain(td)
