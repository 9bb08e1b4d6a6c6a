"""What a replay buffer does to rows on their way in and out."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tensorgrove import NestedKey
from tensorgrove._base._undoing import undone_on_error


@dataclasses.dataclass(frozen=True)
class MultiStepTransform:
    """As a buffer's transform, makes its samples n-step transitions.

    Under "next", a row gets the entries of its last step and the discounted sum of the rewards.
    "steps_to_next_obs" counts the steps, which are fewer if the episode has no more, and "gamma" is
    the discount after them. The stored rows stay single steps.

    Args:
        n_steps: the most steps in a transition.
        gamma: the discount of one step.
        reward_keys: the rewards, under "next". Each also stays as it was, as "original_reward".
        done_key: the flag under "next" that ends an episode. By default "done".
    """

    n_steps: int
    gamma: float
    _: dataclasses.KW_ONLY
    reward_keys: Sequence[NestedKey] | None = None
    done_key: NestedKey | None = None

    def __call__(self, data: Any) -> Any:
        raise TypeError(
            "MultiStepTransform reads the storage, so give it to the buffer itself, as `transform` "
            "or with `append_transform`"
        )


@dataclasses.dataclass(frozen=True)
class Chain:
    """Transforms in order, each with whether its two directions are swapped."""

    members: tuple[tuple[Any, bool], ...] = ()

    def steps(self, *, writes: bool) -> list[Any]:
        """The functions for data that is written, or for samples."""
        functions = [
            transform if writes == is_inverted else getattr(transform, "inv", None)
            for transform, is_inverted in self.members
            if not isinstance(transform, MultiStepTransform)
        ]
        return [each for each in functions[:: -1 if writes else 1] if each is not None]

    def _modules(self) -> Iterator[tuple[str, torch.nn.Module]]:
        """Each with the prefix of its state, which is the one that it has in TorchRL's saves."""
        for at, (transform, _) in enumerate(self.members):
            is_whole_chain = len(self.members) == 1 and hasattr(transform, "transforms")
            if isinstance(transform, torch.nn.Module):
                yield "" if is_whole_chain else f"transforms.{at}.", transform

    def state_dict(self) -> dict[str, Any]:
        return {
            prefix + key: value
            for prefix, module in self._modules()
            for key, value in module.state_dict().items()
        }

    @contextlib.contextmanager
    def loading(self, state: Mapping[str, Any]) -> Iterator[None]:
        """Loads `state`, and undoes that if it does not fit or if the block raises."""
        with undone_on_error([module for _, module in self._modules()]):
            for prefix, module in self._modules():
                keys = [key for key in state if key.startswith(prefix)]
                if keys:
                    module.load_state_dict({key.removeprefix(prefix): state[key] for key in keys})
            yield
