"""Runs any compiled container method inside a graph that Dynamo is tracing.

Traced code writes the arguments down as a plan. One graph node rebuilds real containers from that,
on whatever tensors the compiler hands it, and runs the real C++. It answers with new tensors and a
token that stands for everything else: the result and the containers that changed, or what went
wrong. Traced code then replays the answer.
"""

import itertools
import threading
from typing import Any

import torch

from tensorgrove import _C
from tensorgrove._base import _settings
from tensorgrove._base._torch_private import private
from tensorgrove._compile import plans, registry, sizes, views
from tensorgrove._compile.aliases import owner_of, sync_aliases
from tensorgrove._compile.plans import Plan, Scope
from tensorgrove._compile.registry import COMPILED

_graph_break = private("torch._dynamo:graph_break", "compiling a tensordict")

# Errors that structure alone decides. Any other may come of the tensors' being fake.
_STRUCTURAL = (KeyError, IndexError, ValueError, AttributeError)

# Methods that compare non-tensor data with their arguments.
_COMPARING = ("__eq__", "__ne__")
# Methods that give a shared value a place in each row, which needs the number of rows.
_SPREADING = ("unsqueeze", "expand", "expand_as", "broadcast_to")
_WRITING_ROWS = ("__setitem__", "set_at_", "update_at_", "copy_at_")


class _Question(threading.local):
    """Whether the node's next run is the one that Dynamo makes to learn its answer."""

    is_open = False


_question = _Question()
_answers: list[Plan] = []
_tokens: dict[str, int] = {}
_calls = itertools.count()
_failed: set[int] = set()


@torch.compiler.assume_constant_result
def _ask() -> int:
    """Opens the question, and gives the call a number of its own."""
    _question.is_open = True
    return next(_calls)


@torch.compiler.assume_constant_result
def _answer_of(token: int) -> Plan:
    return _answers[token]


def _state(td: Any) -> tuple[Any, ...]:
    members = (td._stack_state or (0, ()))[1]
    return td._entries, members, td._payload, (td._batch, td._names, td._device, td._locked)


def _fingerprint(state: tuple[Any, ...]) -> tuple[Any, ...]:
    """Compare only those taken together: a symbolic size prints otherwise once it is fixed."""
    entries, members, payload, header = state
    parts = [id(part) for part in (*entries.values(), *members, *(payload or ()))]
    return list(entries), parts, type(payload), str(header)


def _change(name: str, td: Any, before: tuple[Any, ...], scope: Scope) -> Plan | None:
    if td._body is not None:
        return None
    old, new = before[2] or (), td._payload or ()
    is_reshaped = str(before[3][0]) != str(td._batch)
    is_written = type(old) is not type(new) or list(map(id, old)) != list(map(id, new))
    has_new_cells = is_reshaped or name == "_initialise_non_tensor"
    if is_written and not has_new_cells and any(td is leaf for leaf in scope.seen_by_others):
        scope.obstacle = "it writes to non-tensor data that other containers may share"
    return plans.write_state(td, scope, with_text=is_written or is_reshaped)


def _outcome(name: str, arguments: Plan, scope: Scope) -> Plan:
    args, kwargs = plans.read(arguments, scope)
    given = [(td, _state(td)) for td in scope.containers]
    outer, registry.rebuilt.waiting = registry.rebuilt.waiting, []
    try:
        result = COMPILED[name](*args, **kwargs)
        changes = tuple(
            (at, _change(name, td, before, scope))
            for at, (td, before) in enumerate(given)
            if _fingerprint(_state(td)) != _fingerprint(before)
        )
        written = plans.write(result, scope)
        rebuilt = tuple(plans.position_of(td, scope) for td in registry.rebuilt.waiting)
    finally:
        registry.rebuilt.waiting = outer
    if scope.obstacle is not None:
        raise TypeError(scope.obstacle)
    is_scoped = isinstance(result, _C.Container) and result._pending is not None
    return ("result", written, changes, tuple(at for at in rebuilt if at >= 0), is_scoped)


def _failure(error: BaseException) -> Plan:
    if isinstance(error, plans.LookedAtObject):
        return ("look", "it compares objects")
    reason = str(error.args[0]) if error.args else type(error).__name__
    if type(error) in _STRUCTURAL:
        return ("error", reason, _STRUCTURAL.index(type(error)))
    return ("eager", reason.partition("\n")[0])


@torch.compiler.allow_in_graph
def _run(name: str, number: int, arguments: Plan, values: list[Any]) -> tuple[Any, ...]:
    is_asked, _question.is_open = _question.is_open, False
    if number in _failed and not is_asked:
        return (-1,)  # Another attempt does its work.
    scope = Scope(is_node=True)
    scope.pins_text = name in _SPREADING
    scope.values = list(values)
    for position, value in reversed(list(enumerate(values))):
        if isinstance(value, torch.Tensor):
            scope.known[id(value)] = ("value", position)
    try:
        answer = _outcome(name, arguments, scope)
        made = scope.values[len(values) :]
        if not is_asked:
            return (-1, *made)
        if sizes.has_sizes_absent_from(made):
            raise TypeError("its course depends on the values in a tensor")
        if not made:
            sizes.forget_new_sizes()
    except (Exception, plans.LookedAtObject) as error:
        if not is_asked:
            raise  # The graph was made for a call that succeeds.
        _failed.add(number)
        sizes.forget_new_sizes()
        answer, made = _failure(error), []
    if repr(answer) not in _tokens:
        _tokens[repr(answer)] = len(_answers)
        _answers.append(answer)
    return (_tokens[repr(answer)], *made)


def _cross(name: str, arguments: Any, scope: Scope) -> Plan:
    plan = plans.write(arguments, scope)
    if scope.obstacle is not None:
        return ("eager", scope.obstacle)
    outputs = _run(name, _ask(), plan, scope.values)
    scope.values = scope.values + list(outputs[1:])
    answer: Plan = _answer_of(outputs[0])
    return answer


def run_eagerly(name: str, args: Any, kwargs: Any, reason: str) -> Any:
    """Breaks the graph, or under `fullgraph` raises."""
    _graph_break(msg=f"tensorgrove cannot trace {name} here: {reason}")
    return COMPILED[name](*args, **kwargs)


def _link_views(name: str, args: Any, kwargs: Any, result: Any, unplaced: list[Any]) -> None:
    sources, places = views.leaves_of(args[0]), call("_places", name, args, kwargs)
    for leaf, place in zip(views.leaves_of(result), places, strict=True):
        if place[0] >= 0 and any(leaf is each for each in unplaced):
            plans.link_text(leaf, sources[place[0]], place[1], place[2])


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The traced side of one call."""
    _settings.current()  # reading them makes the graph depend on them
    shows_rows = name in _COMPARING
    shows_shared = shows_rows or name in _WRITING_ROWS
    scope = Scope(is_node=False, shows_shared=shows_shared, shows_rows=shows_rows)
    answer = _cross(name, (args, kwargs), scope)
    if answer[0] == "look":
        scope = Scope(is_node=False, shows_shared=True, shows_rows=True)
        answer = _cross(name, (args, kwargs), scope)
    if answer[0] == "error":
        raise _STRUCTURAL[answer[2]](answer[1])
    if answer[0] != "result":
        return run_eagerly(name, args, kwargs, answer[1])

    _, written, changes, rebuilt, is_scoped = answer
    for position, state in changes:
        if state is not None:
            plans.read_state(scope.containers[position], state, scope)
    for position, _ in changes:
        sync_aliases(scope.containers[position])
    result = plans.read(written, scope)
    if scope.unplaced and views.makes_views(name, args, kwargs):
        _link_views(name, args, kwargs, result, scope.unplaced)
    for position in rebuilt:
        scope.containers[position]._after_rebuild()
    if is_scoped and owner_of(result) is not owner_of(args[0]):
        result._pending = (args[0], name, args[1:], kwargs)
    return result
