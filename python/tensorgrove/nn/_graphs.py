"""Capture on a GPU: calls that only compute their results are replayed as CUDA graphs.

A graph repeats kernels at fixed addresses, and nothing else. So a call is recorded only if its
operators show that it does no more, is replayed only while the Python state that it could read is
unchanged, and is trusted only after its replays have matched the function.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tensorgrove import _C, TensorDict, is_tensor_collection
from tensorgrove._base._torch_private import TorchDispatchMode, pytree, schema_of

_MOST_GRAPHS = 8
_CHECKS = 2
_LONGEST_WAIT = 4096
_CONSTANTS = (type(None), bool, int, float, str)
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Screen(TorchDispatchMode):
    """Finds the first operator of a call that a graph on `device` could not repeat."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.objection = ""
        # The graph reads these, so they must outlive it.
        self.externals: list[torch.Tensor] = []
        self._device = device
        self._made: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self.objection and (objection := self._judge(func, args, kwargs or {}, result)):
            self.objection = f"{func} {objection}"
        return result

    def _judge(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> str:
        formals, name = schema_of(func).arguments, func.overloadpacket.__name__
        given = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
        read, made = _tensors(given), _tensors(result)
        if func.namespace != "aten" or given.get("generator") is not None:
            return "is not torch's own, or has a generator of its own"
        if name == "lift_fresh" or not all(_is_plain(it, self._device) for it in read + made):
            return f"uses data that is not a plain tensor on {self._device}"
        picks_by_position = name == "index" and all(it.dtype == torch.int64 for it in read[1:])
        checks_values = "linalg" in name or isinstance(given.get("std"), torch.Tensor)
        if checks_values or (_READS_VALUES.intersection(func.tags) and not picks_by_position):
            return "makes the host wait for a value"
        if torch.is_grad_enabled() and name != "detach" and any(it.requires_grad for it in read):
            return "computes gradients. If none are needed, use torch.no_grad()"
        # The schemas of the normalisations do not say that they update their statistics.
        written = [
            given.get(formal.name)
            for formal in formals
            if (formal.alias_info and formal.alias_info.is_write)
            or (formal.name.startswith("running_") and given.get("training", True))
        ]
        if not self._made.issuperset(map(_address, _tensors(written))):
            return "writes to a tensor from outside. For an update, see CudaGraphModule"
        self.externals += [it for it in read if _address(it) not in self._made]
        self._made |= {*map(_address, made)} - {*map(_address, read)}
        return ""


def _is_plain(value: Any, device: torch.device) -> bool:
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and value.device == device and value.layout == torch.strided


class _Layout:
    """Nested tuples, lists, dicts and tensordicts, as their tensors and all else about them."""

    def __init__(self, tree: Any) -> None:
        self.parts, self._spec = pytree.tree_flatten(tree, is_leaf=is_tensor_collection)
        self.tensors: list[Any] = []
        self.is_plain = True
        self.form = (self._spec, [self._describe(part) for part in self.parts])

    def _describe(self, part: Any) -> Any:
        if type(part) is TensorDict:
            entries = [(key, self._describe(value)) for key, value in part.items()]
            return part.batch_size, part.device, part.names, part.is_locked, entries
        if type(part) is torch.Tensor and part.layout == torch.strided and not part.is_nested:
            self.tensors.append(part)
            return part.shape, part.stride(), part.dtype, part.device, part.requires_grad
        self.is_plain &= type(part) in _CONSTANTS
        return type(part), repr(part) if self.is_plain else None

    def with_parts(self, function: Callable[[Any], Any]) -> Any:
        return pytree.tree_unflatten(map(function, self.parts), self._spec)

    def with_tensors(self, function: Callable[[Any], Any]) -> Any:
        return self.with_parts(lambda part: _mapped(part, function))


def _mapped(part: Any, function: Callable[[Any], Any]) -> Any:
    if type(part) is TensorDict:
        return part.apply(function, filter_empty=False, propagate_lock=True)
    return function(part) if isinstance(part, torch.Tensor) else part


def _numbered(tensors: Sequence[torch.Tensor]) -> TensorDict:
    """As one container, which is copied by one kernel."""
    return TensorDict({str(at): tensor for at, tensor in enumerate(tensors)})


def _are_identical(one: _Layout, other: _Layout) -> bool:
    return one.form == other.form and all(
        bool(((a == b) | ((a != a) & (b != b))).all())
        for a, b in zip(one.tensors, other.tensors, strict=True)
    )


@contextlib.contextmanager
def _keeping_random_state(api: Any, device: torch.device) -> Iterator[None]:
    state = api.get_rng_state(device)
    try:
        yield
    finally:
        api.set_rng_state(state, device)


class _Graph:
    """A recorded call, with the memory that it reads and writes. It sets `refusal` if it fails."""

    def __init__(self, function: Any, inputs: _Layout, externals: list[torch.Tensor]) -> None:
        self.checks, self._externals = 0, externals
        self._device = inputs.tensors[0].device
        self._api = api = torch.get_device_module(self._device)
        own = _Layout(inputs.with_tensors(torch.clone))
        self._inputs, self._given = _numbered(own.tensors), own.tensors
        stream = api.Stream(self._device)
        stream.wait_stream(api.current_stream(self._device))
        with api.device(self._device), api.stream(stream), _keeping_random_state(api, self._device):
            # Libraries set themselves up for a stream at its first use, which cannot be recorded.
            self.watch = _C.Watch(function, *own.with_tensors(lambda tensor: tensor))
            self.refusal = self.watch.refusal or self._record(function, own, stream)
        api.current_stream(self._device).wait_stream(stream)

    def _record(self, function: Any, inputs: _Layout, stream: Any) -> str:
        args, kwargs = given = inputs.with_tensors(lambda tensor: tensor)
        before = _Layout(given)
        self._graph = self._api.CUDAGraph()
        with self._api.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            result = function(*args, **kwargs)
        after, self._result = _Layout(given), _Layout(result)
        if not self.watch.holds():
            return "it changes an attribute or a variable, which a replay would not do"
        if not (after.is_plain and self._result.is_plain):
            return "it returns or sets something other than tensors, tensordicts and numbers"
        if [*map(id, after.parts)] != [*map(id, before.parts)] or after.form[0] != before.form[0]:
            return "it changes a list or a dict that it is given"
        # For each tensordict among the arguments, by its position, the entries that were set.
        self._changes = {}
        for at, (old, new) in enumerate(zip(inputs.parts, after.parts, strict=True)):
            if type(new) is TensorDict:
                if not all(key in new for key in old.keys(True)):
                    return "it removes an entry from its argument"
                keys = [key for key, it in new.items(True, True) if it is not old.get(key, None)]
                self._changes[at] = new.select(*keys)
        self._arguments = {id(after.parts[at]): at for at in self._changes}
        self._parts = after.parts
        results = [part for part in self._result.parts if id(part) not in self._arguments]
        outputs = {id(it): it for it in _Layout([results, self._changes]).tensors}
        self._made = [it for it in outputs.values() if not any(it is own for own in self._given)]
        self._outputs = _numbered(self._made)
        return ""

    def replay(self, inputs: _Layout) -> Any:
        self._inputs.update_(_numbered(inputs.tensors))
        with self._api.device(self._device):
            self._graph.replay()
        tensors = [*inputs.tensors, *self._outputs.clone().values()]
        real = dict(zip(map(id, [*self._given, *self._made]), tensors, strict=True))

        def delivered(part: Any) -> Any:
            if id(part) in self._arguments:
                return inputs.parts[self._arguments[id(part)]]
            return _mapped(part, lambda tensor: real[id(tensor)])

        for at, changes in self._changes.items():
            inputs.parts[at].update(delivered(changes))
        return self._result.with_parts(delivered)

    def check(self, function: Any, args: Any, kwargs: Any, inputs: _Layout) -> Any:
        """Calls the function, and sets `refusal` if a replay would have done otherwise."""
        copies = inputs.with_tensors(lambda tensor: tensor)
        with _keeping_random_state(self._api, self._device):
            replayed = self.replay(_Layout(copies))
            state = self._api.get_rng_state(self._device)
        result = function(*args, **kwargs)
        self.checks += 1
        if not (
            _are_identical(_Layout([replayed, copies]), _Layout([result, (args, kwargs)]))
            and state.equal(self._api.get_rng_state(self._device))
        ):
            self.refusal = "a replay differs from the function"
        return result


class Graphs:
    """The graphs of one function, and the choice between replaying, recording and calling it."""

    def __init__(self) -> None:
        self.refusal = ""
        self._graphs: list[tuple[Any, _Graph]] = []
        self._objection = ""
        # Recording takes as long as thousands of calls, so each one doubles the wait for the next.
        self._calls, self._wait = 0, 2

    def __call__(self, function: Any, args: Any, kwargs: Any) -> Any:
        inputs = _Layout((args, kwargs))
        self.refusal = _obstacle(inputs)
        if self.refusal:
            return function(*args, **kwargs)
        signature = inputs.form, _settings()
        for own, graph in self._graphs:
            if own == signature and graph.watch.holds():
                return self._use(graph, function, args, kwargs, inputs)
        self._calls += 1
        if self._calls < self._wait:
            self.refusal = self._objection
            return function(*args, **kwargs)
        self._calls, self._wait = 0, min(2 * self._wait, _LONGEST_WAIT)
        untouched = _Layout(inputs.with_tensors(lambda tensor: tensor))
        with _Screen(inputs.tensors[0].device) as screen:
            result = function(*args, **kwargs)
        self.refusal = screen.objection or self._record(function, untouched, signature, screen)
        self._objection = self.refusal or "its inputs or its state have changed since its recording"
        return result

    def _record(self, function: Any, inputs: _Layout, signature: Any, screen: _Screen) -> str:
        try:
            graph = _Graph(function, inputs, screen.externals)
        except RuntimeError as error:
            self._wait = _LONGEST_WAIT
            return f"the device could not record it: {error}"
        if not graph.refusal:
            self._graphs = [(signature, graph), *self._graphs[: _MOST_GRAPHS - 1]]
        return graph.refusal

    def _use(self, graph: _Graph, function: Any, args: Any, kwargs: Any, inputs: _Layout) -> Any:
        if graph.refusal:
            result = function(*args, **kwargs)
        elif graph.checks < _CHECKS:
            result = graph.check(function, args, kwargs, inputs)
        else:
            result = graph.replay(inputs)
        self.refusal = graph.refusal
        return result


def _obstacle(inputs: _Layout) -> str:
    if not inputs.is_plain or not inputs.tensors:
        return "an input is not a plain tensor, a tensordict of those, a number or text"
    device = inputs.tensors[0].device
    api = torch.get_device_module(device)
    if not hasattr(api, "CUDAGraph") or any(it.device != device for it in inputs.tensors):
        return "its inputs are not all on the CPU, or all on one CUDA device"
    if any(it.requires_grad for it in inputs.tensors):
        return "an input requires gradients"
    # A graph that is made in inference mode spoils the generator for those that are not.
    if torch.is_autocast_enabled(device.type) or torch.is_inference_mode_enabled():
        return "autocast or inference mode is on. For the latter, use torch.no_grad()"
    if api.is_current_stream_capturing():
        return "another graph is being recorded"
    return ""


def _settings() -> tuple[Any, ...]:
    """What decides the kernels of an operator, and the stream that a replay would run on."""
    return (
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.cudnn.conv.fp32_precision,  # type: ignore[attr-defined]
        torch.accelerator.current_stream(),
    )
