"""Checks the arguments with which a batch is made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorgrove.envs.env_creator import EnvCreator

# TorchRL's options for its buffers, which are accepted and have no effect.
_IGNORED = {
    *("allow_step_when_done", "auto_wrap_envs", "consolidate", "memmap", "metadata_from_workers"),
    *("non_blocking", "num_threads", "pin_memory", "policy_proof", "serial_for_single"),
    *("share_individual_td", "shared_memory", "use_buffers"),
}


def refuse_unknown(caller: str, keywords: Mapping[str, Any]) -> None:
    if unknown := sorted(keywords.keys() - _IGNORED):
        raise TypeError(f"{caller} got unexpected keyword arguments {unknown}")


def for_each(name: str, given: Any, count: int) -> list[Any]:
    if not isinstance(given, Sequence):
        return [given] * count
    if len(given) != count:
        raise RuntimeError(f"{name} has {len(given)} items, but there are {count} environments")
    return list(given)


def shares_statistics(function: Any) -> bool:
    return isinstance(function, EnvCreator) and bool(function._shared)


def refuse_shared_statistics(functions: list[Any]) -> None:
    if any(map(shares_statistics, functions)):
        raise ValueError(
            "Ray's actors cannot share the running statistics of an EnvCreator. Give each its own "
            "with share_memory=False, or put the transform around the batch."
        )
