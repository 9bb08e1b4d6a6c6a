"""A pretend accelerator: the devices "pretend:0" and "pretend:1", once `install` has run.

It computes with the CPU's kernels, and has a GPU's restrictions. The host crashes if it reads the
memory, tensors of several devices do not mix, and a non-blocking copy to the host arrives only at
the next wait. `counted` lists what would be waits and launches on a GPU.
"""

import contextlib
import ctypes
import dataclasses
import fcntl
import functools
import hashlib
import subprocess
import types
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

HERE = Path(__file__).parent


def built():
    """The path of the library, which is compiled once for each state of its source and of torch."""
    sources = sorted([*HERE.glob("*.cpp"), *HERE.glob("*.h")])
    torch_root = Path(torch.__file__).parent
    digest = hashlib.sha256(b"".join([torch.__version__.encode(), *map(Path.read_bytes, sources)]))
    folder = HERE.parents[2] / "build/pretend"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{digest.hexdigest()[:16]}.so"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # As one file, so that torch's headers are parsed once.
            text = "".join(f'#include "{source}"\n' for source in sources)
            flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", torch_root / "include"]
            links = [f"-L{torch_root / 'lib'}", "-lc10", "-ltorch_cpu"]
            command = ["c++", *flags, "-x", "c++", "-", *links, "-o", folder / "partial"]
            subprocess.run(command, input=text, text=True, check=True)
            (folder / "partial").rename(path)
    return path


@functools.cache
def library():
    loaded = ctypes.PyDLL(built())
    loaded.pretend_take_events.restype = ctypes.c_char_p
    return loaded


@dataclasses.dataclass
class Events:
    waits: list = dataclasses.field(default_factory=list)
    launches: list = dataclasses.field(default_factory=list)

    def counts(self):
        return len(self.waits), len(self.launches)


_listening = []


def _hand_out_events(*, goes_on):
    for line in library().pretend_take_events(goes_on).decode().splitlines():
        kind, what = line.split(" ", 1)
        (_listening[-1].waits if kind == "wait" else _listening[-1].launches).append(what)


@contextlib.contextmanager
def counted():
    """Gives the Events of the block, but for those of a `counted` block within it.

    A wait is a blocking copy between host and device, or a read of a value. A launch is a kernel or
    any other copy. A `_foreach_` operator is one launch only where CUDA fuses it.
    """
    _hand_out_events(goes_on=True)
    _listening.append(Events())
    try:
        yield _listening[-1]
    finally:
        _hand_out_events(goes_on=len(_listening) > 1)
        _listening.pop()


class Graph(TorchDispatchMode):
    """Stands for `torch.cuda.CUDAGraph`: a replay repeats the device's work on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with counted() as events:
            result = func(*args, **(kwargs or {}))
        if events.waits:
            raise RuntimeError(f"{func}: operation not permitted when stream is capturing")
        if events.launches:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def made(self, result):
        return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]

    def replay(self):
        library().pretend_note_launch(b"graph")
        with counted(), torch.no_grad():
            for func, args, kwargs, result in self.calls:
                pairs = zip(self.made(result), self.made(func(*args, **kwargs)), strict=True)
                for old, new in pairs:
                    old.copy_(new)


@contextlib.contextmanager
def _graph(graph, **_):
    """Recording runs no kernel on a GPU, so here its results and random draws are undone."""
    with torch.random.fork_rng(devices=[]), graph:
        yield
    with counted():
        for func, _, _, result in graph.calls:
            for tensor in () if func._schema.is_mutable else graph.made(result):
                tensor.data.fill_(1)


class _Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


def _set_device(device):
    library().pretend_set_device(device if isinstance(device, int) else torch.device(device).index)


@contextlib.contextmanager
def _on_device(device):
    previous = library().pretend_current_device()
    _set_device(previous if device is None else device)
    try:
        yield
    finally:
        _set_device(previous)


@functools.cache
def install():
    """Registers the device, for the rest of the process. Returns its `torch.pretend`."""
    torch.utils.rename_privateuse1_backend("pretend")
    library().pretend_register_runtime()
    library().pretend_register_operators()
    module = types.ModuleType("pretend")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 2,
        current_device=library().pretend_current_device,
        set_device=_set_device,
        device=_on_device,
        synchronize=lambda device=None: library().pretend_synchronize(),
        # Its default generator is the CPU's.
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        _is_in_bad_fork=lambda: False,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        Stream=_Stream,
        current_stream=_Stream,
        stream=contextlib.nullcontext,
        CUDAGraph=Graph,
        graph=_graph,
        is_current_stream_capturing=lambda: False,
    )
    torch._register_device_module("pretend", module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    return module
