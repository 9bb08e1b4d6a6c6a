"""Runs any compiled container method inside a graph that Dynamo is tracing.

Traced code encodes the arguments. One graph node decodes them into real containers, over whatever
tensors the compiler hands it, and runs the C++. It returns the new tensors, and a token for the
rest of its outcome: the encoded result and changes, or the error. Traced code then decodes that.
"""

import itertools
import threading
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _settings
from tensorgrove._base._torch_private import private
from tensorgrove._compile import encoding, registry, sizes, views
from tensorgrove._compile.aliases import owner_of, sync_aliases
from tensorgrove._compile.encoding import Encoded, Scope
from tensorgrove._compile.registry import COMPILED

_graph_break = private("torch._dynamo:graph_break", "compiling a tensordict")

# Errors that depend on structure alone. Any other may be raised only because tensors are fake.
_STRUCTURAL = (KeyError, IndexError, ValueError, AttributeError)

# Methods that compare non-tensor data with their arguments.
_COMPARING = ("__eq__", "__ne__")
# Methods that repeat a shared object for each row, and so need a fixed number of rows.
_SPREADING = ("unsqueeze", "expand", "expand_as", "broadcast_to")
_WRITING_ROWS = ("__setitem__", "set_at_", "update_at_", "copy_at_")


class _Tracing(threading.local):
    """Whether the node's next run is the one during tracing, which must report its outcome."""

    is_next = False


_tracing = _Tracing()
_outcomes: list[Encoded] = []
_tokens: dict[str, int] = {}
_calls = itertools.count()
_failed: set[int] = set()


@torch.compiler.assume_constant_result
def _begin_call() -> int:
    """Marks the node's next run as the one during tracing, and numbers the call."""
    _tracing.is_next = True
    return next(_calls)


@torch.compiler.assume_constant_result
def _outcome_of(token: int) -> Encoded:
    return _outcomes[token]


def _state(td: Any) -> tuple[Any, ...]:
    members = (td._stack_state or (0, ()))[1]
    return td._entries, members, td._payload, (td._batch, td._names, td._device, td._locked)


def _fingerprint(state: tuple[Any, ...]) -> tuple[Any, ...]:
    """Compare only two taken at one time: a symbolic size prints differently once fixed."""
    entries, members, payload, header = state
    parts = [id(part) for part in (*entries.values(), *members, *(payload or ()))]
    return list(entries), parts, type(payload), str(header)


def _change(name: str, td: Any, before: tuple[Any, ...], scope: Scope) -> Encoded | None:
    if td._alias_of is not None:
        return None
    old, new = before[2] or (), td._payload or ()
    is_reshaped = str(before[3][0]) != str(td._batch)
    is_written = type(old) is not type(new) or list(map(id, old)) != list(map(id, new))
    has_new_objects = is_reshaped or name == "_initialise_non_tensor"
    if is_written and not has_new_objects and any(td is leaf for leaf in scope.seen_by_others):
        scope.unsupported = "it writes to non-tensor data that other containers may share"
    return encoding.encode_state(td, scope, with_objects=is_written or is_reshaped)


def _call_compiled(name: str, arguments: Encoded, scope: Scope) -> Encoded:
    args, kwargs = encoding.decode(arguments, scope)
    given = [(td, _state(td)) for td in scope.containers]
    outer, registry.rebuilt.waiting = registry.rebuilt.waiting, []
    try:
        result = COMPILED[name](*args, **kwargs)
        changes = tuple(
            (at, _change(name, td, before, scope))
            for at, (td, before) in enumerate(given)
            if _fingerprint(_state(td)) != _fingerprint(before)
        )
        encoded_result = encoding.encode(result, scope)
        rebuilt = tuple(encoding.position_of(td, scope) for td in registry.rebuilt.waiting)
    finally:
        registry.rebuilt.waiting = outer
    if scope.unsupported is not None:
        raise TypeError(scope.unsupported)
    is_scoped = isinstance(result, _C.Container) and result._pending is not None
    return ("result", encoded_result, changes, tuple(at for at in rebuilt if at >= 0), is_scoped)


def _failure(error: BaseException) -> Encoded:
    if isinstance(error, encoding.ObjectNeeded):
        return ("needs objects", "it compares objects")
    reason = str(error.args[0]) if error.args else type(error).__name__
    if type(error) in _STRUCTURAL:
        return ("error", reason, _STRUCTURAL.index(type(error)))
    return ("eager", reason.partition("\n")[0])


@torch.compiler.allow_in_graph
def _run(name: str, number: int, arguments: Encoded, values: list[Any]) -> tuple[Any, ...]:
    is_tracing, _tracing.is_next = _tracing.is_next, False
    if number in _failed and not is_tracing:
        return (-1,)  # Traced code has retried the call, or runs it eagerly.
    scope = Scope(is_node=True)
    scope.fixes_batch = name in _SPREADING
    scope.values = list(values)
    for position, value in reversed(list(enumerate(values))):
        if isinstance(value, torch.Tensor):
            scope.known[id(value)] = ("value", position)
    try:
        outcome = _call_compiled(name, arguments, scope)
        made = scope.values[len(values) :]
        if not is_tracing:
            return (-1, *made)
        if sizes.has_sizes_absent_from(made):
            raise TypeError("its control flow depends on the values in a tensor")
        if not made:
            sizes.forget_new_sizes()
    except (Exception, encoding.ObjectNeeded) as error:
        if not is_tracing:
            raise  # The graph was made for a call that succeeds.
        _failed.add(number)
        sizes.forget_new_sizes()
        outcome, made = _failure(error), []
    if repr(outcome) not in _tokens:
        _tokens[repr(outcome)] = len(_outcomes)
        _outcomes.append(outcome)
    return (_tokens[repr(outcome)], *made)


def _run_in_graph(name: str, arguments: Any, scope: Scope) -> Encoded:
    encoded = encoding.encode(arguments, scope)
    if scope.unsupported is not None:
        return ("eager", scope.unsupported)
    outputs = _run(name, _begin_call(), encoded, scope.values)
    scope.values = scope.values + list(outputs[1:])
    outcome: Encoded = _outcome_of(outputs[0])
    return outcome


def run_eagerly(name: str, args: Any, kwargs: Any, reason: str) -> Any:
    """Breaks the graph, or under `fullgraph` raises."""
    _graph_break(msg=f"tensorgrove cannot trace {name} here: {reason}")
    return COMPILED[name](*args, **kwargs)


def _link_views(name: str, args: Any, kwargs: Any, result: Any, unplaced: list[Any]) -> None:
    sources, places = views.leaves_of(args[0]), call("_places", name, args, kwargs)
    for leaf, place in zip(views.leaves_of(result), places, strict=True):
        if place[0] >= 0 and any(leaf is each for each in unplaced):
            encoding.link_view(leaf, sources[place[0]], place[1], place[2])


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Traces a call of the compiled method `name`."""
    _settings.current()  # makes the graph guard on the settings
    reveals_rows = name in _COMPARING
    reveals_shared = reveals_rows or name in _WRITING_ROWS
    scope = Scope(is_node=False, reveals_shared=reveals_shared, reveals_rows=reveals_rows)
    outcome = _run_in_graph(name, (args, kwargs), scope)
    if outcome[0] == "needs objects":
        scope = Scope(is_node=False, reveals_shared=True, reveals_rows=True)
        outcome = _run_in_graph(name, (args, kwargs), scope)
    if outcome[0] == "error":
        raise _STRUCTURAL[outcome[2]](outcome[1])
    if outcome[0] != "result":
        return run_eagerly(name, args, kwargs, outcome[1])

    _, encoded_result, changes, rebuilt, is_scoped = outcome
    for position, state in changes:
        if state is not None:
            encoding.decode_state(scope.containers[position], state, scope)
    for position, _ in changes:
        sync_aliases(scope.containers[position])
    result = encoding.decode(encoded_result, scope)
    if scope.unplaced and views.makes_views(name, args, kwargs):
        _link_views(name, args, kwargs, result, scope.unplaced)
    for position in rebuilt:
        scope.containers[position]._after_rebuild()
    if is_scoped and owner_of(result) is not owner_of(args[0]):
        result._pending = (args[0], name, args[1:], kwargs)
    return result
