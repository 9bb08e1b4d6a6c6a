"""What tensordict has pickled loads as our containers and modules."""

import io
import os
import pickle
from pathlib import Path

import pytest
import tensordict
import tensordict.nn
import torch

import tensorgrove
import tensorgrove.nn
from support.peer_pickles import CONTAINERS, MODULES, NEED_TRUST, classes, plain, run
from support.processes import run_code
from tensorgrove.compat import unpickling

pytestmark = pytest.mark.filterwarnings("ignore")


def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def through_torch(value):
    file = saved(value)
    with classes(tensorgrove):
        return torch.load(file, weights_only=False, pickle_module=unpickling)


def through_pickle(value):
    data = pickle.dumps(value)
    with classes(tensorgrove):
        return unpickling.loads(data)


@pytest.mark.parametrize("load", [through_torch, through_pickle])
@pytest.mark.parametrize("case", CONTAINERS)
def test_a_container(case, load):
    with classes(tensordict):
        theirs = CONTAINERS[case](tensordict)
        loaded = load(theirs)
        expected = plain(tensordict, pickle.loads(pickle.dumps(theirs)))
    assert isinstance(loaded, tensorgrove._C.Container)
    assert plain(tensorgrove, loaded) == expected
    with classes(tensorgrove):
        assert plain(tensorgrove, pickle.loads(pickle.dumps(loaded))) == expected


@pytest.mark.parametrize("case", MODULES)
def test_a_whole_module(case):
    theirs = MODULES[case](tensordict)
    loaded = through_torch(theirs)
    assert isinstance(loaded, tensorgrove.nn.TensorDictModuleBase)
    assert run(tensorgrove, loaded) == run(tensordict, theirs)


def test_a_mapped_container_still_writes_to_its_files(tmp_path):
    with classes(tensordict):
        CONTAINERS["nested tensorclass"](tensordict).memmap(tmp_path / "site")
        theirs = CONTAINERS["text"](tensordict).memmap(tmp_path / "text")
        rows = through_torch(theirs[1:])
        loaded = through_torch(theirs)
        site = through_torch(tensordict.load_memmap(tmp_path / "site"))
    assert loaded.is_memmap()
    assert loaded.saved_path == tmp_path / "text"
    assert plain(tensorgrove, loaded) == plain(tensordict, theirs)
    assert site["site"].name == "north"
    rows["x"][0] = 7
    loaded[0] = tensorgrove.TensorDict(x=5, each="z", one="note")
    again = tensorgrove.load(tmp_path / "text")
    assert (again["x"].tolist(), again["each"]) == ([5, 7], ["z", "b"])


def test_a_tensor_that_two_containers_hold_stays_one():
    td = tensordict.TensorDict(x=torch.zeros(2))
    first, second = through_torch([td, td.copy()])
    assert first["x"] is second["x"]


def test_map_location_moves_the_container():
    file = saved(tensordict.TensorDict(x=torch.zeros(2), text="a", device="cpu"))
    loaded = torch.load(file, "meta", pickle_module=unpickling, weights_only=False)
    assert loaded.device == loaded["x"].device == torch.device("meta")


def test_plain_torch_load_gives_the_peers_classes_once_it_is_imported():
    names = [each[1] for each in torch.serialization.get_safe_globals() if isinstance(each, tuple)]
    assert "tensordict._td.TensorDict" not in names
    assert type(torch.load(saved(tensordict.TensorDict(x=1)))) is tensordict.TensorDict


def test_plain_torch_load_needs_no_peer_and_the_alias_adds_the_rest(tmp_path):
    with classes(tensordict):
        made = {name: make(tensordict) for name, make in CONTAINERS.items()}
        again = pickle.loads(pickle.dumps(made))
        torch.save({name: plain(tensordict, td) for name, td in again.items()}, tmp_path / "seen")
        torch.save(made, tmp_path / "all")
        torch.save({name: made[name] for name in made.keys() - NEED_TRUST}, tmp_path / "safe")
        torch.save(made["basic"].memmap(tmp_path / "folder"), tmp_path / "mapped")
    code = """
        import importlib.util, pickle, pytest, torch, tensorgrove, tensorgrove.compat
        from support.peer_pickles import classes, plain

        def check(name, **options):
            for case, td in torch.load(name, **options).items():
                assert plain(tensorgrove, td) == torch.load("seen")[case], case

        assert importlib.util.find_spec("tensordict") is None
        check("safe")
        pytest.raises(pickle.UnpicklingError, torch.load, "mapped")
        tensorgrove.compat.install()
        import tensordict

        check("safe")
        with classes(tensorgrove):
            check("all", weights_only=False)
        assert torch.load("mapped", weights_only=False).is_memmap()
    """
    run_code(code, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])})
