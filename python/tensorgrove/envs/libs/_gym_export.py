"""Our environments behind Gymnasium's interface, for `EnvBase.register_gym`."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy
import torch

from tensorgrove import NestedKey, TensorDict, TensorDictBase, unravel_key
from tensorgrove.envs.common import EnvBase
from tensorgrove.envs.libs._gym_backend import Backend, load_backend
from tensorgrove.envs.libs._gym_values import Codec, plain_value
from tensorgrove.envs.transforms import TransformedEnv
from tensorgrove.specs import Composite


def register_gym(
    name: str,
    backend: Backend | None,
    settings: dict[str, Any],
    arguments: dict[str, Any],
    *,
    autoreset: bool | None,
    apply_api_compatibility: bool,
) -> None:
    """`settings` are for the backend's `register`, and `arguments` for `make_gym_env`."""
    library = load_backend(backend)
    if library.__name__ == "gym":
        # Its compatibility wrapper is for the interface before 0.26, so there is nothing to apply.
        settings["autoreset"] = bool(autoreset)
        # Its checker uses a name that NumPy 2 lacks.
        settings["disable_env_checker"] |= not hasattr(numpy, "bool8")
    elif autoreset is not None or apply_api_compatibility:
        raise TypeError(
            'register_gym: autoreset and apply_api_compatibility are for backend="gym" alone. '
            "Gymnasium has the wrapper Autoreset."
        )
    make = functools.partial(make_gym_env, library.__name__, **arguments)
    library.register(id=name, entry_point=make, **settings)


def make_gym_env(
    backend: str,
    /,
    *,
    entry_point: Callable[..., EnvBase],
    transform: Any = None,
    info_keys: Iterable[NestedKey] | None = None,
    to_numpy: bool = False,
    **kwargs: Any,
) -> Any:
    """The entry point of a registered environment."""
    env = entry_point(**kwargs)
    if not isinstance(env, EnvBase):
        raise TypeError(f"entry_point must return an environment, got {type(env).__name__}")
    try:
        if transform is not None:
            # A transform has state, and belongs to one environment.
            env = TransformedEnv(env, copy.deepcopy(transform))
        keys = [info_keys] if isinstance(info_keys, str) else info_keys or ()
        return _class_for(backend)(env, list(map(unravel_key, keys)), to_numpy)
    except BaseException:
        env.close()
        raise


def _without(specs: Composite, keys: list[NestedKey]) -> Composite:
    kept = specs.clone()
    for key in keys:
        if key in kept:
            del kept[key]
    return kept


class _Exported:
    """An environment of Gymnasium or of gym that runs one of ours, its `torchrl_env`."""

    _backend: str

    def __init__(self, env: EnvBase, info_keys: list[NestedKey], to_numpy: bool) -> None:
        observed = env.full_observation_spec
        if unknown := [k for k in info_keys if k not in observed and k not in env.full_state_spec]:
            raise KeyError(f"the info_keys {unknown} are not among {env.observation_keys}")
        self.torchrl_env, self.info_keys, self.to_numpy = env, info_keys, to_numpy
        self._input: TensorDictBase | None = None
        spaces, actions = importlib.import_module(f"{self._backend}.spaces"), env.action_keys
        self._observations = Codec(_without(observed, info_keys), (), spaces)
        path = actions[0] if len(actions) == 1 else ()
        self._actions = Codec(env.full_action_spec, path, spaces)
        self.observation_space, self.action_space = self._observations.space, self._actions.space
        mode, own = getattr(env, "render_mode", None), getattr(env, "metadata", None)
        self.render_mode = mode if isinstance(mode, str) else None
        modes = [self.render_mode] if self.render_mode else []
        self.metadata = {"render_modes": modes, "torch": not to_numpy}
        if isinstance(own, Mapping) and "render_fps" in own:
            self.metadata["render_fps"] = own["render_fps"]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts an episode. `options` are the keyword arguments of our `reset`."""
        super().reset(seed=seed)  # type: ignore[misc]
        if seed is not None:
            self.torchrl_env.set_seed(seed)
        self._input = first = self.torchrl_env.reset(**(options or {}))
        return self._observations.read(first, self.to_numpy), self._info(first)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Takes an action from `action_space`."""
        env = self.torchrl_env
        if self._input is None:
            raise RuntimeError("step: call reset first")
        given = self._input.copy()
        self._actions.write(given, action)
        transition = env.step(given)
        self._input, outcome = env.step_mdp(transition), transition["next"]
        terminated = self._flag(outcome, "terminated")
        truncated = self._flag(outcome, "truncated") | self._flag(outcome, "done") & ~terminated
        rewards = [outcome[key] for key in env.reward_keys]
        reward = rewards[0] if len(rewards) == 1 else outcome.select(*env.reward_keys)
        return (
            self._observations.read(outcome, self.to_numpy),
            self._number(reward),
            self._number(terminated),
            self._number(truncated),
            self._info(outcome),
        )

    def _flag(self, outcome: TensorDict, name: str) -> torch.Tensor:
        """The flag at the root. If only groups of agents have flags, whether any has this one."""
        env = self.torchrl_env
        if "done" in outcome:
            flag: torch.Tensor = outcome.get(name, torch.zeros_like(outcome["done"]))
            return flag.bool()
        union = torch.zeros(*env.batch_size, 1, dtype=torch.bool, device=env.device)
        for key in env.done_keys:
            if name == (key if isinstance(key, str) else key[-1]):
                union = union | outcome[key].bool().reshape(*env.batch_size, -1).any(-1, True)
        return union

    def _number(self, value: Any) -> Any:
        is_single = isinstance(value, torch.Tensor) and value.numel() == 1
        if self.to_numpy and is_single and not self.torchrl_env.batch_size:
            return value.item() if value.dtype is torch.bool else float(value.item())
        return plain_value(value, self.to_numpy)

    def _info(self, data: TensorDictBase) -> dict[str, Any]:
        info: dict[str, Any] = plain_value(
            data.select(*self.info_keys, strict=False), self.to_numpy
        )
        return info

    def render(self) -> Any:
        """What the simulator renders, if it has a `render_mode`."""
        env: Any = self.torchrl_env
        return env.render() if self.render_mode else None

    def close(self) -> None:
        """Closes our environment."""
        self.torchrl_env.close()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: it for name, it in vars(self).items() if not isinstance(it, Codec)}
        return _copy_of_gym_env, (self._backend, state)


class _Legacy(_Exported):
    def seed(self, seed: int | None = None) -> Any:
        """Seeds the dynamics."""
        return self.torchrl_env.set_seed(seed)


@functools.cache
def _class_for(backend: str) -> type:
    base = _Legacy if backend == "gym" else _Exported
    members = {"_backend": backend, "__module__": __name__}
    return type("ExportedEnv", (base, importlib.import_module(backend).Env), members)


def _copy_of_gym_env(backend: str, state: dict[str, Any]) -> Any:
    env = _class_for(backend)(state["torchrl_env"], state["info_keys"], state["to_numpy"])
    vars(env).update(state)
    return env
