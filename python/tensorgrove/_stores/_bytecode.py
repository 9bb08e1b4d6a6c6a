"""What a running statement does with a value, as far as its bytecode shows."""

from __future__ import annotations

import bisect
import dis
import functools
from types import CodeType, FrameType
from typing import NamedTuple

Site = tuple[CodeType, int]
"""An instruction, by its code and its offset."""

_PREFIXES = ("EXTENDED_ARG", "NOP", "PRECALL")
_COLLECTING = ("BUILD_", "DICT_MERGE", "LIST_APPEND", "LIST_EXTEND")
_ASSIGNING = ("STORE_", "DELETE_")
# An interactive session prints the result of a statement, which a script would pop.
_DROPPING = ("POP_TOP", "PRINT_EXPR", "INTRINSIC_PRINT")


class _Instruction(NamedTuple):
    offset: int
    name: str
    stack_effect: int
    jumps: bool


@functools.lru_cache(256)
def _instructions(code: CodeType) -> list[_Instruction]:
    """Each is merged with its prefixes, at which a frame may say that it is."""
    found, offset, effect = [], None, 0
    for each in dis.get_instructions(code):
        offset = each.offset if offset is None else offset
        effect += dis.stack_effect(each.opcode, each.arg)
        if each.opname not in _PREFIXES:
            name = each.argrepr if each.opname == "CALL_INTRINSIC_1" else each.opname
            jumps = each.opcode in dis.hasjrel or each.opcode in dis.hasjabs
            found.append(_Instruction(offset, name, effect, jumps))
            offset, effect = None, 0
    return found


def _position(instructions: list[_Instruction], offset: int) -> int:
    return bisect.bisect_right(instructions, offset, key=lambda each: each.offset) - 1


def is_operand(site: Site | None, frame: FrameType) -> bool:
    """Whether the value that `site` gave went straight to the instruction that `frame` is running.

    On its way it may be put in a list, a tuple or keywords, but not in a variable or another call.
    """
    if site is None or site[0] is not frame.f_code:
        return False
    instructions = _instructions(frame.f_code)
    start, now = _position(instructions, site[1]), _position(instructions, frame.f_lasti)
    depth = 1  # of the value on the stack
    for each in instructions[start + 1 : now]:
        depth += each.stack_effect
        if each.name.startswith(_COLLECTING):
            depth = max(depth, 1)
        if depth < 1 or each.jumps or each.name.startswith(_ASSIGNING):
            return False
    return start < now and depth + instructions[now].stack_effect <= 1


def drops_result(frame: FrameType) -> bool:
    """Whether nothing gets a result from the instruction that `frame` is running."""
    instructions = _instructions(frame.f_code)
    now = _position(instructions, frame.f_lasti)
    following = instructions[now + 1 : now + 2]
    is_popped = any(each.name in _DROPPING for each in following)
    return is_popped or instructions[now].name.startswith(_ASSIGNING)
