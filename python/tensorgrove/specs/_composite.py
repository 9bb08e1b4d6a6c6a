"""The spec of a tensordict."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorgrove import _C, TensorDict, TensorDictBase, unravel_key
from tensorgrove._typing import DeviceLike, NestedKey, ShapeLike
from tensorgrove.specs._pickling import Picklable

if TYPE_CHECKING:
    from typing_extensions import Self

_NO_DEFAULT: Any = object()


class Keys(KeysView[NestedKey]):
    """A view of keys whose `in` accepts any form of a nested key, such as `("a", ("b",))`."""

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(unravel_key(key) if isinstance(key, tuple) else key)

    def __repr__(self) -> str:
        return f"Keys({list(self)})"


class Composite(Picklable, _C.CompositeBase):
    """Named specs whose shapes start with `shape`, given as a mapping or as keywords.

    Args:
        shape: the batch size of a value, in which -1 is a size that varies.
        data_cls: the class of a value, such as a tensorclass.
        names: those of the batch dimensions of a value.
    """

    _ARGUMENTS = ("shape", "device", "data_cls", "names")
    domain = "composite"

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

    def __getstate__(self) -> dict[str, Any]:
        own = {"entries": self.items(), "locked": self.locked, "member_dim": self._member_dim}
        return {**super().__getstate__(), **own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _C.CompositeBase.update(self, dict(state["entries"]))
        self._member_dim = state.get("member_dim")
        if state["locked"]:
            self.lock_()

    def __contains__(self, item: object) -> bool:
        """Whether a key is present, or a value is in the spec."""
        return self._has(item) if isinstance(item, (str, tuple)) else self.is_in(item)

    def __iter__(self) -> Iterator[NestedKey]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.items())

    def keys(self, include_nested: bool = False, leaves_only: bool = False) -> KeysView[NestedKey]:
        """A snapshot of the keys."""
        return Keys(dict(self._list_items(include_nested, leaves_only, True)))

    def items(
        self, include_nested: bool = False, leaves_only: bool = False
    ) -> list[tuple[NestedKey, Any]]:
        """A snapshot of the keys with their specs."""
        items: list[tuple[NestedKey, Any]] = self._list_items(include_nested, leaves_only, False)
        return items

    def values(self, include_nested: bool = False, leaves_only: bool = False) -> list[Any]:
        """A snapshot of the specs."""
        return [spec for _, spec in self.items(include_nested, leaves_only)]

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
