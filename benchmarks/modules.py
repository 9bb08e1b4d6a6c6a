"""Calls of modules beside tensordict, on the 8 leaves of containers.py.

The modules within do next to nothing, so that the time is that of routing the keys.
"""

import importlib
from types import ModuleType
from typing import Any

import torch

import containers
from comparison import compare

STATEMENTS = {
    "module of a function": "swap(td)",
    "module of nn.Identity": "identity(td)",
    "sequence of 8 functions": "functions(td)",
    "sequence of 8 nn.Identity": "sequence(td)",
}


def variables(library: ModuleType) -> dict[str, Any]:
    nn = importlib.import_module(f"{library.__name__}.nn")
    keys = ["observation", *(f"hidden {layer}" for layer in range(8))]
    layers = [nn.TensorDictModule(torch.nn.Identity(), [keys[i]], [keys[i + 1]]) for i in range(8)]
    functions = [nn.TensorDictModule(lambda x: x, [keys[i]], [keys[i + 1]]) for i in range(8)]
    return {
        "td": containers.variables(library)["td"],
        "swap": nn.TensorDictModule(
            lambda a, b: (b, a), ["action", ("next", "reward")], ["first", ("next", "second")]
        ),
        "identity": layers[0],
        "functions": nn.TensorDictSequential(*functions),
        "sequence": nn.TensorDictSequential(*layers),
    }


if __name__ == "__main__":
    compare("Modules", STATEMENTS, variables)
