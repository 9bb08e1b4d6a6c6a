"""Calls of functions that inductor has compiled whole, on the 8 leaves of containers.py."""

import importlib
import types
from collections.abc import Callable
from typing import Any

import torch

import containers
from comparison import compare

STATEMENTS = {
    "read and set": "scale(td)",
    "index and clone": "cut(td)",
    "arithmetic": "blend(td)",
    "stack": "pair(td)",
    "tensorclass step": "step(particles)",
    "sequence of 3 layers": "network(td)",
}


def scale(td: Any) -> Any:
    return td.set("scaled", td["observation"] * td["next", "reward"])


def cut(td: Any) -> Any:
    return td[16:48].clone()


def blend(td: Any) -> Any:
    chosen = td.select("observation", "action")
    return chosen * 0.5 + chosen


def pair(td: Any) -> Any:
    return torch.stack([td, td])


def step(particles: Any) -> Any:
    velocity = particles.velocity - 0.01 * particles.position
    position = particles.position + 0.01 * velocity
    return type(particles)(position=position, velocity=velocity, batch_size=particles.batch_size)


def compiled(function: Callable[..., Any]) -> Any:
    """Dynamo keeps its graphs by code object, so each side gets a copy, and checks its own only."""
    copy = types.FunctionType(
        function.__code__.replace(), function.__globals__, closure=function.__closure__
    )
    return torch.compile(copy, fullgraph=True, dynamic=False)


def variables(library: types.ModuleType) -> dict[str, Any]:
    nn = importlib.import_module(f"{library.__name__}.nn")
    td = containers.variables(library)["td"]
    fields = {"position": torch.Tensor, "velocity": torch.Tensor}
    cls = library.tensorclass(type("Particles", (), {"__annotations__": fields}))
    layers = nn.TensorDictSequential(
        nn.TensorDictModule(torch.nn.Linear(td["observation"].size(1), 64), ["observation"], ["a"]),
        nn.TensorDictModule(torch.nn.Tanh(), ["a"], ["b"]),
        nn.TensorDictModule(torch.nn.Linear(64, 4), ["b"], ["c"]),
    ).requires_grad_(False)
    return {
        "td": td,
        "particles": cls(torch.randn(256, 3), torch.randn(256, 3), batch_size=[256]),
        "network": compiled(lambda td: layers(td)),
        **{function.__name__: compiled(function) for function in (scale, cut, blend, pair, step)},
    }


if __name__ == "__main__":
    compare("Compiled code", STATEMENTS, variables)
