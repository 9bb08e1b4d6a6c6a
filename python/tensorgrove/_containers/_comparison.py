"""An assertion for tests that compare containers."""

from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._typing import NestedKey
from tensorgrove._values import _raw


def assert_close(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    intersection: bool = False,
    msg: str = "",
    prefix: NestedKey = (),
) -> bool:
    """`torch.testing.assert_close` for each pair of tensors. Returns True.

    Batch sizes and the values of non-tensor data are not compared.

    Args:
        intersection: compare the keys that both have. Otherwise any other is a KeyError.
        msg: is added to the error's message.
        prefix: is put before the key in that message.
    """

    def compare(left: Any, right: Any, path: tuple[Any, ...]) -> None:
        where = f"key {path}{msg and f' ({msg})'}"
        if isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor):
            is_ragged = left.is_nested or right.is_nested
            torch.testing.assert_close(
                left.unbind() if is_ragged else left.data,
                right.unbind() if is_ragged else right.data,
                rtol=rtol,
                atol=atol,
                equal_nan=equal_nan,
                msg=lambda detail: f"{where} does not match: {detail}",
            )
        elif _raw.is_nested(left) and _raw.is_nested(right):
            for key, left_part, right_part in _pairs(left, right, where, intersection):
                compare(left_part, right_part, (*path, *key))
        elif not (_raw.holds_objects(left) and _raw.holds_objects(right)):
            kinds = f"{type(left).__name__} and {type(right).__name__}"
            raise AssertionError(f"{where} does not match: it holds {kinds}")

    if not isinstance(actual, _C.Container) or not isinstance(expected, _C.Container):
        raise TypeError(
            f"assert_close compares tensordicts, not {type(actual).__name__} and "
            f"{type(expected).__name__}"
        )
    compare(actual, expected, (prefix,) if isinstance(prefix, str) else prefix)
    return True


def _pairs(
    left: Any, right: Any, where: str, intersection: bool
) -> list[tuple[tuple[str, ...], Any, Any]]:
    """The parts to compare, each after the key that leads to it."""
    # The members of a lazy stack may have keys and shapes of their own.
    if (stack := left._stack_state or right._stack_state) and left._batch == right._batch:
        members = [_C.Container.unbind(td, stack[0]) for td in (left, right)]
        return [((), one, other) for one, other in zip(*members, strict=True)]
    ours, theirs = _raw.entries(left), _raw.entries(right)
    if not intersection and ours.keys() != theirs.keys():
        raise KeyError(
            f"the keys differ under {where}: only the first has "
            f"{sorted(ours.keys() - theirs.keys())}, and only the second "
            f"{sorted(theirs.keys() - ours.keys())}"
        )
    return [((key,), ours[key], theirs[key]) for key in ours if key in theirs]
