"""The keys of modules. What a `forward` may need is plain Python, which Dynamo can trace."""

from collections.abc import MutableSequence
from typing import Any

from tensorgrove import NestedKey, unravel_key_list, unravel_key_to_tuple


def as_keys(name: str, keys: Any) -> list[NestedKey]:
    """A key or a list of keys as a new list. A tuple is one nested key."""
    if isinstance(keys, (str, tuple)):
        keys = [keys] if keys else []
    if not isinstance(keys, MutableSequence) or not all(map(unravel_key_to_tuple, keys)):
        raise ValueError(f"{name} must be a key or a list of keys, got {keys!r}")
    return unravel_key_list(keys)


def plain_key(key: NestedKey, suffix: str = "") -> NestedKey:
    """`unravel_key`, with `suffix` added to the last part."""
    parts = unravel_key_to_tuple(key)
    if not parts:
        raise TypeError(f"a key must be a string or a tuple of strings, got {key!r}")
    last = parts[-1] + suffix
    return (*parts[:-1], last) if len(parts) > 1 else last


def overlap(first: NestedKey, second: NestedKey) -> bool:
    """Whether the keys are equal, or one lies below the other."""
    pairs = zip(unravel_key_to_tuple(first), unravel_key_to_tuple(second), strict=False)
    return all(one == other for one, other in pairs)
