"""The lists of a container's rows. `bindings/runtime/row_list.h` says how they are made."""

from typing import Any

from tensorgrove import _C
from tensorgrove._base._torch_private import pytree


class RowList(list[Any]):
    """A list that knows the stack whose rows it has, until it is changed."""

    _stack: Any = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (list(self),)


def _unlinking(name: str) -> Any:
    def method(self: RowList, *args: Any, **kwargs: Any) -> Any:
        self._stack = None
        return getattr(list, name)(self, *args, **kwargs)

    return method


def members_of(stack: Any) -> list[Any]:
    """The members of a lazy stack."""
    members: list[Any] = _C.row_list(stack)
    return members


def register(cls: type[RowList]) -> None:
    _C.register_class(cls.__name__, cls)
    _C.recycle_rows_of(cls)
    pytree.register_pytree_node(
        cls, lambda values: (list(values), None), lambda values, _: list(values)
    )


for _name in (
    *("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
):
    setattr(RowList, _name, _unlinking(_name))
register(RowList)
