"""Decides from the Python code that a call ran whether a replay may take its place.

A replay repeats ATen's calls and nothing else. So the code must be known to do no more than that,
or a user must have vouched for it. Each function returns its objection, or an empty text.
"""

from __future__ import annotations

import functools
import random
import sys
import types
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tensorgrove._base._torch_private import global_hooks, optimizer_hooks
from tensorgrove.nn._composite import _aggregation
from tensorgrove.nn._dispatch import dispatching
from tensorgrove.nn._interaction import _interaction
from tensorgrove.nn._scales import _MAPPINGS
from tensorgrove.nn._skipping import _skipping

Ran = Sequence[tuple[types.CodeType, dict[str, Any], bool]]
"""Each function's code and globals, and whether it ran within code that is vouched for."""
Globals = list[tuple[dict[str, Any], tuple[str, ...]]]
"""For each function of the user's, its globals and the names that it looks up."""

# Modules, with those below them, whose code computes from tensors and from the state that is
# guarded. The standard library's are those that the others call.
_KNOWN = """
    abc collections contextlib enum functools importlib inspect numbers os typing _collections_abc
    torch._VF torch._functorch.utils torch._jit_internal torch._refs torch._tensor
    torch.autograd.function torch.autograd.grad_mode torch.backends torch.compiler torch.cuda
    torch.distributions torch.functional torch.fx.experimental.symbolic_shapes torch.jit._trace
    torch.nn.functional torch.nn.modules torch.nn.parameter torch.nn.utils.parametrize
    torch.overrides torch.utils._config_module torch.utils._contextlib
    tensorgrove._base._settings tensorgrove._containers tensorgrove._methods
    tensorgrove._tensorclass tensorgrove.compat tensorgrove.envs._policies tensorgrove.nn
    tensorgrove._values tensorgrove.specs tensorgrove.utils
""".split()  # noqa: SIM905
_KNOWN_OF_TORCHRL = """
    torchrl._utils torchrl.data.tensor_specs torchrl.envs.utils torchrl.modules.distributions
    torchrl.modules.models.exploration torchrl.modules.models.models torchrl.modules.models.utils
    torchrl.modules.tensordict_module.actors torchrl.modules.tensordict_module.common
    torchrl.modules.tensordict_module.exploration torchrl.modules.tensordict_module.probabilistic
    torchrl.modules.tensordict_module.rnn torchrl.modules.tensordict_module.sequence
""".split()  # noqa: SIM905
# Only code that is vouched for may call these. Like the others, they read no global variable that
# could change a result, except for the settings below.
_OF_UPDATES = """
    dataclasses logging torch._compile torch._dynamo torch._export.utils torch._functorch torch._ops
    torch.accelerator torch.autograd torch.fx torch.jit torch.nn._reduction torch.nn.utils
    torch.optim torch.utils._foreach_utils torch.utils._pytree tensorgrove._patches tensorgrove.data
    torchrl.objectives
""".split()  # noqa: SIM905
_TORCHRL_RELEASES = ("0.14.", "0.15.")

# These reach a tensor's values without an operator.
_RAW_METHODS = {
    "__array__",
    "__dlpack__",
    "_to_dlpack",
    "apply_",
    "map2_",
    "map_",
    "numpy",
    "tolist",
}
# Python and torch call these by themselves.
_IMPLICIT_NAMES = {"__call__", "forward"}
_ADVICE = "If it has no side effects, wrap it in tensorgrove.nn.capture"


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{each}.") for each in packages)


@functools.cache
def _is_known(module: str) -> bool:
    release = getattr(sys.modules.get("torchrl"), "__version__", None) or ""
    known = [*_KNOWN, *(_KNOWN_OF_TORCHRL if release.startswith(_TORCHRL_RELEASES) else ())]
    return module == "torch" or _is_within(module, known)


@functools.cache
def _is_library(module: str) -> bool:
    return _is_known(module) or _is_within(module, _OF_UPDATES)


def _module_of(names: dict[str, Any]) -> str:
    return str(names.get("__name__"))


def _objection_to(function: Any) -> str:
    """For a compiled function whose effect or result a replay would lose."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    owner = getattr(function, "__objclass__", owner)
    cls = owner if isinstance(owner, type) else type(owner)
    if name in _RAW_METHODS and (issubclass(cls, torch.Tensor) or cls in torch.Tensor.__mro__):
        return f"it calls .{name}()"
    if issubclass(cls, torch.Generator) and name != "initial_seed":
        return f"it calls a generator's {name}()"
    if issubclass(cls, random.Random.__mro__[1]):
        return "it draws from Python's random"
    module = getattr(function, "__module__", None)
    is_effect = module == "time" or (module, name) in {("builtins", "print"), ("_warnings", "warn")}
    return f"it calls {name}()" if is_effect else ""


def review_code(ran: Ran, called: Iterable[Any]) -> str:
    """Judges the functions that ran, and the compiled ones that they called."""
    for code, names, is_vouched in ran:
        if not is_vouched and not _is_known(_module_of(names)):
            name = getattr(code, "co_qualname", code.co_name)
            return f"{name} ({code.co_filename}:{code.co_firstlineno}) is not known code. {_ADVICE}"
    return next(filter(None, map(_objection_to, called)), "")


def _settings() -> list[Any]:
    """The state of the process that library code reads."""
    hooks = ("forward", "forward_pre", "backward", "backward_pre")
    recurrent = sys.modules.get("torchrl.modules.tensordict_module.rnn")
    return [
        *(_aggregation, dispatching, _interaction, _skipping, _MAPPINGS),
        *(global_hooks(kind, "capture") for kind in hooks),
        *optimizer_hooks(),
        torch.distributions.Distribution,
        getattr(recurrent, "recurrent_mode_state_manager", None),
    ]


def _names_in(codes: Iterable[types.CodeType]) -> set[str]:
    return {name for it in codes for name in (*it.co_names, *it.co_consts) if type(name) is str}


def state_read_by(ran: Ran) -> tuple[set[str] | None, Globals, list[Any], set[str]]:
    """The names that the code may look up, the user's globals, the settings, and the user's names.

    The names are None if only library code ran. They include "*" if any might be computed.
    """
    users = [(code, names) for code, names, _ in ran if not _is_library(_module_of(names))]
    own = [(names, code.co_names) for code, names in users]
    if not own:
        return None, [], _settings(), set()
    found = _names_in(code for code, _, _ in ran)
    if any({"getattr", "vars", "__dict__"}.intersection(used) for _, used in own):
        found.add("*")
    return found | _IMPLICIT_NAMES, own, _settings(), _names_in(code for code, _ in users)


def may_use_gradients(ran: Ran) -> bool:
    """Whether the code has any of the names by which a tensor's gradient is reached."""
    names = _names_in(code for code, _, _ in ran)
    return not names.isdisjoint(("grad", "_grad", "zero_grad", "backward", "run_backward"))


def adam_groups(stepped: Iterable[Any], ran: Ran) -> list[tuple[Any, ...]]:
    """The parameter groups of torch's Adam and AdamW among `stepped`, whose rates replays can read.

    Each is its dict, its parameters with their step counts, both betas, and the decoupled decay.
    """
    if any("lr" in code.co_consts and not _is_library(_module_of(names)) for code, names, _ in ran):
        return []
    optimizers = {id(it): it for it in stepped if type(it) in (torch.optim.Adam, torch.optim.AdamW)}
    found = []
    for optimizer in optimizers.values():
        for group in optimizer.param_groups:
            steps = [(it, optimizer.state.get(it, {}).get("step")) for it in group["params"]]
            decay = group["weight_decay"] if group["decoupled_weight_decay"] else 0
            numbers = (*group["betas"], decay)
            if isinstance(group["lr"], float) and all(
                isinstance(it, int | float) for it in numbers
            ):
                counted = [pair for pair in steps if isinstance(pair[1], torch.Tensor)]
                found.append((group, counted, *map(float, numbers)))
    return found


def _is_pure(function: Any) -> bool:
    """Whether a compiled callable is torch's, or only passes its call on."""
    if isinstance(function, (functools.partial, weakref.ref)):
        return True
    owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return True
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", None)
    is_listed = str(module).partition(".")[0] in ("torch", "math", "_operator", "operator")
    return is_listed and not _objection_to(function) and "Script" not in type(function).__name__


def review_state(callables: Iterable[Any], classes: Iterable[type], own: Globals) -> str:
    """Judges the objects that the code can reach, since the hook misses some compiled calls.

    `classes` are those of the objects, and `own` is from `state_read_by`.
    """
    for function in callables:
        if not _is_pure(function):
            return f"{function!r} is not known code. {_ADVICE}"
    names = {name for _, used in own for name in used if not name.startswith("_")}
    for cls in classes:
        if str(getattr(cls, "__module__", "")).startswith("numpy.random") and names & {*dir(cls)}:
            return "it may draw from NumPy's random"
    return ""
