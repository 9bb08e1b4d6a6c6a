"""The spec of a tensordict."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorgrove import _C, TensorDict, TensorDictBase, unravel_key
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike
from tensorgrove.specs._base import Spec

if TYPE_CHECKING:
    from typing_extensions import Self

_NO_DEFAULT: Any = object()
LeafTest = Callable[[type], bool]

# The Composites on which `lock_` has also locked what they hold, by their `id`.
_holders: weakref.WeakValueDictionary[int, Composite] = weakref.WeakValueDictionary()


class Keys(KeysView[NestedKey]):
    """A view of keys whose `in` accepts any form of a nested key, such as `("a", ("b",))`."""

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(unravel_key(key) if isinstance(key, tuple) else key)

    def __repr__(self) -> str:
        return f"Keys({list(self)})"


class Composite(Spec, _C.CompositeBase):
    """Named specs whose shapes start with `shape`, given as a mapping or as keywords.

    Args:
        shape: the batch size of a value, in which -1 is a size that varies.
        data_cls: the class of a value, such as a tensorclass.
        names: those of the batch dimensions of a value.
        step_mdp_static: marks a value as one unit, for `keys` and the code that asks it.
    """

    _ARGUMENTS = ("shape", "device", "data_cls", "names")
    domain = "composite"
    step_mdp_static = False

    def __init__(
        self,
        specs: Mapping[Any, Any] | Composite | None = None,
        /,
        *,
        shape: ShapeLike | None = None,
        batch_size: ShapeLike | None = None,
        device: DeviceLike | None = None,
        data_cls: type | None = None,
        names: Sequence[str | None] | None = None,
        step_mdp_static: bool = False,
        **entries: Any,
    ) -> None:
        if shape is not None and batch_size is not None:
            raise TypeError("Composite takes a shape or a batch_size, not both")
        sizes = batch_size if shape is None else shape
        self._initialise(() if sizes is None else sizes, device)
        for source in (entries, {} if specs is None else specs):
            for key, spec in source.items():
                self[key] = spec
        self.data_cls = data_cls
        if names is not None:
            self.names = names
        if step_mdp_static:
            self.step_mdp_static = True

    def __getstate__(self) -> dict[str, Any]:
        own = {"entries": self.items(), "locked": self.locked, "member_dim": self._member_dim}
        return {**super().__getstate__(), **own}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        _C.CompositeBase.update(self, dict(state["entries"]))
        self._member_dim = state.get("member_dim")
        if state["locked"]:
            _C.CompositeBase.lock_(self)

    def __contains__(self, item: object) -> bool:
        """Whether a key is present, or a value is in the spec."""
        return self._has(item) if isinstance(item, (str, tuple)) else self.is_in(item)

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self.keys())

    def __len__(self) -> int:
        return self._size()

    def _levels(self, recurse: bool | None) -> list[Composite]:
        below = [] if recurse is False else self.values(True)
        return [self, *(spec for spec in below if isinstance(spec, Composite))]

    def lock_(self, recurse: bool | None = None) -> Self:
        """Freezes the keys, at every level unless `recurse` is false."""
        super().lock_(recurse)
        if recurse is not False:
            _holders.update({id(level): level for level in self._levels(recurse)})
        return self

    def unlock_(self, recurse: bool | None = None) -> Self:
        """Undoes `lock_` with the same `recurse`. Raises if a locked Composite holds a part."""
        freed = {id(level) for level in self._levels(recurse)}
        for holder in list(_holders.values()):
            is_outside = holder.locked and id(holder) not in freed
            if is_outside and not freed.isdisjoint(map(id, holder.values())):
                raise RuntimeError("Cannot unlock a part of a locked Composite: unlock that first")
        for level in freed:
            _holders.pop(level, None)
        super().unlock_(recurse)
        return self

    def _select(
        self,
        nested: bool,
        leaves_only: bool,
        is_leaf: LeafTest | None,
        keeps_units: bool,
        children_first: bool = False,
    ) -> list[tuple[NestedKey, Any]]:
        if is_leaf is None and not keeps_units:
            return list(self._list_items(nested, leaves_only, children_first))
        items: list[tuple[NestedKey, Any]] = []
        for key, spec in [] if keeps_units and self.step_mdp_static else self.items():
            is_level, below = isinstance(spec, Composite), []
            if nested and is_level:
                below = spec._select(nested, leaves_only, is_leaf, keeps_units, children_first)
                below = [(unravel_key((key, inner)), each) for inner, each in below]
            is_listed = not leaves_only or (is_leaf(type(spec)) if is_leaf else not is_level)
            is_unit = keeps_units and is_level and spec.step_mdp_static
            own = [(key, spec)] if is_listed or is_unit else []
            items += [*below, *own] if children_first else [*own, *below]
        return items

    def keys(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        *,
        is_leaf: LeafTest | None = None,
        step_mdp_static_only: bool = False,
    ) -> KeysView[NestedKey]:
        """A snapshot of the keys.

        Args:
            include_nested: list those of nested Composites too.
            leaves_only: leave out Composites, or else the specs whose class fails `is_leaf`.
            step_mdp_static_only: list a Composite with `step_mdp_static`, and nothing in it.
        """
        options = (include_nested, leaves_only, is_leaf, step_mdp_static_only)
        return Keys(dict(self._select(*options, children_first=True)))

    def items(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        *,
        is_leaf: LeafTest | None = None,
        step_mdp_static_only: bool = False,
    ) -> list[tuple[NestedKey, Any]]:
        """A snapshot of the keys with their specs, chosen as in `keys`."""
        return self._select(include_nested, leaves_only, is_leaf, step_mdp_static_only)

    def values(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        *,
        is_leaf: LeafTest | None = None,
        step_mdp_static_only: bool = False,
    ) -> list[Any]:
        """A snapshot of the specs, chosen as in `keys`."""
        items = self._select(include_nested, leaves_only, is_leaf, step_mdp_static_only)
        return [spec for _, spec in items]

    def pop(self, key: NestedKey, default: Any = _NO_DEFAULT) -> Any:
        """Removes the spec under `key` and returns it, or `default` if one is given."""
        if default is not _NO_DEFAULT and key not in self:
            return default
        spec = self[key]
        del self[key]
        return spec

    def separates(self, *keys: NestedKey, default: Any = None) -> Composite | None:
        """Moves the specs under `keys` to a new Composite, or gives None if there are none.

        A key that is missing gets the spec `default`, if there is one.
        """
        specs = {key: spec for key in keys if (spec := self.pop(key, default)) is not None}
        return Composite(specs, shape=self.shape, device=self.device) if specs else None

    def refine_names(self, *names: Any) -> Self:
        """Names unnamed dimensions in place. An ellipsis keeps the others."""
        model = TensorDict(batch_size=[1] * self.ndim, names=self.names)
        self.names = model.refine_names(*names).names
        return self

    def rand_update(self, td: TensorDictBase, *, shape: ShapeLike | None = None) -> TensorDictBase:
        """Writes a sample into `td`."""
        return td.update(self.rand(shape))

    def zeros_update(self, td: TensorDictBase, *, shape: ShapeLike | None = None) -> TensorDictBase:
        """Writes zeros into `td`."""
        return td.update(self.zero(shape))

    def ones_update(self, td: TensorDictBase, *, shape: ShapeLike | None = None) -> TensorDictBase:
        """Writes ones into `td`."""
        return td.update(self.one(shape))
