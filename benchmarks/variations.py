"""What containers.py holds fixed, varied: the leaves' number, size and kind, and the route."""

import timeit
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tensordict
import torch

import tensorgrove
from timing import best_microseconds, print_header, print_row

STATEMENTS = {
    "construct": "TensorDict(source, [batch])",
    "set": 'td["leaf 0"] = leaf',
    "row": "td[-1]",
    "slice": "td[: batch // 2 + 1]",
    "gather": "td[positions]",
    "write": "with no_grad(): other[positions] = picked",
    "clone": "td.clone()",
    "select": "td.select(*half)",
    "reshape": "td.reshape(1, batch)",
    "split": "td.split(batch // 4 + 1)",
    "stack": "torch.stack([td, other])",
    "cat": "torch.cat([td, other])",
    "update_": "with no_grad(): other.update_(td)",
    "add": "td + other",
}


@dataclass(frozen=True)
class Variation:
    """Leaves of 4 floats a row, half of them one level down."""

    leaves: int = 8
    batch: int = 256
    strided: bool = False
    gradients: bool = False
    text: bool = False
    direct: bool = True

    def leaf(self) -> torch.Tensor:
        tensor = torch.randn(4, self.batch).T if self.strided else torch.randn(self.batch, 4)
        return tensor.requires_grad_(self.gradients)

    def source(self, library: ModuleType) -> dict[str, Any]:
        outer, inner = ({f"leaf {n}": self.leaf() for n in range(self.leaves // 2)} for _ in "ab")
        source: dict[str, Any] = {**outer, "next": inner}
        if self.text:
            source["task"] = "one text for all rows"
            source["note"] = library.NonTensorStack(*(f"row {n}" for n in range(self.batch)))
        return source

    def variables(self, library: ModuleType) -> dict[str, Any]:
        source = self.source(library)
        td, other = (library.TensorDict(s, [self.batch]) for s in (source, self.source(library)))
        positions = torch.randperm(self.batch)[: self.batch // 8 + 1]
        return {
            "torch": torch,
            "no_grad": torch.no_grad,
            "TensorDict": library.TensorDict,
            "batch": self.batch,
            "source": source,
            "td": td,
            "other": other,
            "leaf": self.leaf(),
            "positions": positions,
            "picked": td[positions],
            "half": [f"leaf {n}" for n in range(self.leaves // 2)],
        }


VARIATIONS = {
    "2 leaves": Variation(leaves=2),
    "8 leaves": Variation(),
    "100 leaves": Variation(leaves=100),
    "1,000 leaves": Variation(leaves=1_000),
    "batch 1": Variation(batch=1),
    "batch 10,000": Variation(batch=10_000),
    "batch 1,000,000": Variation(batch=1_000_000),
    "transposed leaves": Variation(strided=True),
    "gradients": Variation(gradients=True),
    "text": Variation(text=True),
    "direct route off": Variation(direct=False),
}


def speed_up(statement: str, spaces: list[dict[str, Any]]) -> float:
    sides = [timeit.Timer(statement, globals=space).timeit for space in spaces]
    theirs, ours = best_microseconds(sides, rounds=15, seconds=0.003)
    return theirs / ours


def main() -> None:
    torch.set_num_threads(1)
    print_header(f"Speed-ups over tensordict {tensordict.__version__}", "Variation", *STATEMENTS)
    for name, variation in VARIATIONS.items():
        tensorgrove.set_direct_route(variation.direct)
        spaces = [variation.variables(library) for library in (tensordict, tensorgrove)]
        print_row(name, *(f"{speed_up(work, spaces):.1f}" for work in STATEMENTS.values()))


if __name__ == "__main__":
    main()
