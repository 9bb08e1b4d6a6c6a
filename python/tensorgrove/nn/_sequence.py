"""Modules that run in turn on one tensordict."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from typing_extensions import Self

from tensorgrove import _C, LazyStackedTensorDict, NestedKey, TensorDictBase
from tensorgrove._base._calls import add_note
from tensorgrove.nn._base import TensorDictModuleBase
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._failures import explain_layer
from tensorgrove.nn._module import (
    TensorDictModule,
    check_inplace,
    may_run_compiled,
    members_of,
    plain_modules,
)
from tensorgrove.nn._skipping import can_skip, skip_existing
from tensorgrove.nn._wrappers import WrapModule

Steps = Sequence[tuple[str, Any]]
"""Modules with their names. Those in a list are named by position."""


def _as_step(module: Any) -> Any:
    if not TensorDictModuleBase.is_tdmodule_compatible(module):
        return WrapModule(module)
    if isinstance(module, torch.nn.Module):
        return module
    return WrapModule(module, in_keys=module.in_keys, out_keys=module.out_keys)


def _collect(modules: Any) -> torch.nn.ModuleList | torch.nn.ModuleDict:
    if isinstance(modules, (Mapping, torch.nn.ModuleDict)):
        return torch.nn.ModuleDict([(name, _as_step(each)) for name, each in modules.items()])  # type: ignore[arg-type]
    return torch.nn.ModuleList(map(_as_step, modules))


def chain_keys(modules: Iterable[Any]) -> tuple[list[NestedKey], list[NestedKey]]:
    """The in_keys and out_keys of `modules` run in turn."""
    return _C.chain_keys([(each.in_keys, each.out_keys) for each in modules])  # type: ignore[no-any-return]


def _dataflow(module: Any) -> Any:
    """The module's in_keys and out_keys; for a plain sequence, a list of those of its steps."""
    if type(module) is TensorDictSequential and module._selected_keys is None:
        return [_dataflow(step) for step in module]
    return module.in_keys, module.out_keys


def _run_where_possible(module: Any, td: Any, kwargs: dict[str, Any]) -> Any:
    if all(key in td for key in module.in_keys):
        return module(td, **kwargs)
    for member in td.tensordicts if isinstance(td, LazyStackedTensorDict) else ():
        result = _run_where_possible(module, member, kwargs)
        if result is not member:
            member.update(result, keys_to_update=module.out_keys)
    return td


class TensorDictSequential(TensorDictModule):
    """Runs modules in turn, each on the tensordict that the one before returned.

    Its `in_keys` are those that no earlier module writes.

    Args:
        modules: modules or functions of a tensordict; or one list or dict of them.
        partial_tolerant: whether to pass over a module that lacks an input. On a lazy stack, such a
            module runs on the members that have its inputs.
        selected_out_keys: the only results to keep.
        inplace: where the results go, as for `TensorDictModule`. None leaves that to the modules.
    """

    def __init__(
        self,
        *modules: Any,
        partial_tolerant: bool = False,
        selected_out_keys: Iterable[NestedKey] | None = None,
        inplace: bool | str | None = None,
    ) -> None:
        groups = (Mapping, MutableSequence, torch.nn.ModuleList, torch.nn.ModuleDict)
        steps = _collect(
            modules[0] if len(modules) == 1 and isinstance(modules[0], groups) else modules
        )
        in_keys, out_keys = chain_keys(steps._modules.values())
        super().__init__(steps, in_keys, out_keys)
        check_inplace(inplace)
        self.inplace = inplace
        self.partial_tolerant = partial_tolerant
        if selected_out_keys:
            self._select(selected_out_keys)

    @dispatch(auto_batch_size=False)
    def forward(
        self,
        tensordict: TensorDictBase,
        tensordict_out: TensorDictBase | None = None,
        **kwargs: Any,
    ) -> TensorDictBase:
        """Returns the tensordict that got the results."""
        if kwargs:
            raise RuntimeError(
                f"{type(self).__name__} takes the in_keys {self.in_keys} or tensordict_out as "
                f"keywords, got {list(kwargs)}"
            )
        return self._deliver(  # type: ignore[no-any-return]
            lambda td: self._run(self._steps(), td, {}), tensordict, tensordict_out
        )

    def _steps(self) -> Steps:
        return list(self._modules["module"]._modules.items())  # type: ignore[union-attr]

    def _run(self, steps: Steps, td: Any, kwargs: dict[str, Any]) -> Any:
        is_simple = not kwargs and may_run_compiled()
        is_tolerant = self.partial_tolerant
        for name, module in steps:
            try:
                if is_tolerant:
                    td = _run_where_possible(module, td, kwargs)
                elif not (is_simple and plain_modules.run(module, td)):
                    td = module(td, **kwargs)
            except Exception as error:
                if not is_dynamo_compiling():
                    self._add_note(error, name)
                raise
        return td

    def _add_note(self, error: Any, name: str) -> None:
        explain_layer(error)
        add_note(error, f"in module {name} of a {type(self).__name__}")

    def _deliver(self, run: Callable[[Any], Any], td: Any, out: Any) -> Any:
        """Runs on `td`, or on a copy of it if the results go elsewhere or only some are kept."""
        if skip_existing() and can_skip(td, self.in_keys, self.out_keys):
            return td
        keeps_all = self._selected_keys is None
        if out is None and self.inplace is None:
            if keeps_all:
                return run(td)
            keys = [*td.keys(True, True), *self.out_keys]
            return td.update(run(td.copy()), keys_to_update=keys)
        if out is None:
            out = td if self.inplace is True else self._new_output(td)
        result = run(td if out is td and keeps_all else td.copy())
        return out if result is out else out.update(result, keys_to_update=self.out_keys)

    def select_out_keys(self, *selected_out_keys: NestedKey) -> Self:
        """From now on, adds only these results to the input. Returns the sequence itself."""
        self._select(selected_out_keys)
        return self

    def select_subsequence(
        self,
        in_keys: Iterable[NestedKey] | None = None,
        out_keys: Iterable[NestedKey] | None = None,
    ) -> TensorDictSequential:
        """A sequence of the modules that can run on `in_keys` and are needed for `out_keys`.

        It shares them with this one. The keys default to those of this sequence.
        """
        wanted = self.out_keys if out_keys is None else out_keys
        return self._narrowed(_C.select_steps([_dataflow(each) for each in self], in_keys, wanted))

    def _narrowed(self, kept: dict[int, Any]) -> TensorDictSequential:
        return self._like(
            [
                (name, module._narrowed(kept[at]) if kept[at] else module)
                for at, (name, module) in enumerate(self._steps())
                if at in kept
            ]
        )

    def _like(self, steps: Steps) -> TensorDictSequential:
        """A sequence of `steps`, with the options of this one."""
        is_named = isinstance(self.module, torch.nn.ModuleDict)
        sequence = self._make([dict(steps)] if is_named else [module for _, module in steps], steps)
        sequence.partial_tolerant = self.partial_tolerant
        sequence.inplace = self.inplace
        return sequence

    def _make(self, arguments: list[Any], steps: Steps) -> TensorDictSequential:
        return type(self)(*arguments)

    def __len__(self) -> int:
        return len(self.module)

    def __iter__(self) -> Iterator[Any]:
        return iter([module for _, module in self._steps()])

    def __getitem__(self, index: int | slice | str) -> Any:
        if isinstance(index, slice):
            return self._like(self._steps()[index])
        return self.module[index] if isinstance(index, str) else self._steps()[index][1]

    def __setitem__(self, index: int | str, tensordict_module: Any) -> None:
        self._edit("__setitem__", index, _as_step(tensordict_module))

    def __delitem__(self, index: int | slice | str) -> None:
        self._edit("__delitem__", index)

    def insert(self, index: int, module: Any) -> None:
        """Adds a module before the one at `index`."""
        self._edit("insert", index, _as_step(module))

    def append(self, module: Any) -> Self:
        """Adds a module at the end. Returns the sequence itself."""
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> Self:
        """Adds modules at the end. Returns the sequence itself."""
        self._edit("extend", [_as_step(module) for module in modules])
        return self

    def _edit(self, method: str, *args: Any) -> None:
        """Tries the change on a copy first, so that one which is refused changes nothing."""
        trial = _collect(self.module)
        getattr(trial, method)(*args)
        self._adopt(list(trial._modules.values()))
        getattr(self.module, method)(*args)

    def _adopt(self, modules: list[Any]) -> None:
        """Takes the keys of what are about to be the modules, or refuses them."""
        in_keys, out_keys = chain_keys(modules)
        if lost := [key for key in self._selected_keys or () if key not in out_keys]:
            raise ValueError(
                f"no module would write the selected out_keys {lost}. Call reset_out_keys() first."
            )
        self._in_keys, self._out_keys = in_keys, out_keys


plain_modules.add_sequence(members_of(TensorDictSequential))
