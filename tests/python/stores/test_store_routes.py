"""By whatever way a write comes to a store, it arrives with its value or it raises."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import tensorgrove
from support.compiling import compiled
from support.stores import BACKENDS, Place, plain
from tensorgrove import TensorClass, TensorDict, TypedTensorDict, envs, lazy_stack
from tensorgrove.nn import TensorDictModule, TensorDictSequential

pytestmark = pytest.mark.one_route


@pytest.fixture(params=[*BACKENDS, "redis"])
def save(request, tmp_path):
    if request.param != "redis":
        return Place(request.param, tmp_path).save
    server = request.getfixturevalue("server")
    return lambda td: td.to_store(**server.options)


def data():
    x = torch.arange(6.0).view(3, 2)
    return TensorDict(x=x, n={"y": -x[:, 0]}, text=list("abc"), batch_size=[3])


class Point(TensorClass):
    x: torch.Tensor
    n: TensorDict
    text: str
    z: torch.Tensor = None


class Typed(TypedTensorDict):
    x: torch.Tensor


def set_entry(store):
    outer = TensorDict(batch_size=[3])
    outer["inner"] = store
    return outer["inner"]


def appended(store):
    stack = lazy_stack([data()])
    stack.append(store)
    return stack[1]


ROUTES = {
    "member": lambda store: lazy_stack([store, store])[1],
    "appended": appended,
    "entry": lambda store: TensorDict(inner=store, batch_size=[3])["inner"],
    "set entry": set_entry,
    "tensorclass": Point.from_tensordict,
    "typed": Typed.from_tensordict,
}


def write_unlocked(td):
    td.unlock_().set("z", torch.ones(3))


WRITES = [
    lambda td: td.set("x", torch.ones(3, 2)),
    lambda td: td.set("z", torch.ones(3)),
    lambda td: td.set(("n", "new"), torch.ones(3)),
    lambda td: td.set_("x", torch.ones(3, 2)),
    lambda td: td.set_at_("x", 1.0, [0, 2]),
    lambda td: td.set_at_("text", "new", 1),
    lambda td: td.update({"x": torch.ones(3, 2)}),
    lambda td: td.update_({"n": {"y": torch.ones(3)}}),
    lambda td: td.__setitem__(0, td[1]),
    lambda td: td[1:].zero_(),
    lambda td: td.add_(1),
    lambda td: td.apply_(torch.neg),
    lambda td: td.apply(torch.neg, inplace=True),
    lambda td: td.masked_fill_(torch.tensor([True, False, True]), 9),
    lambda td: td.get("n").del_("y"),
    lambda td: td.get("n").clear(),
    lambda td: td.rename_key_("x", "z"),
    lambda td: td.fill_(("n", "y"), 4),
    lambda td: td.pop("n").get("y").add_(1),
    lambda td: td.roll(1, 0, inplace=True),
    lambda td: td.unsqueeze(0).mul_(torch.arange(3)),
    lambda td: torch.stack(list(data())[::-1], out=td),
    lambda td: TensorDictModule(torch.neg, ["x"], ["z"])(td),
    write_unlocked,
]
LEAF_WRITES = [
    lambda td: td.get("x").__setitem__(0, 1),
    lambda td: td.get("x")[0].mul_(2),
    lambda td: td.get("x").data.view(-1).copy_(torch.ones(6)),
    lambda td: td.get("x").unbind()[0].__iadd__(1),
    lambda td: torch.neg(torch.ones(3, 2), out=td.get("x")),
    lambda td: torch.nn.functional.relu(td.get(("n", "y")), inplace=True),
    lambda td: torch.nn.init.normal_(td.get("x")),
    lambda td: td.get("text").__setitem__(0, "new"),
    lambda td: td.copy().zero_(),
    lambda td: td.select("x").add_(1),
    lambda td: td.requires_grad_(),
]


@pytest.mark.parametrize("route", ROUTES)
def test_what_holds_a_store_writes_to_it(save, route):
    store = save(data())
    held = ROUTES[route](store)
    for number, write in enumerate(WRITES):
        write(held)
        write(expected := data())
        assert plain(store) == plain(held._linked_as(None)) == plain(expected), number
        store.clear().update(data())
        assert plain(held._linked_as(None)) == plain(data()), number


@pytest.mark.parametrize("route", ROUTES)
def test_the_leaves_of_a_held_store_refuse_writes(save, route):
    store = save(data())
    held = ROUTES[route](store)
    for number, write in enumerate(LEAF_WRITES):
        with pytest.raises(RuntimeError, match="would not reach"):
            write(held)
        assert plain(held._linked_as(None)) == plain(data()), number
    with pytest.raises(ValueError, match="read-only"):
        held.get("x").numpy()[0] = 1
    assert plain(store) == plain(data())


MIXED = [
    lambda first, second: lazy_stack([first, second]),
    lambda first, second: TensorDict(a=first, b=second, batch_size=[3]),
]
MIXED_WRITES = [
    lambda td, twin: td.add_(1),
    lambda td, twin: td.mul_(twin),
    lambda td, twin: td.zero_(),
    lambda td, twin: td.update_(twin),
    lambda td, twin: td.update(twin),
    lambda td, twin: td.__setitem__(slice(None), twin),
    lambda td, twin: td.__setitem__([1], 7),
    lambda td, twin: td.apply_(torch.neg),
    lambda td, twin: td.roll(1, -1, inplace=True),
]


@pytest.mark.parametrize("mix", MIXED)
def test_a_write_reaches_memory_and_a_store_together(save, mix):
    store = save(data())
    for number, write in enumerate(MIXED_WRITES):
        other, expected = data(), (data(), data())
        write(mix(other, store.update(data())), mix(data(), data()) + 1)
        write(mix(*expected), mix(data(), data()) + 1)
        assert [plain(other), plain(store)] == list(map(plain, expected)), number


@pytest.mark.parametrize("mix", MIXED)
@pytest.mark.parametrize("kind", ["memory", "h5"])
def test_a_refused_write_leaves_the_others_too(place, mix, kind, tmp_path):
    place.save(data()).close()
    other = data() if kind == "memory" else data().to_h5(tmp_path / "other.h5")
    for write in MIXED_WRITES:
        with pytest.raises(ValueError, match="reading only"):
            write(mix(other, place.open()), mix(data(), data()) + 1)
        assert plain(other) == plain(data())


def test_a_bad_value_for_an_h5_store_leaves_the_other(save, tmp_path):
    first, second = save(data()), data().to_h5(tmp_path / "other.h5")
    good, bad = {"x": torch.ones(3, 2), "new": torch.ones(3)}, {"x": torch.ones(5)}
    for source in ({"a": good, "b": bad}, {"b": good, "a": bad}):
        with pytest.raises(RuntimeError, match='"x"'):
            TensorDict(a=first, b=second).update(source)
        assert plain(first) == plain(second) == plain(data())


def test_rows_that_are_held_twice_change_once(save):
    store = save(data())
    lazy_stack([store.narrow(0, 1, 2), store.narrow(0, 0, 2)]).add_(1)
    assert plain(store) == plain(data() + 1)


def test_an_entry_moves_out_of_a_store_and_into_it(save):
    store = save(data())
    outer = TensorDict(inner=store, batch_size=[3]).rename_key_(("inner", "n"), "n")
    assert ("n" in store, plain(outer["n"])) == (False, plain(data()["n"]))
    outer.rename_key_("n", ("inner", "n"))
    assert ("n" in outer, plain(store)) == (False, plain(data()))


def test_a_holder_reads_only_what_is_asked_for(place, monkeypatch):
    outer = TensorDict(inner=(store := place.save(data())), batch_size=[3])
    library, sizes = type(store._catalog.backend), []
    get = library._get
    monkeypatch.setattr(library, "_get", lambda *a: sizes.append(get(*a).size) or get(*a))
    repr(outer), list(outer.keys(True)), outer.dtype, outer[1:].unsqueeze(0), outer.unbind(0)
    outer["inner", "z"] = torch.ones(3)
    outer.rename_key_(("inner", "n"), ("inner", "m"))
    assert sizes == []
    outer[1]["inner", "x"], outer.get_at(("inner", "x"), (0, 1)), outer.select(("inner", "z"))
    outer[2] = {"inner": {"x": 5}}
    assert sizes == [2, 1, 3, 2]


def test_a_holder_can_be_locked_and_changed_elsewhere(save):
    outer = TensorDict(inner=save(data()), own=torch.zeros(3), batch_size=[3])
    with outer.lock_():
        outer.set_("own", torch.ones(3))
    outer["more"] = outer["inner", "x"] * 2
    outer["inner"] = outer["inner"].clone()
    assert outer.add_(1)["more"][0].tolist() == [1, 3]


def reloaded(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=isinstance(value, torch.Tensor))


COPIES = [
    lambda store: store.to_tensordict(),
    lambda store: store.copy(),
    lambda store: store.expand(1, 3)[0],
    lambda store: store.detach(),
    lambda store: store + 0,
    lambda store: TensorDict(store, [3]),
    lambda store: TensorDict(store.to_dict(), [3]),
    lambda store: TensorDict({key: store[key] for key in ("x", "text")} | {"n": data()["n"]}, [3]),
    lambda store: TensorDict(batch_size=[3]).update(store),
    lambda store: torch.stack([store, store])[0],
    lambda store: torch.cat([store]),
    lambda store: tensorgrove.merge_tensordicts(store, store).clone(),
    lambda store: torch.utils._pytree.tree_map(torch.clone, store),
    lambda store: lazy_stack([store]).contiguous()[0],
    lambda store: lazy_stack([store]).clone()[0],
    lambda store: set_entry(store).to_tensordict(),
    lambda store: set_entry(store)[[0, 1, 2]],
    lambda store: copy.deepcopy(set_entry(store)).unlock_(),
    lambda store: pickle.loads(pickle.dumps(set_entry(store))).unlock_(),
    lambda store: reloaded(set_entry(store)).unlock_(),
]


def test_copies_of_a_store_take_writes(save):
    store, expected = save(data()), data()
    expected[0] = expected[2]
    for number, make in enumerate(COPIES):
        made = make(store)
        made[0] = data()[2]
        assert not made.is_locked, number
        assert plain(made.select(*data().keys()))[2] == plain(expected)[2], number
    assert plain(store) == plain(data())


def test_a_holder_is_saved_as_h5(save, tmp_path):
    outer = TensorDict(inner=save(data()), batch_size=[3])
    assert plain(outer.to_h5(tmp_path / "outer.h5")["inner"]) == plain(data())


def test_a_holder_is_saved_and_exported(save, tmp_path):
    outer = TensorDict(inner=save(data()), batch_size=[3])
    outer.save(tmp_path / "outer")
    assert plain(TensorDict.load(tmp_path / "outer")["inner"]) == plain(data())
    assert plain(outer.consolidate()["inner"]) == plain(data())
    assert outer.to_arrow()["inner"][1]["text"].as_py() == "b"
    assert repr(outer["inner", "x"]) == repr(data()["x"])
    compiled = torch.compile(lambda td: td["inner", "x"] + 1, backend="eager", fullgraph=True)
    assert compiled(outer).equal(data()["x"] + 1)
    with pytest.raises(RuntimeError, match="would not reach"):
        torch.compile(lambda td: td["inner", "x"].add_(1), backend="eager")(outer)
    weight = torch.ones(2, requires_grad=True)
    (outer["inner", "x"] @ weight).sum().backward()
    assert weight.grad.tolist() == [6, 9]


def test_rows_come_from_a_tensorclass_or_an_h5_store(save, tmp_path):
    store, expected = save(data()), data()
    store[0] = Point.from_tensordict(data())[1]
    store[1:] = data().to_h5(tmp_path / "other.h5")[[2, 0]]
    assert plain(store) == plain(expected[[1, 2, 0]])


def test_modules_write_to_the_store(save):
    store = save(data())
    negate = TensorDictModule(torch.neg, ["x"], ["z"])
    assert TensorDictSequential(negate, TensorDictModule(torch.abs, ["z"], ["w"]))(store) is store
    TensorDictModule(torch.neg, ["x"], ["v"])(data(), tensordict_out=store)
    assert store["w"].equal(data()["x"])
    assert store["v"].equal(store["z"])


def test_environments_write_to_a_store_as_to_memory(save):
    env, twin = envs.NativeEnv("CartPole-v1"), envs.NativeEnv("CartPole-v1")
    start = env.rand_action(env.reset())
    store, transition = save(start), env.step(start.clone())
    for call in (
        lambda env, td: env.step(td),
        lambda env, td: env.rand_step(td),
        lambda env, td: env.step_and_maybe_reset(td),
        lambda env, td: env.reset(td),
        lambda env, td: envs.TransformedEnv(env, envs.RewardScaling(1, 2)).step(td),
        lambda env, td: envs.step_mdp(transition, next_tensordict=td),
        lambda env, td: envs.DoubleToFloat(["observation"], ["copy"])(td),
    ):
        expected = start.clone()
        for own, td in ((env, store.clear().update(start)), (twin, expected)):
            own.set_seed(0), own.reset(), torch.manual_seed(0)
            call(own, td)
        assert plain(store) == plain(expected) != plain(start)
    assert env.rollout(3, tensordict=(first := save(start)), auto_reset=False).shape == (3,)
    assert plain(first) == plain(start)
    following = envs.step_mdp(save(transition))
    assert following["observation"].equal(transition["next", "observation"])
    env.rand_step(following)


def test_a_write_to_a_leaf_that_nothing_holds_is_refused(save):
    store = save(data())
    with pytest.raises(RuntimeError, match="set_at_"):
        store["x"][0] = 9
    with pytest.raises(RuntimeError, match="set_at_"):
        store["n"]["y"][1:] += 1
    with pytest.raises(RuntimeError, match="set_at_"):
        store.get("x")[0][1] = 9
    with pytest.raises(RuntimeError, match="set_at_"):
        store["x"][0].copy_(torch.ones(2))
    with pytest.raises(RuntimeError, match="set_at_"):
        store["x"].zero_()
    with pytest.raises(RuntimeError, match="set_at_"):
        store["x"].add_(1)
    with pytest.raises(RuntimeError, match="set_at_"):
        store["x"][1:].clamp_(0, 1)
    with pytest.raises(RuntimeError, match="would not reach"):
        store["text"][0] = "new"
    with pytest.raises(RuntimeError, match="would not reach"):
        store.get("text")[0] = "new"
    assert plain(store) == plain(data())


def test_a_leaf_that_is_kept_is_a_plain_copy(save):
    store = save(data())
    leaf, row, holder = store["x"], store["x"][1], TensorDict(x=store["x"])
    leaf[0] += 1
    leaf[0] = row[0] = holder["x"][0] = 9
    assert (leaf[0, 0], row[0], holder["x"][0, 0]) == (9, 9, 9)
    other = store["x"]
    for made in (leaf, other.div_(2), copy.deepcopy(store["x"]), reloaded(store["x"])):
        assert type(made) is torch.Tensor
    assert repr(store["x"]) == repr(data()["x"])
    assert isinstance(torch.nn.Parameter(store["x"]), torch.nn.Parameter)
    doubled = torch.compile(lambda x: x[1:] * 2, backend="eager", fullgraph=True)
    assert doubled(store["x"]).equal(data()["x"][1:] * 2)
    shifted = torch.compile(lambda td: (td + 1)["in", "x"], backend="eager", fullgraph=True)
    assert shifted(TensorDict({"in": {"x": store["x"]}})).equal(data()["x"] + 1)
    store["x"] += 1
    assert store["x"].equal(data()["x"] + 1)


def test_a_torch_function_refuses_to_write_to_a_leaf_that_nothing_holds(save):
    store = save(data())
    with pytest.raises(RuntimeError, match="would not reach"):
        torch.neg_(store["x"])
    with pytest.raises(RuntimeError, match="would not reach"):
        torch.clamp_(store["x"][1:], 0, 1)
    leaf, listed, holder = store["x"], [store["x"]], TensorDict(x=store["x"])
    torch.neg_(leaf)
    torch.neg_(*listed)
    torch.neg_(holder["x"])
    for kept in (leaf, listed[0], holder["x"]):
        assert kept.equal(-data()["x"])
    assert torch.nn.ReLU(inplace=True)(store["x"]).equal(data()["x"])


def test_a_write_to_redis_rows_that_nothing_holds_is_refused(server):
    store = data().to_store(**server.options)
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1]["x"] = torch.ones(2)
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1].set_("x", torch.ones(2))
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1:].add_(1)
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1]["n"].zero_()
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1]["x"].add_(1)
    with pytest.raises(RuntimeError, match="would not reach"):
        store[1:]["n"]["y"][0] = 9
    store[2:] += 1
    assert store["x"][2].tolist() == [5, 6]
    rows = store[1]
    rows.zero_()
    assert rows["x"].add_(1).equal(rows["x"])
    rows["x"] = torch.ones(2)
    store[1] = rows
    assert store["x"][1].tolist() == [1, 1]


def row_writes(value):
    """Each way to put `value` in row 1 of the entry ("n", "v")."""
    key, one = ("n", "v"), {"n": {"v": value}}
    whole = {"n": {"v": [0, value]}}
    return [
        lambda store: store.__setitem__(1, one),
        lambda store: store.__setitem__([1], {key: [value]}),
        lambda store: store.__setitem__(1, value),
        lambda store: store.set_at_(key, value, 1),
        lambda store: store.update_at_(one, 1),
        lambda store: store.update_(whole),
        lambda store: store.update(whole, inplace=True),
        lambda store: store.set_(key, [0, value]),
        lambda store: store.unbind(0)[1].set(key, value),
        lambda store: store.unbind(0)[1].fill_(key, value),
        lambda store: store.masked_fill_(torch.tensor([False, True]), value),
    ]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.int64, 0.5),
        (torch.int32, float("nan")),
        (torch.uint8, 300),
        (torch.uint8, -1),
        (torch.bool, 2),
        (torch.float16, 1e6),
        (torch.float32, 1j),
    ],
)
def test_a_value_that_does_not_fit_is_refused(save, dtype, value):
    td = TensorDict(n={"v": torch.zeros(2, dtype=dtype)}, batch_size=[2])
    store, row = save(td), TensorDict(n={"v": torch.tensor(value)})
    for write in (
        *row_writes(value),
        lambda store: store.__setitem__(1, row),
        lambda store: store.copy_at_(row, 1),
        lambda store: store.copy_(row.expand(2)),
        lambda store: store.__setitem__(1, {"n": {"v": np.array(value)}}),
        lambda store: TensorDictModule(lambda: row["n", "v"], [], [("n", "v")])(store.unbind(0)[1]),
    ):
        with pytest.raises(RuntimeError, match=r'(?s)\w+ cannot hold .*\("n", "v"\)'):
            write(store)
    assert plain(store) == plain(td)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(torch.float64, 1700000050.125), (torch.int64, 2**53 + 1), (torch.uint8, 255.0)],
)
def test_a_value_that_fits_keeps_every_digit(save, dtype, value):
    store = save(TensorDict(n={"v": torch.zeros(2, dtype=dtype)}, batch_size=[2]))
    for number, write in enumerate(row_writes(value)):
        write(store.zero_())
        assert store["n", "v"].tolist() == [0, value], number


@pytest.fixture(params=BACKENDS)
def place(request, tmp_path):
    return Place(request.param, tmp_path)


def foreign(place, array):
    """A store of another tool's, with `array` under "v"."""
    root = place.raw("w")
    if place.backend == "h5" and array.dtype.kind == "M":
        import h5py

        array = array.astype(h5py.opaque_dtype(array.dtype))
    root["x"], root["v"] = np.arange(3.0), array
    root["v"].attrs["unit"] = "kept"
    getattr(root, "close", list)()
    return place.open(mode="r+")


def as_stored(place):
    array = place.raw()["v"]
    return array.dtype.str, dict(array.attrs), array[...].tolist()


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(
    "array",
    [
        np.arange(3).astype("M8[s]"),
        np.arange(3).astype("M8[ns]"),
        np.array([b"ab", b"c", b""]),
        np.array([(1, 0.5), (2, 1.5), (3, 2.5)], "i2,f4"),
    ],
    ids=lambda array: str(array.dtype),
)
def test_another_tools_array_keeps_its_type_and_attributes(place, array):
    store = foreign(place, array)
    store[1] = store[0].to_tensordict()
    expected = (array.dtype.str, {"unit": "kept"}, array[[0, 0, 2]].tolist())
    assert as_stored(place) == expected
    for write in (
        lambda: store.__setitem__(2, {"x": 9, "v": "does not fit"}),
        lambda: store.__setitem__(slice(None), {"x": 9, "v": "does not fit"}),
        lambda: store.update_({"v": ["does not", "fit", "at all"]}),
        lambda: store.set_("v", ["does not", "fit", "at all"]),
    ):
        with pytest.raises(TypeError, match='"v" .* would lose its type or attributes'):
            write()
    assert (as_stored(place), store["x"].tolist()) == (expected, [0, 0, 2])
    store["v"] = ["all", "is", "replaced"]
    assert list(place.open()["v"]) == ["all", "is", "replaced"]


@pytest.mark.filterwarnings("ignore:The data type")
def test_a_list_that_has_no_rows_is_not_given_any(place):
    store = foreign(place, np.array([b"cat", b"dog"]))
    before = as_stored(place)
    store[1] = store[0].to_tensordict()
    with pytest.raises(TypeError, match="would lose"):
        store[1] = {"v": "cat"}
    assert as_stored(place) == before


def test_our_own_text_is_not_rebuilt_without_its_attributes(place):
    store = place.save(data())
    store.file["text"].attrs["language"] = "en"
    with pytest.raises(TypeError, match="would lose"):
        store[0] = {"text": None}
    assert store.file["text"].attrs["language"] == "en"


def test_leaves_can_be_compiled_over_and_formatted(save):
    store = save(data())
    for td in (store, set_entry(store)):
        assert compiled(lambda x: x * 2)(td["x"]).equal(data()["x"] * 2)
        assert f"{td['x'].flatten()[1]:.1f}" == f"{data()['x'].flatten()[1]:.1f}"


def test_a_compiled_function_writes_to_a_store(save):
    def change(td):
        td["z"] = td["x"] * 2
        return td.add_(1)["z"]

    store, expected = save(data()), data()
    assert torch.compile(change, backend="eager")(store).equal(change(expected))
    assert plain(store) == plain(expected)


def test_a_pickle_names_public_modules_only(save):
    part = save(data()).narrow(0, 1, 2)
    assert b"tensorgrove._" not in (pickled := pickle.dumps(part))
    assert plain(pickle.loads(pickled)) == plain(data()[1:])


@pytest.mark.parametrize(
    "index", [0, -1, slice(1, None), slice(None, None, 2), slice(2, 1)], ids=str
)
def test_an_integer_or_a_slice_selects_what_it_does_in_a_tuple(save, index):
    store = save(data().refine_names("row"))
    quick, general = store._at(index), store._at((index,))
    assert type(quick._rows) is not type(general._rows)
    for use in (lambda part: part, lambda part: part.unsqueeze(0), copy.copy, reloaded):
        assert plain(use(quick)) == plain(use(general))
        assert use(quick).names == use(general).names
    assert plain(quick) == plain(data().refine_names("row")[index])
