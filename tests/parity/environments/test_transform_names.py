"""Every public name and argument of the TorchRL transforms that we have is here, or is listed."""

import inspect

import pytest
import torch
import torchrl.data
import torchrl.envs

from support.peer_checks import public
from support.peer_world import PeerWorld
from support.transforms import CASES, World, play
from tensorgrove.envs import transforms

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl")


# docs/differences.md has the reasons.
ABSENT = {
    "ActionMask": {"ACCEPTED_SPECS", "SPEC_TYPE_ERROR"},
    "CatFrames": {"inplace"},
    "ClipTransform": {"high_eps", "high_max", "low_eps", "low_min"},
    "EndOfLifeTransform": {"NO_PARENT_ERR"},
    "VecNorm": {"build_td_for_shared_vecnorm"},
}
UNDER_THE_ALIAS = {"collector"}
ENVIRONMENTS = ("AutoResetEnv", "TransformedEnv")
TRANSFORMS = sorted(set(transforms.__all__) - set(ENVIRONMENTS))


def used(name, world):
    """An environment that has run, with a transform of that class."""
    if name == "AutoResetTransform":
        env = world.library.AutoResetEnv(world(), world.library.AutoResetTransform())
    elif name in ("Transform", "ObservationTransform"):
        env = world.library.TransformedEnv(world(), getattr(world.library, name)([], []))
    else:
        cases = (each for each in CASES.values() if type(each.make(World.library)).__name__ == name)
        env = next(cases).env(4, world)
    play(env, 2)
    return env


@pytest.mark.parametrize("name", TRANSFORMS)
def test_what_a_transform_lacks_is_what_is_listed(name):
    ours, theirs = used(name, World), used(name, PeerWorld)
    missing = public(theirs.transform) - public(ours.transform) - UNDER_THE_ALIAS
    assert missing == ABSENT.get(name, set())


@pytest.mark.parametrize("name", ["AutoResetTransform", "StepCounter"])
def test_a_transformed_environment_lacks_nothing_of_its_own(name):
    own = public(used(name, PeerWorld)) - public(PeerWorld())
    assert "insert_transform" in own
    assert own <= public(used(name, World))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_plain_attributes_have_the_same_values(name):
    ours, theirs = used(name, World), used(name, PeerWorld)
    plain = (bool, int, float, str, list, dict, torch.dtype, torch.device)
    compared = 0
    for attribute in (public(theirs.transform) & public(ours.transform)) - UNDER_THE_ALIAS:
        value = getattr(theirs.transform, attribute)
        # NaN, which stands for an observation, equals nothing.
        if isinstance(value, plain) and value == value:
            assert getattr(ours.transform, attribute) == value, attribute
            compared += 1
    assert compared >= 6


def parameters(function):
    """The names of those after `self`, and whether it takes any others."""
    found = list(inspect.signature(function).parameters.values())[1:]
    named = [
        each.name for each in found if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    return named, len(named) < len(found)


@pytest.mark.parametrize("name", [*TRANSFORMS, *ENVIRONMENTS])
def test_methods_take_the_same_arguments(name):
    ours, theirs = getattr(transforms, name), getattr(torchrl.envs, name)
    inherited = public(torchrl.envs.EnvBase if name in ENVIRONMENTS else torch.nn.Module)
    for method in ["__init__", *sorted(public(theirs) & public(ours) - inherited)]:
        if inspect.isfunction(getattr(theirs, method)):
            (names, takes_more), (expected, _) = (
                parameters(getattr(cls, method)) for cls in (ours, theirs)
            )
            assert takes_more or [each for each in names if each in expected] == expected, method


def called_hooks(world):
    """The methods of the peer's Transform that get called in the life of an environment."""
    library, called = world.library, set()

    def spy(name):
        def method(self, *args, **kwargs):
            called.add(name)
            return getattr(library.Transform, name)(self, *args, **kwargs)

        return method

    hooks = [name for name, it in vars(torchrl.envs.Transform).items() if inspect.isfunction(it)]
    spying = type(
        "Spy", (library.Transform,), {name: spy(name) for name in hooks if name[1] != "_"}
    )

    def make():
        return library.TransformedEnv(world(), library.Compose(library.StepCounter(), spying()))

    env = make().to("cpu")
    env.fake_tensordict()
    env.transform.inv(env.transform[1](play(env)))
    env.transform.init(env.reset())
    env.transform.dump()
    env.transform.clone()
    env.set_missing_tolerance(True)
    env.empty_cache()
    env.close()
    library.SerialEnv(1, make).reset()
    return called


def test_the_same_hooks_are_called():
    # The peer asks this only to warn of a lost state, which we keep. And it attaches a Compose by
    # detaching its members first.
    assert called_hooks(PeerWorld) - called_hooks(World) == {"_inv_drops_key", "reset_parent"}
