"""Observes and resets some rows of an environment of IsaacLab, and leaves the others alone."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tensorgrove._base._optional import require
from tensorgrove.envs.libs._subprocess.isaac_rows import announcing, preserving


def _histories(manager: Any) -> list[Any]:
    names = ("_group_obs_term_history_buffer", "_group_obs_term_delay_buffer")
    groups = (group for name in names for group in getattr(manager, name, {}).values())
    return [buffer for group in groups for buffer in group.values()]


def _holders(core: Any) -> list[Any]:
    """The objects whose state moves on when the environment observes."""
    if (manager := getattr(core, "observation_manager", None)) is None:
        return [core]
    groups = getattr(manager, "_group_obs_class_term_cfgs", {}).values()
    modifiers = getattr(manager, "_group_obs_class_instances", ())
    return [*_histories(manager), *modifiers, *(term.func for group in groups for term in group)]


def _observe(core: Any) -> Any:
    if (manager := getattr(core, "observation_manager", None)) is None:
        # Since IsaacLab 3, the first of these adds the noise.
        return getattr(core, "_compute_observations", core._get_observations)()
    # Without the update, a term with a history would not show the present frame.
    return manager.compute(update_history=True) if _histories(manager) else manager.compute()


def _takes_mask(core: Any) -> bool:
    return "mask" in inspect.signature(core._reset_idx).parameters


@contextlib.contextmanager
def observing_before_resets(core: Any, take: Callable[[Any], None]) -> Iterator[None]:
    """Within it, the first reset of any rows is preceded by `take(observations)`.

    That must copy them. `cfg.compute_final_obs` is no substitute: it misses cameras, and the last
    frame of each history.
    """
    is_taken = False

    def observe(*args: Any, **kwargs: Any) -> None:
        nonlocal is_taken
        if not is_taken:
            is_taken = True
            with preserving(_holders(core), core.num_envs):
                take(_observe(core))

    def observe_if_due() -> None:
        if core.reset_buf.any():
            observe()

    with contextlib.ExitStack() as stack:
        # One that takes a mask runs inside a captured graph of Warp's kernels.
        if not _takes_mask(core):
            stack.enter_context(announcing(core, "_reset_idx", observe))
        # A task may override this to reset in a way of its own.
        if hasattr(core, "_reset_envs_from_buffer"):
            stack.enter_context(announcing(core, "_reset_envs_from_buffer", observe_if_due))
        yield


def reset_rows(
    core: Any, rows: torch.Tensor, seed: int | None, take: Callable[[Any], None]
) -> None:
    """Resets the rows that a mask picks, and hands the observations to `take`, which copies them.

    IsaacLab's own `reset` has no such option, or adds a frame to the history of every row.
    """
    ids, recorder = rows.nonzero().flatten(), getattr(core, "recorder_manager", None)
    if recorder is not None:
        recorder.record_pre_reset(ids)
    if seed is not None:
        core.seed(seed)
    if _takes_mask(core):
        core._reset_idx(require("warp", feature="IsaacLab", package="warp-lang").from_torch(rows))
    else:
        core._reset_idx(ids)
    core.scene.write_data_to_sim()
    core.sim.forward()
    if getattr(core, "has_rtx_sensors", False):
        for _ in range(core.cfg.num_rerenders_on_reset):
            core.sim.render()
    if recorder is not None:
        recorder.record_post_reset(ids)
    with preserving(_holders(core), core.num_envs, but=ids):
        take(_observe(core))


def restore_rows(
    core: Any, state: Any, ids: torch.Tensor, options: dict[str, Any], take: Callable[[Any], None]
) -> None:
    """The same, but to their `state`."""
    is_partial = len(ids) < core.num_envs
    with preserving(_holders(core) if is_partial else (), core.num_envs, but=ids):
        take(core.reset_to(state, env_ids=ids, **options)[0])
