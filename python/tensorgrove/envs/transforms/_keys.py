"""Transforms that add, drop and rename entries."""

from __future__ import annotations

from tensorgrove import NestedKey, unravel_key_list
from tensorgrove.envs.transforms._base import Keys, as_keys
from tensorgrove.envs.transforms._compiled import Compiled


def _given_keys(keys: tuple[NestedKey, ...]) -> list[NestedKey]:
    try:
        return unravel_key_list(keys)
    except KeyError:
        raise RuntimeError(f"each key must be a string or a tuple of them, got {keys}") from None


class RenameTransform(Compiled):
    """Moves entries to other keys, or with `create_copy`, stores them under both."""

    def __init__(
        self,
        in_keys: Keys,
        out_keys: Keys,
        in_keys_inv: Keys = None,
        out_keys_inv: Keys = None,
        create_copy: bool = False,
    ) -> None:
        self._configure(in_keys, out_keys, in_keys_inv, out_keys_inv, create_copy=create_copy)


class SelectTransform(Compiled):
    """Drops all outputs but the given ones and the state. By default rewards and flags stay."""

    _MUTABLE = ("selected_keys",)

    def __init__(
        self, *selected_keys: NestedKey, keep_rewards: bool = True, keep_dones: bool = True
    ) -> None:
        self._configure(
            selected_keys=_given_keys(selected_keys),
            keep_reward_keys=keep_rewards,
            keep_done_keys=keep_dones,
        )


class ExcludeTransform(Compiled):
    """Drops the given outputs, or with `inverse`, inputs."""

    _MUTABLE = ("excluded_keys",)

    def __init__(self, *excluded_keys: NestedKey, inverse: bool = False) -> None:
        self._configure(excluded_keys=_given_keys(excluded_keys), inverse=inverse)


class CatTensors(Compiled):
    """Concatenates entries; by default, all observations that are vectors.

    Args:
        del_keys: drop the parts.
        unsqueeze_if_oor: give a part that lacks `dim` that dimension.
        sort: take the parts in alphabetical order, not as given.
    """

    def __init__(
        self,
        in_keys: Keys = None,
        out_key: NestedKey = "observation_vector",
        dim: int = -1,
        *,
        del_keys: bool = True,
        unsqueeze_if_oor: bool = False,
        sort: bool = True,
    ) -> None:
        if in_keys is None and dim != -1:
            raise ValueError("CatTensors needs in_keys for any other dim than -1")
        keys = as_keys(in_keys)
        if sort:
            keys.sort(key=lambda key: (key,) if isinstance(key, str) else key)
        self._configure(
            keys, [out_key], dim=dim, _del_keys=del_keys, unsqueeze_if_oor=unsqueeze_if_oor
        )

    @property
    def keys_to_exclude(self) -> list[NestedKey]:
        """Those of the `in_keys` that `del_keys` drops."""
        return [key for key in self.in_keys if key not in self.out_keys]
