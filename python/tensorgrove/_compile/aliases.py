"""Keeps a container and its aliases equal while Dynamo traces.

A tensorclass made by `from_tensordict` is an alias: it shares the entries of that tensordict, their
owner. To Dynamo they are two objects. So traced code reads and writes the owner, and then copies
its state to the aliases that it knows of.
"""

from typing import Any


def owner_of(td: Any) -> Any:
    return td if td._alias_of is None else td._alias_of


def sync_aliases(td: Any) -> None:
    """Call this after the owner of `td` has changed."""
    owner = owner_of(td)
    if td is not owner and not any(alias is td for alias in owner._aliases):
        owner._aliases = (*owner._aliases, td)
    for alias in owner._aliases:
        alias._entries = owner._entries
        alias._batch = owner._batch
        alias._names = owner._names
        alias._device = owner._device
        alias._locked = owner._locked
