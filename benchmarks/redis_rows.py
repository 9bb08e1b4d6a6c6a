"""Rows on a local Redis server beside tensordict.

`store` is 10,000 rows of the 8 leaves of containers.py. `large` is one leaf of 32 MiB.
"""

import runpy
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import containers
from comparison import compare

STATEMENTS = {
    "read a row": "store[7]",
    "write a row": "store[7] = row",
    "read 256 adjacent rows": "store[256:512]",
    "write 256 adjacent rows": "store[256:512] = rows",
    "gather 256 rows": "store[picks]",
    "scatter 256 rows": "store[picks] = rows",
    "read 32 MiB": "large['x']",
    "write 32 MiB": "large['x'] = x",
}
ROWS = 10_000


def variables(server: dict[str, Any], library: ModuleType) -> dict[str, Any]:
    td, x = containers.variables(library)["td"], torch.rand(2**23)
    full = td[torch.arange(ROWS) % len(td)]
    return {
        "store": full.to_store(td_id=f"{library.__name__} rows", **server),
        "large": library.TensorDict(x=x).to_store(td_id=f"{library.__name__} large", **server),
        "row": full[0].clone(),
        "rows": full[:256].clone(),
        "picks": torch.randperm(ROWS)[:256],
        "x": x,
    }


if __name__ == "__main__":
    support = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/redis_server.py"))
    with support["running"]() as server:
        compare("Redis", STATEMENTS, partial(variables, server.options))
