"""Table files beside tensordict, which goes through pandas.

`log` has 20,000 rows of a training log: two integers, three float32s, a float64, a flag and a text.
Only tensorgrove's writes are synced to disk.
"""

import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from comparison import compare

ROWS = 20_000
STATEMENTS = {
    "to_json": 'log.to_json(out, separator=".")',
    "to_parquet": 'log.to_parquet(out, separator=".")',
    "from_csv": 'TensorDict.from_csv(csv, separator=".")',
    "from_parquet": 'TensorDict.from_parquet(parquet, separator=".")',
}


def variables(library: ModuleType, folder: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    step = torch.arange(ROWS)
    columns = {
        "step": step,
        "episode": step // 200,
        "position": {"x": torch.randn(ROWS), "y": torch.randn(ROWS)},
        "reward": torch.rand(ROWS),
        "seconds": torch.rand(ROWS, dtype=torch.float64).cumsum(0),
        "done": step % 200 == 199,
        "task": [f"reach target {row % 7}" for row in range(ROWS)],
    }
    log = library.TensorDict(columns, [ROWS])
    paths = {name: folder / f"{library.__name__}.{name}" for name in ("csv", "parquet", "out")}
    log.to_csv(paths["csv"], separator=".")
    log.to_parquet(paths["parquet"], separator=".")
    return {"log": log, "TensorDict": library.TensorDict, **paths}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare("Tables", STATEMENTS, lambda library: variables(library, Path(folder)))
