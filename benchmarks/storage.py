"""Pickles, buffers, mapped files and CSV beside tensordict.

`td` holds the 8 leaves of containers.py. `wide` has 200 leaves of shape [32, 4], and is saved in
`folder`. `mapped` is 100,000 rows of those 8 leaves in files. `table` has 10,000 rows of integers,
floats, flags and text.
"""

import pickle
import tempfile
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import containers
import operations
from comparison import compare

STATEMENTS = {
    "pickle round trip": "loads(dumps(td))",
    "consolidate": "td.consolidate()",
    "open 200 leaves": "TensorDict.load_memmap(folder)",
    "gather 256 mapped rows": "mapped[picks]",
    "write a mapped row": "mapped[7] = row",
    "to_csv": "table.to_csv(csv)",
}
ROWS = 100_000


def variables(scratch: Path, library: ModuleType) -> dict[str, Any]:
    home = Path(tempfile.mkdtemp(dir=scratch))
    td = containers.variables(library)["td"].clone()
    operations.variables(library)["wide"].memmap(home / "wide")
    columns = {
        "step": torch.arange(10_000),
        "action": torch.randint(6, (10_000,)),
        "reward": torch.randn(10_000),
        "value": torch.randn(10_000, dtype=torch.float64),
        "done": torch.rand(10_000) < 0.1,
        "task": library.NonTensorStack(*(f"task {row % 50}" for row in range(10_000))),
    }
    return {
        "TensorDict": library.TensorDict,
        "dumps": pickle.dumps,
        "loads": pickle.loads,
        "td": td,
        "folder": home / "wide",
        "mapped": td[torch.arange(ROWS) % len(td)].memmap(home / "rows"),
        "row": td[0].clone(),
        "picks": torch.randint(ROWS, (256,)),
        "table": library.TensorDict(columns, [10_000]),
        "csv": home / "table.csv",
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare("Storage", STATEMENTS, partial(variables, Path(folder)))
