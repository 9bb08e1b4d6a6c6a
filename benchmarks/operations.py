"""Tensorclasses, lazy stacks and wide containers beside tensordict.

`td`, `rows` and the tensorclass hold the 8 leaves of containers.py. `wide` has 200 leaves of shape
[32, 4], in 20 groups.
"""

from types import ModuleType
from typing import Any

import torch

import containers
from comparison import compare

STATEMENTS = {
    "tensorclass: construct": "Step(**fields, batch_size=[256])",
    "tensorclass: field": "step.observation",
    "tensorclass: row": "step[3]",
    "mask": "td[mask]",
    "permute": "grid.permute(1, 0)",
    "split": "td.split(32)",
    "update_": "td.update_(other)",
    "lazy stack: build": "lazy_stack(rows)",
    "lazy stack: key": 'lazy["observation"]',
    "lazy stack: index": "lazy[16:48]",
    "200 leaves: flatten_keys": "wide.flatten_keys()",
    "200 leaves: apply": "wide.apply(lambda leaf: leaf)",
    "200 leaves: apply an operator": "wide.apply(torch.neg)",
    "200 leaves: iterate": "for key, leaf in wide.items(True, True): pass",
    "200 leaves: add": "wide + wide_too",
    "200 leaves: add in place": "wide.add_(wide_too)",
}


def variables(library: ModuleType) -> dict[str, Any]:
    def wide() -> Any:
        groups = {
            f"group {group}": {f"leaf {leaf}": torch.randn(32, 4) for leaf in range(10)}
            for group in range(20)
        }
        return library.TensorDict(groups, [32])

    @library.tensorclass
    class Step:
        observation: torch.Tensor
        done: torch.Tensor
        step: torch.Tensor
        action: torch.Tensor
        next: Any

    shared = containers.variables(library)
    td = shared["td"]
    fields = dict(td.clone().items())
    return {
        **shared,
        "Step": Step,
        "fields": fields,
        "step": Step(**fields, batch_size=td.batch_size),  # type: ignore[call-arg]
        "mask": td["step"] % 3 == 0,
        "grid": td.view(16, 16),
        "other": td.clone(),
        "lazy_stack": library.lazy_stack,
        "lazy": library.lazy_stack(shared["rows"]),
        "wide": wide(),
        "wide_too": wide(),
    }


if __name__ == "__main__":
    compare("More operations", STATEMENTS, variables)
