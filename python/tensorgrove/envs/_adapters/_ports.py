"""The declarations of where an adapter's entries lie in its simulator's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorgrove import NestedKey
from tensorgrove.specs import Composite

Route = tuple[Any, ...]
"""The way to a value. Each item is called on the value so far if it can be, and else indexes it."""


@dataclass(frozen=True)
class Item:
    """In a route, one item of a sequence that must have the length `out_of`."""

    position: int
    out_of: int


@dataclass(frozen=True)
class Choices:
    """At the end of a route, says that the value is an array of choices with that `shape`.

    Choice `i` of a row has `counts[i]` options, numbered from `starts[i]`. The entry counts them
    from zero, or is one-hot.
    """

    shape: tuple[int, ...]
    counts: list[int]
    starts: list[int]
    one_hot: bool


@dataclass(frozen=True)
class Output:
    """Where an observation, a reward or a flag comes from.

    A value may be a number, a list, a NumPy or JAX array, or a tensor, which keeps its gradient.
    It must have its spec's shape, but may lack a last size of one, and a list may be flat.
    It is cast to the spec's dtype, and must fit if that holds integers. For a NonTensor spec in a
    batch, it is a sequence with an object for each row.

    Args:
        route: for the whole entry.
        agents: or one for each agent. They are stacked after the batch dimensions, lazily if
            their specs differ in shape. None stands for an agent that has no such entry.
        optional: a value that is None, or whose key is missing, is zero.
        summed: add it up over skipped frames, as rewards are.
        detached: of a tensor, copy only the numbers to the CPU.
    """

    route: Route = ()
    agents: Sequence[Route | None] | None = None
    optional: bool = False
    summed: bool = False
    detached: bool = False


@dataclass(frozen=True)
class Input:
    """How an action or a state goes to the simulator: by default as a new NumPy array.

    Choices become positions, and a single one an int. One that is out of range or that the spec's
    mask forbids is an error, as is any wrong shape.

    Args:
        per_agent: as a list, split after the batch dimensions.
        as_tensor: as a new tensor, which keeps its gradient.
        bounded: a number outside the spec's bounds is an error too.
        finite: and so are NaN and infinity.
        functions: applied in turn to the result.
        advice: a sentence to add to the error for a wrong shape.
    """

    per_agent: bool = False
    as_tensor: bool = False
    bounded: bool = False
    finite: bool = False
    functions: tuple[Callable[[Any], Any], ...] = ()
    advice: str = ""


@dataclass(frozen=True)
class Ports:
    """All that the compiled base of an adapter knows of its simulator.

    Args:
        outputs: rewards and flags are not read after a reset, unless `allow_done_after_reset` asks
            for the flags. A flag that is left out is derived from the others.
        inputs: the arguments of a step, in order.
        masks: for an action, the observation that says which of its options are allowed.
        frame_skip: step the simulator this often, or until a row is done.
        copies: false if the simulator never touches an array again that it has returned.
        direct_step: a method such as "_env.step" to call in place of `_simulate`, so that none of
            the adapter's Python code runs. It is not used while there are info readers.
        direct_reset: the same for `_restart`, and always used. It gets only the keywords of
            `reset`, and must return a pair, as in Gymnasium.
        arguments: those of a step, if they are not just the inputs: nested dicts and tuples in
            which each number stands for that input.
        specs: what the ports go by in place of the environment's specs, such as
            "full_action_spec". A subclass can then change the latter and override `_step`.
        needs_resets: a row that has finished must be reset before it is stepped again, because
            the simulator would restart it unasked.
        reads_infos: while the adapter's `info_dict_reader` is not empty, each output is replaced
            by `_read_infos(result, output)`.
    """

    outputs: dict[NestedKey, Output]
    inputs: dict[NestedKey, Input]
    masks: dict[NestedKey, NestedKey] = field(default_factory=dict)
    frame_skip: int = 1
    copies: bool = True
    direct_step: str | None = None
    direct_reset: str | None = None
    arguments: tuple[Any, ...] | None = None
    specs: Composite | None = None
    needs_resets: bool = False
    reads_infos: bool = False


Outputs = Mapping[NestedKey, Output | Route]
