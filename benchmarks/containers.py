"""Container operations beside tensordict: 8 leaves in 2 levels, batch size 256."""

from types import ModuleType
from typing import Any

import torch

from comparison import compare

BATCH = 256

STATEMENTS = {
    "construct": "TensorDict(source, [256])",
    "get": 'td["observation"]',
    "set": 'td["action"] = action',
    "row": "td[3]",
    "slice": "td[16:48]",
    "gather": "td[positions]",
    "write row": "td[3] = row",
    "clone": "td.clone()",
    "select": 'td.select("action", ("next", "reward"))',
    "reshape": "td.reshape(16, 16)",
    "unbind": "td.unbind(0)",
    "stack": "torch.stack(rows)",
    "cat": "torch.cat(quarters)",
}


def variables(library: ModuleType) -> dict[str, Any]:
    def level(last: str, width: int) -> dict[str, torch.Tensor]:
        return {
            "observation": torch.randn(BATCH, 17),
            "done": torch.zeros(BATCH, 1, dtype=torch.bool),
            "step": torch.arange(BATCH),
            last: torch.randn(BATCH, width),
        }

    source = {**level("action", 6), "next": level("reward", 1)}
    td = library.TensorDict(source, [BATCH])
    return {
        "torch": torch,
        "TensorDict": library.TensorDict,
        "source": source,
        "td": td,
        "action": torch.randn(BATCH, 6),
        "positions": torch.randint(BATCH, (32,)),
        "row": td[0].clone(),
        "rows": [td[i].clone() for i in range(100)],
        "quarters": [part.clone() for part in td.split(BATCH // 4)],
    }


if __name__ == "__main__":
    compare("Containers", STATEMENTS, variables)
