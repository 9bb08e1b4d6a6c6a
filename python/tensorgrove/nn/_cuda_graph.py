"""A function that is recorded once as a CUDA graph, and replayed from then on."""

from __future__ import annotations

import functools
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensorgrove import (
    _C,
    NestedKey,
    is_non_tensor,
    is_tensor_collection,
    unravel_key_list,
    unravel_key_to_tuple,
)
from tensorgrove._base._torch_private import foreach_copy_, pytree
from tensorgrove.nn._dispatch import dispatch
from tensorgrove.nn._interaction import interaction_type


def _is_data(value: Any) -> bool:
    return isinstance(value, (torch.Tensor, _C.Container))


def _cloned(tree: Any) -> Any:
    return pytree.tree_map(
        lambda x: x.clone() if _is_data(x) else x, tree, is_leaf=is_tensor_collection
    )


def _named_leaves(tree: Any) -> dict[str, Any]:
    pairs, _ = pytree.tree_flatten_with_path(tree)
    return {pytree.keystr(path): leaf for path, leaf in pairs}


def _named_objects(tree: Any) -> dict[tuple[Any, ...], Any]:
    """The non-tensor data in the containers of `tree`, by its path."""
    pairs, _ = pytree.tree_flatten_with_path(tree, is_leaf=is_non_tensor)
    return {path: leaf.reshape(-1) for path, leaf in pairs if is_non_tensor(leaf)}


def _written(after: Any, before: Any) -> list[NestedKey]:
    """The keys of the tensors that `after` has gained or had replaced."""
    return [key for key, leaf in after.items(True, True) if leaf is not before.get(key, None)]


class _Recording:
    """A graph, with the memory that it reads and writes."""

    def __init__(
        self, function: Callable[..., Any], inputs: Any, stream: Any, in_keys: Any
    ) -> None:
        self._inputs = _named_leaves(inputs)
        for name, leaf in self._inputs.items():
            if isinstance(leaf, torch.Tensor) and not leaf.is_cuda:
                raise ValueError(f"CudaGraphModule: input {name} is on {leaf.device}, not on CUDA")
        self._interaction = interaction_type()
        self._objects = _named_objects(inputs)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self._outputs = function(*inputs[0], **inputs[1])
        if in_keys is not None and not _named_objects(self._outputs):
            # What a module neither reads nor returns is free to change.
            read = {unravel_key_to_tuple(key)[0] for key in in_keys}
            self._objects = {
                path: leaf
                for path, leaf in self._objects.items()
                if any(getattr(part, "key", None) in read for part in path)
            }

    def _check_constants(self, inputs: Any) -> None:
        if interaction_type() != self._interaction:
            raise RuntimeError(
                f"CudaGraphModule was recorded with the interaction type {self._interaction}, and "
                f"cannot replay {interaction_type()}. Make one for each type"
            )
        given = _named_objects(inputs) if self._objects else {}
        for path, recorded in self._objects.items():
            leaf = given.get(path)
            if leaf is None or leaf.shape != recorded.shape or not (leaf == recorded).all():
                raise ValueError(
                    f"CudaGraphModule: input {pytree.keystr(path)} was recorded with other "
                    "non-tensor data. Only tensors vary"
                )

    def replay(self, inputs: Any) -> Any:
        self._check_constants(inputs)
        given = _named_leaves(inputs)
        targets, sources = [], []
        for name, recorded in self._inputs.items():
            if name not in given:
                raise KeyError(f"CudaGraphModule: input {name} was recorded, but is missing now")
            leaf = given[name]
            if isinstance(recorded, torch.Tensor):
                if getattr(leaf, "shape", None) != recorded.shape or leaf.dtype != recorded.dtype:
                    raise ValueError(
                        f"CudaGraphModule: input {name} was recorded with shape "
                        f"{list(recorded.shape)} and {recorded.dtype}, and cannot have another"
                    )
                targets.append(recorded)
                sources.append(leaf)
            elif leaf is not recorded and leaf != recorded:
                raise ValueError(
                    f"CudaGraphModule: input {name} was recorded as {recorded!r}. Only tensors vary"
                )
        if targets:
            with torch.no_grad():
                foreach_copy_(targets, sources)
        self.graph.replay()
        return _cloned(self._outputs)


class CudaGraphModule:
    """Replays `module` as a CUDA graph, which spares the host the launch of each kernel.

    Inputs keep their shapes, dtypes and non-tensor data and take no gradient, and the work must not
    depend on their values. Outputs are copies. Without a GPU it warns, and calls `module` as it is.

    Args:
        module: a function of tensors and tensordicts, or a module with `in_keys`.
        warmup: how many calls really run. The last of them is recorded.
        in_keys, out_keys: declare a function as one of a tensordict, unless it has its own.
        device: the GPU to record on.
    """

    def __init__(
        self,
        module: Callable[..., Any],
        warmup: int = 2,
        in_keys: Sequence[NestedKey] | None = None,
        out_keys: Sequence[NestedKey] | None = None,
        device: torch.device | None = None,
    ) -> None:
        if not isinstance(warmup, int) or warmup < 1:
            raise ValueError(f"warmup must be a positive integer, got {warmup!r}")
        self.module = module
        self.device = device
        self.in_keys = self._keys("in_keys", in_keys)
        self.out_keys = self._keys("out_keys", out_keys)
        if self.in_keys is not None and self.out_keys is None:
            self.out_keys = []
        self.counter = 0
        self._warmup = warmup
        self._recording: _Recording | None = None
        self._stream = None
        if torch.cuda.is_available():
            self._stream = torch.cuda.Stream(device)
        else:
            warnings.warn("there is no CUDA device, so CudaGraphModule only calls", stacklevel=2)

    def _keys(self, name: str, given: Any) -> Any:
        own = getattr(self.module, name, given)
        if given and own is not given and unravel_key_list(given) != unravel_key_list(own):
            warnings.warn(f"CudaGraphModule uses the module's {name}, not {given}", stacklevel=3)
        return own

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.in_keys is None:
            return self._run(self.module, args, kwargs)
        return self._call_on_tensordict(*args, **kwargs)

    @dispatch(auto_batch_size=False)
    def _call_on_tensordict(
        self, tensordict: Any, *args: Any, tensordict_out: Any = None, **kwargs: Any
    ) -> Any:
        if self._stream is None:
            self._check(tensordict)
            if tensordict_out is not None:
                kwargs["tensordict_out"] = tensordict_out
            return self.module(tensordict, *args, **kwargs)
        function = functools.partial(self._changes, has_target=tensordict_out is not None)
        is_input, result = self._run(function, (tensordict, *args), kwargs)
        target = tensordict if is_input else tensordict_out
        return result if target is None or result is None else target.update(result)

    def _changes(self, td: Any, /, *args: Any, has_target: bool, **kwargs: Any) -> tuple[bool, Any]:
        """Whether the module returns its input, and what it wrote."""
        before = td.copy()
        if has_target:
            kwargs["tensordict_out"] = td.empty()
        result = self.module(td, *args, **kwargs)
        if result is not None and not is_tensor_collection(result):
            raise RuntimeError(
                f"a module with in_keys returns a tensordict or None, not {type(result).__name__}"
            )
        if result is not td:
            return False, result
        return True, td.select(*self.out_keys, *_written(td, before), strict=False)

    @staticmethod
    def _check(inputs: Any) -> None:
        for name, leaf in _named_leaves(inputs).items():
            if getattr(leaf, "requires_grad", False):
                raise RuntimeError(
                    f"CudaGraphModule: input {name} requires a gradient, which cannot pass through "
                    "a replay. Let the function hold such tensors itself"
                )

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._check((args, kwargs))
        if self._recording is not None:
            return self._recording.replay((args, kwargs))
        if self._stream is None:
            args, kwargs = _cloned((args, kwargs))
            return function(*args, **kwargs)
        current = torch.cuda.current_stream(self.device)
        inputs = _cloned((args, kwargs))
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            result = function(*inputs[0], **inputs[1])
        current.wait_stream(self._stream)
        if self.counter + 1 == self._warmup:
            # Recording runs no kernel, so this call has its effects once.
            self._recording = _Recording(
                function, _cloned((args, kwargs)), self._stream, self.in_keys
            )
        self.counter += 1
        return result

    def state_dict(self) -> Any:
        """That of the module, or an empty one for a function."""
        return self.module.state_dict() if hasattr(self.module, "state_dict") else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Loads it into the module, whose memory the graph reads."""
        if hasattr(self.module, "load_state_dict"):
            self.module.load_state_dict(state_dict)

    def __repr__(self) -> str:
        fields = {
            "module": self.module,
            "warmup": self._warmup,
            "in_keys": self.in_keys,
            "out_keys": self.out_keys,
        }
        lines = ", \n".join(f"{name}={value}" for name, value in fields.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '    ')}\n)"
