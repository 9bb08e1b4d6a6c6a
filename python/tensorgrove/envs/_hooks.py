"""TorchRL's hooks that the compiled loop never calls. An override of one is refused."""

from __future__ import annotations

import inspect
import types
from collections.abc import Mapping
from typing import Any, NoReturn

from tensorgrove import _C

_WRAPPER = """
    read_action read_done read_obs read_reward _output_transform _reset_output_transform
    _build_env _check_kwargs _init_env _make_specs _read_obs_eager _read_reward_eager
"""
_GROUPS = "_get_default_group_map _make_group_map _make_group_specs _update_action_mask"
_SPECS = "_make_action_spec _make_observation_spec _make_reward_spec _make_state_spec"

# By the name of our class. A subclass of ours that defines one of them calls it.
_UNCALLED = {
    "EnvBase": """
        _assert_tensordict_shape _complete_done _create_done_specs _input_td_has_state
        _make_single_env_spec _post_step_mdp_hooks _reset_check_done _reset_on_native_autoreset
        _reset_proc_data _resolve_set_state _rollout_nonstop _rollout_stop_early _skip_tensordict
        _step_and_maybe_reset _step_mdp _step_proc_data
    """,
    "BatchedEnvBase": """
        _create_td _get_metadata _set_properties _shutdown_workers _start_workers
        _reset_no_buffers _step_no_buffers select_and_clone
    """,
    "TransformedEnv": "_make_input_spec _make_output_spec _set_env",
    "GymWrapper": f"""
        {_WRAPPER} _build_gym_env _get_batch_size _make_done_spec _post_init _replace_reset
        _reward_space _set_gym_args _set_gym_default _set_seed_initial _validate_env
    """,
    "Adapter": _WRAPPER,
    "JaxAdapter": f"{_SPECS} read_state _make_state_example _step_with_grad _step_without_grad",
    "IsaacGymWrapper": "_make_envs",
    "IsaacLabWrapper": """
        _add_tiled_camera_pixels _build_reset_tensordict _normalize_observation_keys
    """,
    "MeltingpotWrapper": _GROUPS,
    "MultiThreadedEnvWrapper": """
        _get_action_spec _get_done_spec _get_observation_spec _get_output_spec _get_reward_spec
        _transform_reset_output _transform_step_output
    """,
    "OpenSpielWrapper": f"""
        {_GROUPS} _default_chance_sampler _get_action_from_tensor _make_td_out
        _resolve_chance_nodes _step_parallel _step_sequential
    """,
    "PettingZooWrapper": f"""
        {_GROUPS} _aggregate_done _reset_aec _reset_parallel _step_aec _step_parallel
        _update_agent_mask
    """,
    "SMACv2Wrapper": f"{_SPECS} get_obs get_state _to_tensor _update_action_mask",
    "VmasWrapper": "read_info _get_default_group_map _make_unbatched_group_specs",
}

_ADVICE = "Override _step, _reset or a public method of the loop instead, or use a transform."

_ROLES = ("observation", "action", "reward", "done", "state")
# The loop reads these from the compiled base, and never through Python.
_PROPERTIES = frozenset(
    {"batch_size", "input_spec", "output_spec", "reset_keys"}
    | {form.format(role) for role in _ROLES for form in ("{}_spec", "full_{}_spec", "{}_keys")}
)

# The loop's methods that a base may override, each with the TransformedEnv method that needs it.
_LOOP = {
    "step_mdp": "step_mdp",
    **dict.fromkeys(("any_done", "maybe_reset", "step_and_maybe_reset"), "step_and_maybe_reset"),
}


def _refuse(owner: type, name: str, advice: str = _ADVICE) -> NoReturn:
    raise TypeError(f"{owner.__name__} overrides {name}, which tensorgrove never calls. {advice}")


class _Uncalled:
    """A descriptor under a hook's name, which refuses a hook assigned to an instance."""

    def __init__(self, name: str, member: Any = None) -> None:
        self._name, self._member = name, member

    def __get__(self, instance: object, owner: type) -> Any:
        if self._member is None:
            raise AttributeError(f"{owner.__name__} has no attribute {self._name!r}")
        return self._member.__get__(instance, owner)

    def __set__(self, instance: object, value: object) -> NoReturn:
        _refuse(type(instance), self._name)


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("tensorgrove.")


def declare_uncalled(cls: type) -> None:
    """Makes one of our classes refuse such a hook on its instances."""
    for name in _UNCALLED.get(cls.__name__, "").split() if is_ours(cls) else ():
        if not hasattr(cls, name):
            setattr(cls, name, _Uncalled(name))


def reads_step_mask(cls: type) -> bool:
    """Whether a method that `cls` defines names the key "_step"."""

    def names_it(constant: Any) -> bool:
        if isinstance(constant, types.CodeType):
            return names_it(constant.co_consts)
        if isinstance(constant, tuple):
            return any(map(names_it, constant))
        return isinstance(constant, str) and constant == "_step"

    methods = (own for own in vars(cls).values() if inspect.isfunction(own))
    return any(names_it(getattr(inspect.unwrap(own), "__code__", None)) for own in methods)


def offer_uncalled(cls: type, name: str, member: Any) -> None:
    """Lets subclasses call `member` under a hook's name. They still may not override it."""
    setattr(cls, name, _Uncalled(name, member))


def allow_override(cls: type, name: str) -> None:
    """For a caller that sees to it that the hook is called."""
    _UNCALLED[cls.__name__] = " ".join(set(_UNCALLED[cls.__name__].split()) - {name})


def check_hooks(cls: type, table: Mapping[str, str] = _UNCALLED, advice: str = _ADVICE) -> None:
    """Raises if `cls` overrides a hook that `table` lists for one of its bases."""
    uncalled: set[str] = set()
    for base in reversed(cls.__mro__):
        own = vars(base)
        defined = {name for name in uncalled & own.keys() if type(own[name]) is not _Uncalled}
        if is_ours(base):
            uncalled = (uncalled - defined).union(table.get(base.__name__, "").split())
        elif defined:
            _refuse(base, min(defined), advice)


def check_properties(env: Any) -> None:
    """Raises if the class of `env` shows other specs or keys than the loop uses."""
    for base in type(env).__mro__:
        if base is _C.Env:
            return
        for name in () if is_ours(base) else sorted(_PROPERTIES & vars(base).keys()):
            shown, own = getattr(env, name), getattr(_C.Env, name).__get__(env)
            if isinstance(own, list | tuple):
                order: Any = set if name.endswith("_keys") else tuple
                shown, own = order(shown), order(own)
            if shown != own:
                raise TypeError(
                    f"{base.__name__} overrides {name}, but the loop goes by the batch size and "
                    "the specs that were assigned. Assign them in __init__ instead."
                )


class _Hidden:
    """A method of a TransformedEnv that would pass over its base's override of `name`."""

    def __init__(self, owner: str, name: str) -> None:
        self._owner, self._name = owner, name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self._owner} overrides {self._name}, which cannot be called on transformed data. "
            "Override it in a subclass of TransformedEnv, or move it to _step or _reset."
        )


def guard_hidden_overrides(env: Any) -> None:
    """Makes a TransformedEnv raise where its loop would skip an override of its base."""
    base = env.base_env
    for name, user in _LOOP.items():
        if not must_be_called(base, name) or is_overridden(env, name) or is_overridden(env, user):
            continue
        method = getattr(base, name)
        if not _module_of(method).startswith("tensorgrove.envs.transforms"):
            is_passed_on = isinstance(method, _Hidden)
            vars(env)[user] = method if is_passed_on else _Hidden(type(base).__name__, name)


def _module_of(method: Any) -> str:
    return getattr(method, "__module__", None) or ""


def must_be_called(env: Any, name: str) -> bool:
    """Whether a transform or a batch around `env` may not pass over that method of the loop.

    The overrides in TorchRL's own classes only save time, and its wrappers pass over them too.
    """
    return is_overridden(env, name) and not _module_of(getattr(env, name)).startswith("torchrl.")


def is_overridden(env: Any, name: str) -> bool:
    """Whether Python code overrides the compiled method of that name."""
    return name in vars(env) or getattr(type(env), name) is not getattr(_C.Env, name)
