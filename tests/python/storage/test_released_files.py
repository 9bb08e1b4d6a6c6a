"""What a release pickled still loads, and works as a new object does."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from support import redis_server, released, saved, stores, transforms
from support.omitting import Omitted, pickle_without
from tensorgrove import TensorDict, envs

pytestmark = [pytest.mark.one_route, pytest.mark.filterwarnings("ignore:.*use of fork.*")]

KEPT = Path(__file__).parents[2] / "formats/v1"


@pytest.fixture(params=["pickle", "pt"])
def kept(request):
    def read(group, without=()):
        module = pickle_without(*without)
        with (KEPT / f"pickles/{group}.{request.param}").open("rb") as file:
            if request.param == "pickle":
                return module.load(file)
            return torch.load(file, pickle_module=module, weights_only=False)

    return read


def pairs(kept, group, without=()):
    old, new = kept(group, without), released.made(group)
    assert list(old) == list(new)
    for name in old:
        assert type(old[name]) is type(new[name]), name
    return [(name, old[name], new[name]) for name in old]


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


def test_policies(kept):
    td = TensorDict(x=torch.randn(5, 3))
    for name, old, new in pairs(kept, "policies"):
        if name == "ensemble":  # its members are drawn anew by each release
            assert not torch.equal(*old(td.clone())["y"][:2])
            new.load_state_dict(old.state_dict())
        transforms.assert_same(seeded(old, td.clone()), seeded(new, td.clone()))


def test_specs(kept):
    for name, old, new in pairs(kept, "specs"):
        assert old == new, name
        assert repr(seeded(old.rand)) == repr(seeded(new.rand)), name


def play(env):
    env = env() if isinstance(env, envs.EnvCreator) else env
    env.set_seed(3)
    data = seeded(lambda: env.rollout(6, break_when_any_done=False))
    env.close()
    return data


def test_environments(kept, monkeypatch):
    monkeypatch.setattr(envs, "PettingZooEnv", Omitted)
    for name, old, new in pairs(kept, "environments", without=["pettingzoo"]):
        if name != "agents":
            transforms.assert_same(play(old), play(new))


def test_the_environment_of_mpe2(kept):
    [(old, new)] = [twins for name, *twins in pairs(kept, "environments") if name == "agents"]
    transforms.assert_same(play(old), play(new))


def test_transforms(kept):
    for name, *twins in pairs(kept, "transforms"):
        worlds = [transforms.World(4, **transforms.CASES[name].world) for _ in twins]
        transforms.assert_same(*map(transforms.play, map(envs.TransformedEnv, worlds, twins)))


def test_values(kept):
    for name, old, new in pairs(kept, "values"):
        assert repr(old) == repr(new), name
    blank = TensorDict(x=torch.zeros(4), name="?", batch_size=[4])
    assert blank.load_state_dict(kept("values")["state"])["name"] == list("abcd")


@pytest.mark.parametrize("name", released.NORMALISERS)
@pytest.mark.parametrize("form", ["state", "all", "env"])
def test_normalisers_go_on_from_their_statistics(kept, name, form):
    def fresh():
        return envs.TransformedEnv(released.endless_world(), released.NORMALISERS[name]())

    stored, env = kept("normalisers")[name][form], fresh()
    if form == "env":
        env = stored
    else:
        (env.transform if form == "state" else env).load_state_dict(stored)
    twin = released.made("normalisers")[name]["env"]
    for each in (env, twin):
        each.set_seed(5)
    transforms.assert_same(transforms.play(env, 3), transforms.play(twin, 3), tolerance=1e-3)


@pytest.mark.parametrize("formats", [("h5", "zarr"), ("h5",), ("zarr",)], ids="+".join)
def test_stores(kept, monkeypatch, formats):
    without = tuple({"h5", "zarr"}.difference(formats))
    with redis_server.running() as server:
        for key, value in json.loads((KEPT / "redis.json").read_text()).items():
            restore(server.raw, key, value)
        home = Path(server.socket_path).parent
        shutil.copytree(KEPT, home, dirs_exist_ok=True)
        monkeypatch.chdir(home)
        old = kept("stores", without)
        saved.assert_same(old.pop("folder"), saved.plain())
        members = old.pop("redis stack").to_tensordict()
        assert [member["x"].tolist() for member in members] == [[1], [1, 1, 1]]
        parts = {"": ..., "rows": slice(1, 3), "nested": "next"}
        assert len(old) == 8
        for name, store in old.items():
            if name.startswith(without):
                continue
            expected = stores.sample()[parts[name.partition(" ")[2]]]
            assert stores.plain(store.to_tensordict()) == stores.plain(expected), name


def restore(client, key, value):
    """Redis's bytes are kept as Latin-1 text."""
    if isinstance(value, dict):
        client.hset(key, mapping={name: text.encode("latin-1") for name, text in value.items()})
    elif isinstance(value, list):
        client.sadd(key, *value)
    else:
        client.set(key, value.encode("latin-1"))
