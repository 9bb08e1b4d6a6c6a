"""Parameters as data beside tensordict.

`mlp` has 4 linear layers, and `transformer` has 64 tensors in 2 encoder and 2 decoder layers.
"""

from types import ModuleType
from typing import Any

import torch
from torch import nn

from comparison import compare

STATEMENTS = {
    "read an MLP": "from_module(mlp)",
    "read a transformer": "from_module(transformer)",
    "write an MLP": "small.to_module(mlp)",
    "write a transformer": "large.to_module(transformer)",
    "swap and restore an MLP": "with small.to_module(mlp): pass",
    "swap and restore a transformer": "with large.to_module(transformer): pass",
    "plain tensors as parameters": "with plain.to_module(mlp): pass",
    "plain tensors as they are": "with plain.to_module(mlp, preserve_module_state=False): pass",
    "vmap over two critics' parameters, with no layers run": "ensemble(batch, twins)",
}


def variables(library: ModuleType) -> dict[str, Any]:
    mlp = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.Tanh())))
    transformer = nn.Transformer(32, 2, 2, 2, 32, batch_first=True)
    from_module = library.TensorDict.from_module

    def call(batch: Any, parameters: Any) -> Any:
        with parameters.to_module(mlp, preserve_module_state=False):
            return batch

    return {
        "ensemble": torch.vmap(call, (None, 0)),
        "batch": library.TensorDict({key: torch.ones(100, 32) for key in "abcd"}, [100]),
        "twins": library.TensorDict.from_modules(mlp, mlp, as_module=True),
        "from_module": from_module,
        "mlp": mlp,
        "transformer": transformer,
        "small": from_module(mlp),
        "large": from_module(transformer),
        "plain": from_module(mlp).data,
    }


if __name__ == "__main__":
    compare("Parameters", STATEMENTS, variables)
