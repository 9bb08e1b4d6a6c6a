"""Every public name of TorchRL 0.15's environments is here, or is listed below with the reason."""

import ast
import importlib
import inspect

import pytest
import torch
import torchrl.envs

from support import peer_checks
from tensorgrove import envs
from tensorgrove.envs._batch._arguments import _IGNORED
from tensorgrove.envs._hooks import _Uncalled

ABSENT = {
    "the alias has them, for TorchRL's collectors": "collector register_collector meta_data",
    "it only raises, and would hide the simulator's method": "set_state",
    "compiled code converts values, and an override is refused": """
        read_action read_done read_info read_obs read_reward read_state validated
    """,
    "a batch has no buffers to tune": "non_blocking select_and_clone",
    "the constructor shares the statistics": "share_memory",
    "it is only an import of that package": "jax",
    "from_pixels does that": "make_render",
    "they describe or build TorchRL's own adapters and batches, and come with it": """
        EnvMetaData GymLikeEnv MOGymEnv MOGymWrapper get_env_metadata lazy lazy_property
        terminal_obs_reader
    """,
}
# TorchRL derives these adapters from its Gym wrapper, and ours stand alone.
OF_GYM = "auto_register_info_dict get_library_name info_dict_reader set_info_dict_reader"
NOT_GYM = ("DMControl", "IsaacGym", "IsaacLab", "Jumanji", "SafetyGymnasium")
ABSENT_FROM = {
    **dict.fromkeys(NOT_GYM, f"{OF_GYM} rebuild_with_kwargs"),
    "GymWrapper": "rebuild_with_kwargs",  # it does not know how its simulator was made
    "IsaacLabWrapper": "available_envs",  # it takes a simulator, not a name
}
# Attributes of instances, some of them the simulator's own. Each simulator's tests read those.
OF_INSTANCES = {
    "Brax": "env_name",
    "Gym": "env_name info_dict_reader",
    "Jumanji": "env_name",
    "OpenSpiel": "current_player game_string",
    "SafetyGymnasium": "env_name",
    "SMACv2": "render",
}
# The metaclass takes the first two for any environment.
TAKEN_ANYWAY = {"auto_reset", "num_workers", *_IGNORED}

MODULES = ("batched_envs", "common", "env_creator", "gym_like", "utils", "libs.gym")
LIBRARIES = """
    brax dm_control envpool genesis gym isaac_lab isaacgym jumanji meltingpot openspiel pettingzoo
    safety_gymnasium smacv2 vmas
"""


def defined_in(name):
    """The public classes and functions of one of TorchRL's modules."""
    module = importlib.import_module(f"torchrl.envs.{name}")
    nodes = ast.parse(inspect.getsource(module)).body
    names = [node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    # Its own conversions of spaces are reached through `register_gym_spec_conversion` alone.
    return {it: getattr(module, it) for it in names if not it.startswith(("_", "convert_"))}


THEIRS = {name: it for module in MODULES for name, it in defined_in(module).items()}
ADAPTERS = {
    name: it
    for library in LIBRARIES.split()
    for name, it in defined_in(f"libs.{library}").items()
    if name.endswith(("Env", "Wrapper")) and not name.startswith("MOGym")
}
SHARED = {name: it for name, it in {**THEIRS, **ADAPTERS}.items() if hasattr(envs, name)}
CLASSES = [name for name, it in SHARED.items() if isinstance(it, type)]


def words(*texts):
    return {name for text in texts for name in text.split()}


def listed(table, name):
    return words(*(text for prefix, text in table.items() if name.startswith(prefix)))


def public(cls):
    """Without the names that are there only to refuse an override."""
    names = peer_checks.public(cls)
    return {it for it in names if not isinstance(inspect.getattr_static(cls, it), _Uncalled)}


def parameters(function):
    """The names of its parameters, and whether it takes any other keyword."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # compiled, so its docstring begins with the signature
        found = ast.parse(f"def {function.__doc__.splitlines()[0]}: ...").body[0].args
        return {arg.arg for arg in found.args + found.kwonlyargs}, found.kwarg is not None
    variadic = [it.kind for it in found if it.kind in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
    names = {it.name for it in found if it.kind not in variadic}
    return names, inspect.Parameter.VAR_KEYWORD in variadic


def constructor_arguments(cls):
    """Those of the class, and of each base that it hands other keywords on to."""
    names = set()
    for base in cls.__mro__:
        if "__init__" in vars(base) and base not in (torch.nn.Module, object):
            own, hands_on = parameters(base.__init__)
            names |= own
            if not hands_on:
                break
    return names


def test_modules():
    assert len(ADAPTERS) == 27
    missing = {*THEIRS, *ADAPTERS} - SHARED.keys()
    assert missing == THEIRS.keys() & words(*ABSENT.values())
    utils = importlib.import_module("torchrl.envs.utils")
    assert all(hasattr(utils, name) or hasattr(torchrl.envs, name) for name in envs.utils.__all__)


@pytest.mark.parametrize("name", CLASSES)
def test_attributes(name):
    theirs = public(SHARED[name])
    excused = words(*ABSENT.values()) | listed(ABSENT_FROM, name) | listed(OF_INSTANCES, name)
    assert theirs - public(getattr(envs, name)) - excused == set()


def test_the_list_holds_only_what_is_missing():
    missing = set().union(*(public(SHARED[it]) - public(getattr(envs, it)) for it in CLASSES))
    tables = (*ABSENT.values(), *ABSENT_FROM.values(), *OF_INSTANCES.values())
    assert words(*tables) - missing == THEIRS.keys() - SHARED.keys()


@pytest.mark.parametrize("name", CLASSES)
def test_constructor_arguments(name):
    missing = constructor_arguments(SHARED[name]) - constructor_arguments(getattr(envs, name))
    # IsaacGym's actions are continuous.
    unused = {"categorical_action_encoding"} if name.startswith("IsaacGym") else set()
    assert missing - TAKEN_ANYWAY == unused


@pytest.mark.parametrize("name", SHARED)
def test_arguments_of_functions_and_methods(name):
    theirs, ours = SHARED[name], getattr(envs, name)
    pairs = {name: (theirs, ours)}
    if isinstance(theirs, type):
        methods = public(theirs) & public(ours) - public(torch.nn.Module)
        kinds = (type(public), classmethod, staticmethod)
        methods = [it for it in methods if isinstance(inspect.getattr_static(theirs, it), kinds)]
        pairs = {it: (getattr(theirs, it), getattr(ours, it)) for it in methods}
    for method, (their_own, our_own) in pairs.items():
        (wanted, _), (taken, takes_any) = parameters(their_own), parameters(our_own)
        assert takes_any or wanted - {"self"} <= taken, method


def test_attributes_of_instances():
    def missing(make):
        theirs, ours = make(torchrl.envs), make(envs)
        return {name for name in vars(theirs) if name[0] != "_" and not hasattr(ours, name)}

    def pendulum(library):
        return library.GymEnv("Pendulum-v1")

    assert missing(pendulum) == {"wrapper_frame_skip"}
    assert missing(lambda library: library.EnvCreator(lambda: pendulum(library))) == set()
    of_buffers = {"has_lazy_inputs", "meta_data", *_IGNORED}
    assert missing(lambda library: library.SerialEnv(2, lambda: pendulum(library))) <= of_buffers
