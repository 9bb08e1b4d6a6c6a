"""The lists of a container's rows. `bindings/runtime/row_list.h` says how they are made."""

import dis
import functools
import sys
from types import CodeType
from typing import Any

from tensorgrove import _C
from tensorgrove._base._torch_private import pytree


def _call_site() -> tuple[CodeType, int]:
    """The instruction outside this package that is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tensorgrove":
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


@functools.lru_cache(256)
def _only_adds_an_index(code: CodeType, start: int, end: int) -> bool:
    """Whether the instructions between those two push one value, and touch nothing below it."""
    depth = 0
    for each in dis.get_instructions(code):
        if start < each.offset < end and each.opname not in ("EXTENDED_ARG", "NOP"):
            if each.opcode in dis.hasjrel or each.opcode in dis.hasjabs:
                return False
            depth += dis.stack_effect(each.opcode, each.arg)
            if depth < 1:
                return False
    return depth == 1


class RowList(list[Any]):
    """A list that knows the stack whose rows it has, until it is changed."""

    _stack: Any = None

    def _note_site(self) -> None:
        self._site = _call_site()

    def _was_only_subscripted(self) -> bool:
        """Any code that has had the list may have changed it behind its methods, as heapq does."""
        (code, start), (now, end) = vars(self).get("_site", (None, 0)), _call_site()
        return now is code and _only_adds_an_index(now, start, end)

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
