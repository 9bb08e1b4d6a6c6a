"""A function of tensors as a function of a tensordict."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from tensorgrove import _C, NestedKey, TensorDict, TensorDictBase
from tensorgrove._base._torch_private import global_hooks
from tensorgrove._values import _raw
from tensorgrove.nn._base import TensorDictModuleBase
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._failures import explain_module
from tensorgrove.nn._keys import as_keys
from tensorgrove.nn._skipping import can_skip, skip_existing

Keys = NestedKey | Sequence[NestedKey]

_MODULE_CALL = Module.__call__


def may_run_compiled() -> bool:
    """Whether nothing traces or skips calls of modules. Tracers of torch.fx replace `__call__`."""
    return not is_dynamo_compiling() and Module.__call__ is _MODULE_CALL and not skip_existing()


def check_inplace(inplace: object) -> None:
    if inplace not in (True, False, None, "empty"):
        raise ValueError(f'inplace must be True, False, None or "empty", got {inplace!r}')


class FastPathModule(TensorDictModuleBase):
    """The base of the classes whose calls `plain_modules` may run in C++."""

    _inherited_call = _MODULE_CALL

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A later base may have a `__call__` of its own, which ours must not bypass.
        cls._inherited_call = super().__call__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and may_run_compiled():
            result = plain_modules.call(self, args[0])
            if result is not NotImplemented:
                return result
        return super().__call__(*args, **kwargs)


def members_of(cls: type[FastPathModule], *names: str) -> dict[str, Any]:
    """The attributes of `cls` that its fast path skips: those of any call, and `names`."""
    of_any_call = ("forward", "__call__", "_call_impl", "_inherited_call")
    return {name: getattr(cls, name) for name in (*of_any_call, *names)}


class TensorDictModule(FastPathModule):
    """Calls `module` on the entries at `in_keys`, and stores its results at `out_keys`.

    It can be called with the tensors too, as `dispatch` describes. Public attributes that it lacks
    are looked up on `module`.

    Args:
        module: any callable. It returns one value, a tuple, or a mapping with the `out_keys`.
        in_keys: a dict from keywords to keys passes the entries by keyword.
        out_keys: the key "_" discards its result.
        out_to_in_map: False if that dict is from keys to keywords.
        inplace: True stores results in the input, False in a new tensordict, and "empty" in a new
            one with the input's batch size and device.
        method, method_kwargs: a method of `module` to call instead, and more arguments for it.
        strict: whether a missing entry is an error. By default it is passed as None.
        get_kwargs: arguments for the `get` of each entry, such as `as_padded_tensor`.
    """

    def __init__(
        self,
        module: Any,
        in_keys: Keys | Mapping[Any, NestedKey],
        out_keys: Keys,
        *,
        out_to_in_map: bool | None = None,
        inplace: bool | str | None = True,
        method: str | None = None,
        method_kwargs: dict[str, Any] | None = None,
        strict: bool = False,
        get_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(module, type) or (method is None and not callable(module)):
            raise ValueError(f"the module must be a callable object, got {module!r}")
        check_inplace(inplace)
        self._keywords: list[Any] | None = None
        if isinstance(in_keys, Mapping):
            sides = [list(in_keys), list(in_keys.values())]
            self._keywords, in_keys = reversed(sides) if out_to_in_map is False else sides
        elif out_to_in_map is not None:
            warnings.warn("out_to_in_map has no effect unless in_keys is a dict", stacklevel=2)
        self.in_keys = as_keys("in_keys", in_keys)
        self.out_keys = as_keys("out_keys", out_keys)
        if "_" in self.in_keys:
            warnings.warn('the key "_" discards a result, so it is no input', stacklevel=2)
        self.module = module
        self.inplace = inplace
        self.method = method
        self.method_kwargs = method_kwargs or {}
        self.strict = strict
        self._get_kwargs = get_kwargs or {}

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        *args: Any,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> TensorDictBase:
        """Returns the tensordict that got the results. Keyword arguments go on to `module`."""
        if args:
            raise ValueError(
                f"{self._name()} got {len(args)} positional arguments too many. "
                "Pass tensordict_out by keyword."
            )
        if skip_existing() and can_skip(tensordict, self.in_keys, self.out_keys):
            return tensordict
        result = self._call_on(tensordict, kwargs)
        if tensordict_out is None:
            tensordict_out = tensordict if self.inplace is True else self._new_output(tensordict)
        tensordict_out._write_outputs(self.out_keys_source, result)
        return tensordict_out

    def _new_output(self, td: TensorDictBase) -> TensorDictBase:
        return td.empty() if self.inplace == "empty" else TensorDict()

    def _call_on(self, td: TensorDictBase, kwargs: dict[str, Any]) -> Any:
        if self._get_kwargs:
            inputs = [_raw.unwrapped(td.get(key, None, **self._get_kwargs)) for key in self.in_keys]
        else:
            inputs = td._read_inputs(self.in_keys)
        if self.strict:
            self._require_inputs(td)
        args = inputs
        if self._keywords is not None:
            kwargs, args = {**kwargs, **dict(zip(self._keywords, inputs, strict=True))}, []
        function = self.module if self.method is None else getattr(self.module, self.method)
        try:
            return function(*args, **{**kwargs, **self.method_kwargs})
        except Exception as error:
            # A None passed for a missing entry is the likely cause.
            if "None" in str(error):
                self._require_inputs(td)
            if not is_dynamo_compiling():
                explain_module(error, function, self.in_keys, self.out_keys_source, inputs)
            raise

    def _require_inputs(self, td: TensorDictBase) -> None:
        for key in self.in_keys:
            try:
                td[key]
            except KeyError as error:
                raise KeyError(f"{self._name()} lacks an input. {error.args[0]}") from None

    def _name(self) -> str:
        inner = getattr(self.module, "__name__", type(self.module).__name__)
        return f"{type(self).__name__}({inner}, in_keys={self.in_keys}, out_keys={self.out_keys})"

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "module":
                raise
        return getattr(self.module, name)


_HOOKS = ("forward", "forward_pre", "backward", "backward_pre")

plain_modules = _C.PlainModules(
    members_of(TensorDictModule, "in_keys", "out_keys_source"),
    [global_hooks(kind, "the fast path") for kind in _HOOKS],
)
"""The one test of whether compiled code may do a module's work, for sequences and rollouts too."""
plain_modules.add_layers({it: getattr(Module, it) for it in ("__call__", "_call_impl")})


class as_tensordict_module:
    """Decorates a function or a method of tensors, so that it is called as a `TensorDictModule`."""

    def __init__(self, *, in_keys: Keys, out_keys: Keys) -> None:
        self.in_keys = as_keys("in_keys", in_keys)
        self.out_keys = as_keys("out_keys", out_keys)

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        def of_owner(*inputs: Any, _owner: Any, **kwargs: Any) -> Any:
            return func(_owner, *inputs, **kwargs)

        is_method = "self" in inspect.signature(func).parameters
        inner = functools.wraps(func)(of_owner) if is_method else func
        module = TensorDictModule(inner, self.in_keys, self.out_keys)

        @functools.wraps(func)
        def routed(*args: Any, **kwargs: Any) -> Any:
            if is_method:
                return module(*args[1:], _owner=args[0], **kwargs)
            return module(*args, **kwargs)

        return routed
