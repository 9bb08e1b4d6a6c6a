"""A store on a Redis server behaves like the tensordict that it was made from."""

import json
import pickle

import pytest
import redis
import redis.asyncio
import torch

import tensorgrove
from support.processes import run_code
from support.stores import plain, sample
from tensorgrove import LazyStackedTensorDictStore, TensorDict, TensorDictStore, lazy_stack
from tensorgrove._stores.redis._base import RedisTensorDict

pytestmark = pytest.mark.one_route


def reopened(store, server, **options):
    return type(store).from_store(td_id=store.td_id, **server.options, **options)


def shown(td):
    if isinstance(td, tensorgrove.LazyStackedTensorDict):
        return td.stack_dim, [plain(member) for member in td.tensordicts]
    return plain(td)


INDICES = [
    *(1, -1, slice(1, 3), slice(None, None, 2), slice(2, 2), [3, 0, 3], None, (..., 0)),
    *(torch.tensor([[0, 1], [3, 2]]), torch.tensor([True, False, True, True]), torch.tensor(2)),
]


def test_it_comes_back_as_it_was(server):
    td = sample().update(
        {"void": {}, "none": torch.zeros(4, 0), "list": tensorgrove.NonTensorData([1])}
    )
    store = td.to_store(**server.options)
    for copy in (store, reopened(store, server), pickle.loads(pickle.dumps(store)), store.clone()):
        assert type(copy) is TensorDictStore
        assert plain(copy) == plain(copy.to_tensordict()) == plain(td)
        assert list(copy.keys(True)) == list(td.keys(True))
    assert store.clone().td_id != store.td_id == store.clone(False).td_id


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.bfloat16, torch.complex64, torch.uint16, torch.float8_e4m3fn]
)
def test_dtypes_and_strides(dtype, server):
    x = torch.arange(6.0).view(2, 3).to(dtype).t().conj()
    store = TensorDict(x=x, scalar=x[0, 1]).to_store(**server.options)
    assert (plain(store["x"]), plain(store["scalar"])) == (plain(x), plain(x[0, 1]))


@pytest.mark.parametrize("is_direct", [True, False])
@pytest.mark.parametrize("index", INDICES, ids=str)
def test_rows(index, is_direct, server, monkeypatch):
    if not is_direct:
        monkeypatch.setattr(RedisTensorDict, "_overwrite", lambda *_: False)
    td = sample().exclude("note")
    store = td.to_store(**server.options)
    assert type(store[index]) is TensorDict
    assert plain(store[index]) == plain(td[index])
    td[index] = store[index] = td.flip(0)[index]
    assert plain(reopened(store, server)) == plain(td)


CHANGES = [
    lambda td: td.__setitem__(1, {"obs": 5, "note": "other", "new": torch.ones(2), "tag": "x"}),
    lambda td: td.__setitem__(slice(2), TensorDict(obs=torch.ones(3, dtype=torch.int8))),
    lambda td: td.__setitem__("obs", torch.ones(4, 3)),
    lambda td: td.__setitem__("obs", torch.ones(4, 5, dtype=torch.int8)),
    lambda td: td.__setitem__("next", torch.ones(4)),
    lambda td: td["next"].__setitem__((1, 0), {"zero": 3}),
    lambda td: td.set_at_("obs", 7, (slice(1, 3), [0, 2])),
    lambda td: td.update({"a": {"b": torch.ones(4)}, "note": "new", "each": list("wxyz")}),
    lambda td: td.rename_key_("next", ("deep", "er")).rename_key_("each", "obs"),
    lambda td: td.rename_key_(("next", "done"), "next"),
    lambda td: td.pop("next"),
    lambda td: td["next"].clear(),
    lambda td: td.fill_("obs", 2).unbind(0)[2].zero_(),
    lambda td: td.rename_("step"),
    lambda td: setattr(td["next"], "batch_size", [4]),
]


@pytest.mark.parametrize("change", CHANGES)
def test_changes_reach_other_clients(change, server):
    td = sample()
    store = td.to_store(**server.options)
    other = reopened(store, server)
    change(td)
    change(store)
    assert plain(other.to_tensordict()) == plain(store) == plain(td)
    store.clear_redis()
    assert server.raw.keys() == []


def test_a_client_that_is_behind_catches_up(server):
    first = TensorDictStore(batch_size=[3], **server.options)
    second = reopened(first, server)
    first[0] = {"x": torch.ones(2), "text": "a"}
    second[2] = {"x": torch.full((2,), 2.0), "text": "c"}
    assert first["x"].tolist() == [[1, 1], [0, 0], [2, 2]]
    assert first.get("text").tolist() == ["a", None, "c"]
    first["y"] = torch.arange(3)
    assert second["y"].tolist() == [0, 1, 2]
    first["x"] = torch.ones(3, 2, dtype=torch.int32)
    second[1] = TensorDict(x=torch.full((2,), 5.0))
    assert first["x"].tolist() == [[1, 1], [5, 5], [1, 1]]


def test_rows_take_one_round_trip_and_only_their_bytes(server):
    td = TensorDict(a=torch.rand(5000, 64), b=torch.rand(5000, 64), batch_size=[5000])
    store = td.set("text", [f"row {at}" for at in range(5000)]).to_store(**server.options)
    server.raw.config_resetstat()
    store[[7, 4000]] = store[[4000, 7]]
    assert server.raw.info("commandstats")["cmdstat_evalsha"]["calls"] == 2
    traffic = server.raw.info("stats")
    assert traffic["total_net_input_bytes"] + traffic["total_net_output_bytes"] < 20_000
    assert plain(store[7]) == plain(td[4000])


def test_large_leaves_go_in_slabs(server):
    x = torch.rand(700, 1000)
    store = TensorDict(x=x, batch_size=[700]).to_store(**server.options)
    assert store["x"].equal(x)
    store["y"] = -x
    assert store[5:600]["y"].equal(-x[5:600])
    store["x"] = x.t().reshape(700, 1000)
    assert store["x"].equal(x.t().reshape(700, 1000))
    assert {server.raw.ttl(key) for key in server.raw.keys()} == {-1}  # noqa: SIM118


def test_gradients_are_dropped(server):
    td = TensorDict(x=torch.ones(2, requires_grad=True), batch_size=[2])
    store = td.to_store(**server.options)
    store[0] = td[0] * 2
    store[1] = {"x": td["x"][0] * 3}
    assert store["x"].tolist() == [2, 3]


def test_keys_and_prefixes_are_only_text(server):
    keys = [
        "a.b",
        "a",
        "%a%2Eb",
        "%",
        "*",
        "[a]?",
        "a:idx",
        "}:__keys__",
        "x y\r\n",
        "日本",
        "\0",
        ".",
    ]
    td = TensorDict({key: torch.tensor(at) for at, key in enumerate(keys)})
    td["n.", "a.b"] = td["n", ".a.b"] = torch.tensor(-1)
    stores = [td.to_store(prefix=p, td_id="*", **server.options) for p in ("*", "a", "a:{*}:d", "")]
    stores.pop(0).clear_redis()
    for store in stores:
        assert plain(pickle.loads(pickle.dumps(store))) == plain(td)
    with pytest.raises(ValueError, match="td_id"):
        TensorDictStore(td_id="a:{b", **server.options)


def test_from_schema(server):
    schema = {"obs": ([1000], torch.uint8), ("next", "done"): ([], torch.bool)}
    options = {"batch_size": [1000], "storage": "redis", "td_id": "buffer", **server.options}
    server.raw.config_resetstat()
    store = TensorDict.from_schema(schema, **options)
    assert server.raw.info("stats")["total_net_input_bytes"] < 100_000
    assert not store.to_tensordict().any()
    store[-1] = 1
    assert TensorDict.from_schema(schema, **options)[-1].all()
    with pytest.raises(ValueError, match='"obs"'):
        TensorDict.from_schema({"obs": ([3], torch.uint8)}, **options)


def test_opening(server):
    store = TensorDictStore.from_dict(
        {"x": torch.ones(3, 2)}, batch_dims=1, names=["row"], device="cpu", **server.options
    )
    assert TensorDictStore.from_dict(sample(), **server.options).batch_size == (4,)
    again = TensorDictStore(td_id=store.td_id, **server.options)
    assert (again.batch_size, again.names, again.device) == ((3,), ["row"], torch.device("cpu"))
    with pytest.raises(RuntimeError, match='"x"'):
        TensorDictStore(td_id=store.td_id, batch_size=[4], **server.options)
    with pytest.raises(KeyError, match="nothing"):
        TensorDictStore.from_store(td_id="nothing", **server.options)
    with pytest.raises(KeyError, match="no lazy stack"):
        LazyStackedTensorDictStore.from_store(td_id=store.td_id, **server.options)
    store.clone(False).close()
    assert store.lock_().is_locked
    with pytest.raises(RuntimeError, match="lock"):
        store["y"] = torch.ones(3)
    store.close()
    with pytest.raises(ValueError, match="closed"):
        store["x"]


def test_clearing(server):
    store = sample().to_store(**server.options)
    other = reopened(store, server)
    store["next"].clear_redis()
    assert other["next"].is_empty()
    store.clear_redis()
    with pytest.raises(FileNotFoundError, match=store.td_id):
        other[0]
    store["x"] = torch.arange(4)
    assert other[3].to_dict() == {"x": 3}


@pytest.mark.parametrize("library", [redis, redis.asyncio])
def test_a_client_gives_the_address(library, server):
    for address in (server.options, {"unix_socket_path": server.socket_path}):
        client = library.Redis(db=3, decode_responses=True, **address)
        store = sample().to_store(client=client, **server.options)
        assert plain(reopened(store, server, db=3)) == plain(store.clone()) == plain(sample())
    with pytest.raises(TypeError, match="client"):
        TensorDictStore(client=object(), **server.options)


class Step(tensorgrove.TensorClass):
    obs: torch.Tensor
    label: str

    @property
    def total(self):
        return self.obs.sum()

    def scale_(self, factor):
        self.obs = self.obs * factor


def test_tensorclasses(server):
    store = Step(obs=torch.zeros(3), label="a", batch_size=[3]).to_store(**server.options)
    other = reopened(store, server)
    store.obs = torch.ones(3)
    store[1] = Step(obs=torch.tensor(5.0), label="b")
    assert (other.obs.tolist(), type(other[1]), other[1].label) == ([1, 5, 1], Step, "b")
    store.scale_(2)
    assert other.total == other.clone().total == 14
    assert not hasattr(other, "absent")
    with pytest.raises(TypeError, match="tensorclass"):
        reopened(store, server, tensorclass_cls="json.JSONDecoder")


def test_data_loader_workers(server):
    store = sample().to_store(**server.options)
    loader = torch.utils.data.DataLoader(
        store, batch_size=2, num_workers=1, collate_fn=lambda x: x, multiprocessing_context="fork"
    )
    assert torch.cat([batch["obs"] for batch in loader]).equal(store["obs"])


def test_the_layout(server):
    TensorDict({"n": {"x": torch.tensor([1, 2]).short()}, "t": ["a", "b"]}, [2]).to_store(
        td_id="id", **server.options
    )
    raw, space = server.raw, "tensordict:{id}:"
    assert raw.smembers(space + "__keys__") == {b"n.x", b"t"}
    assert raw.get(space + "d:n.x") == b"\1\0\2\0"
    assert raw.hgetall(space + "m:n.x") == {b"shape": b"[2]", b"dtype": b"torch.int16"}
    assert raw.hgetall(space + "d:t") == {b"0": b'j"a"', b"1": b'j"b"'}
    assert json.loads(raw.get(space + "__tensorgrove__"))["version"] == 1


def test_redis_is_optional_and_the_alias_has_the_paths():
    run_code("""
        import sys, tensorgrove.compat
        tensorgrove.compat.install(envs=False)
        from tensordict import LazyStackedTensorDictStore, TensorDictStore
        from tensordict.store import STORE_BACKENDS, TensorDictStore as Same
        assert Same is TensorDictStore and "redis" not in sys.modules
        sys.modules["redis"] = None
        try:
            TensorDictStore(unix_socket_path="absent")
        except ImportError as error:
            assert "tensorgrove[redis]" in str(error)
        else:
            sys.exit(1)
    """)


def stack(dim, sizes=(1, 3, 3, 0)):
    members = [
        TensorDict({"x": torch.rand(4, 2), "n": {"r": torch.rand(4, size)}, "tag": f"m{at}"}, [4])
        for at, size in enumerate(sizes)
    ]
    return lazy_stack(members, dim)


def leaves(td):
    """The tensors of each element, whatever kind of container holds them."""
    if td.ndim:
        return [leaves(row) for row in td.unbind(0)]
    return td["x"].tolist(), td["n", "r"].tolist(), td["tag"]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("sizes", [(2, 2, 2, 2), (1, 3, 3, 0)])
def test_lazy_stacks(dim, sizes, server):
    td = stack(dim, sizes)
    store = td.to_store(**server.options)
    assert (type(store), store.stack_dim) == (LazyStackedTensorDictStore, dim)
    for copy in (reopened(store, server), store.clone(), pickle.loads(pickle.dumps(store))):
        assert leaves(copy.to_tensordict()) == leaves(td)
    for index in (2, slice(1, 3), [3, 0], (1, 2), (..., 0), (slice(2), slice(1, None))):
        assert leaves(
            store[index].to_tensordict() if index == 2 and not dim else store[index]
        ) == leaves(td[index])
        td[index] = store[index] = stack(dim, sizes)[index]
        assert leaves(store.to_tensordict()) == leaves(td)
    store.rename_key_("n", "m").rename_key_("m", "n")
    assert leaves(reopened(store, server).to_tensordict()) == leaves(td)
    store.clear_redis()
    assert not server.raw.keys(f"*{store.td_id}*")


def test_members_are_views(server):
    td = stack(0)
    store = td.to_store(**server.options)
    for side in (td, store):
        side[1]["n", "r"] = torch.ones(4, 3)
        side[0].mul_(2)
        side[2].set_at_(("n", "r"), 7.0, (1, 2))
        side[2]["tag"] = "changed"
    store.set_at_(("n", "r"), 5.0, (1, 0))
    td[1]["n", "r"][0] = 5
    assert leaves(store.to_tensordict()) == leaves(td)
    assert store.get_at(("n", "r"), 1).equal(td[1]["n", "r"])
    assert store.get_item_shape(("n", "r")) == (4, 4, -1)
    assert store.param_count() == td.param_count()
    store[3]["new"] = torch.ones(4)
    assert store["new"].sum(1).tolist() == [0, 0, 0, 4]


def test_what_a_ragged_entry_refuses(server, tmp_path):
    td = stack(0)
    store = td.to_store(**server.options)
    for call in (
        lambda: store["n", "r"],
        store.zero_,
        lambda: store[0].set(("n", "r"), torch.ones(4, 2)),
        lambda: store.__setitem__(slice(2), stack(0, (1, 2))),
        lambda: store.to_h5(tmp_path / "data.h5"),
        lambda: setattr(store, "batch_size", [4]),
    ):
        with pytest.raises(RuntimeError, match=r'"r"|batch size'):
            call()
    assert leaves(store.to_tensordict()) == leaves(td)


@pytest.mark.parametrize("other", [{"y": torch.ones(1)}, {"x": torch.ones(2, dtype=torch.int8)}])
def test_members_must_have_the_same_keys_and_dtypes(other, server):
    with pytest.raises(RuntimeError, match='"x"'):
        lazy_stack([TensorDict(x=torch.ones(1)), TensorDict(other)]).to_store(**server.options)
    assert server.raw.keys() == []


@pytest.mark.parametrize("count", [3, 20_000])
def test_a_change_may_alter_its_own_copy_of_another_leaf(server, count):
    td = TensorDict(x=torch.ones(count), n={"y": torch.ones(count)}, batch_size=[count])
    store = td.to_store(**server.options)

    def shifted(leaf):
        offset = store["x"]
        return leaf + offset.mul_(2)

    store["n"].apply_(shifted)
    assert (store["x"].unique().tolist(), store["n", "y"].unique().tolist()) == ([1], [3])


@pytest.mark.parametrize("count", [3, 20_000])
def test_a_server_that_forgot_the_script_gets_it_again(server, count):
    store = TensorDict(x=torch.arange(count), batch_size=[count]).to_store(**server.options)
    server.raw.script_flush()
    assert store["x"].equal(torch.arange(count))
    server.raw.script_flush()
    store[0] = {"x": 7}
    assert store[0]["x"] == 7
