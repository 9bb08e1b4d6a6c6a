"""New pickles name public modules only, and the private ones that old pickles name still open."""

import contextlib
import copy
import inspect
import io
import pickle
import runpy
from pathlib import Path

import pytest
import torch

import tensorgrove
from support import released, transforms
from support.processes import run_code
from tensorgrove import TensorDict, envs, nn

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]


def private_modules_in(value):
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    loaded = Listing(io.BytesIO(pickle.dumps(value))).load()
    if isinstance(loaded, envs.BatchedEnvBase):
        loaded.close()
    return {name for name in named if name.startswith("tensorgrove.") and "._" in name}


@pytest.fixture(scope="module")
def exported():
    """The public classes and functions, but for those of the extension."""
    modules = runpy.run_path(str(ROOT / "scripts/reference.py"))["public_modules"]()
    values = [getattr(module, name) for module in modules for name in module.__all__]
    found = [
        value
        for value in values
        if inspect.isclass(value) or inspect.isroutine(value)
        if type(value).__module__ != "nanobind" and value.__module__ != "tensorgrove._C"
    ]
    assert len(found) > 200
    return found


def test_public_classes_and_functions(exported):
    assert [value for value in exported if private_modules_in(value)] == []


def test_compiled_functions_and_methods():
    functions = [envs.step_mdp, tensorgrove.set_capture, tensorgrove.set_direct_route]
    assert b"tensorgrove._C" not in pickle.dumps(functions)
    functions.append(envs.EnvBase.step)
    assert pickle.loads(pickle.dumps(functions)) == copy.deepcopy(functions) == functions


def test_unbound_methods():
    methods = [TensorDict.keys, TensorDict.save, TensorDict.to_module, envs.Transform.inv]
    methods += [tensorgrove.LazyStackedTensorDict.append, nn.TensorDictSequential.append]
    assert private_modules_in(methods) == set()
    assert pickle.loads(pickle.dumps(methods)) == methods


@pytest.mark.parametrize("group", ["policies", "specs", "transforms", "values", "normalisers"])
def test_objects(group):
    made = released.made(group)
    assert {name: found for name in made if (found := private_modules_in(made[name]))} == {}


def normalised():
    return envs.TransformedEnv(envs.NativeEnv("CartPole-v1"), envs.VecNorm(["observation"]))


@pytest.mark.filterwarnings("ignore:.*use of fork.*")
@pytest.mark.parametrize(
    "make",
    [
        lambda: envs.SerialEnv(2, normalised),
        lambda: envs.ParallelEnv(2, envs.EnvCreator(normalised), mp_start_method="fork"),
        lambda: envs.TransformedEnv(envs.SerialEnv(2, normalised), envs.StepCounter()),
    ],
    ids=["serial", "parallel", "transformed"],
)
def test_batches(make):
    with contextlib.closing(make()) as env:
        env.rollout(2)
        assert private_modules_in(env) == set()
        assert private_modules_in(env.env_name) == set()


def test_a_creator():
    assert private_modules_in(envs.EnvCreator(normalised)) == set()


def test_objects_that_hold_private_helpers(tmp_path):
    env = envs.TransformedEnv(transforms.World(2), envs.Compose(torch.clone, envs.InitTracker()))
    module = nn.TensorDictModule(torch.frexp, ["x"], ["a", "b"])
    with pytest.raises(ValueError, match="none of the out_keys") as unknown_key:
        module.select_out_keys("c")
    td = TensorDict(x=torch.ones(2, 1), batch_size=2)
    for value in [
        env,
        env.transform[1].parent,
        module.select_out_keys("a"),
        unknown_key.value,
        nn.NormalParamExtractor("none"),
        nn.set_interaction_type("mean"),
        tensorgrove.set_list_to_stack(False),
        tensorgrove.MetaData[int](1),
        td.memmap(tmp_path),
        td.pack()[1],
        td.attrs(),
        td.describe()["x"],
        envs.Bounded(0, 1, (2,)).space,
        envs.Categorical(2).space,
        envs.WorkerError("lost"),
    ]:
        assert private_modules_in(value) == set(), type(value)


def test_the_source_of_a_class_is_never_that_of_something_else(exported):
    shown = []
    for cls in filter(inspect.isclass, exported):
        try:
            source = inspect.getsource(cls)
        except (OSError, TypeError):
            continue
        shown.append(cls)
        assert f"class {cls.__name__}" in source, cls
    assert envs.EnvBase in shown


def test_all_names_in_released_pickles_are_found():
    lines = (ROOT / "tests/formats/v1/pickles/names.txt").read_text().splitlines()
    assert len(lines) > 50
    for module, *names in map(str.split, lines):
        for name in names:
            assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == name
    with pytest.raises(ModuleNotFoundError):
        __import__("tensorgrove.io._absent")


def test_a_released_pickle_of_the_attributes_of_members():
    values = pickle.loads(b"ctensorgrove.envs._forwarding\nValues\n((I1\nI2\nltR.")
    assert values() == [1, 2]


def test_a_released_pickle_can_be_the_first_to_import_the_package():
    run_code(r"""
        import pickle, sys

        load = pickle.loads(b"ctensorgrove.io._files\nload\n.")
        assert load is sys.modules["tensorgrove"].load
        assert "tensorgrove._switches" not in sys.modules
    """)
