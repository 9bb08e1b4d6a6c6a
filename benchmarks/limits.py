"""Operations beside the part of their time that is the interpreter's or torch's."""

import timeit
from types import ModuleType
from typing import Any

import tensordict
import torch

import containers
import operations
import tensorgrove
from timing import best_microseconds, print_header, print_row

STATEMENTS = containers.STATEMENTS | operations.STATEMENTS
LIMITS = {
    "get": 'source["observation"]',
    "stack": "torch.stack(idle_rows)",
    "200 leaves: apply": "list(map(lambda leaf: leaf, leaves))",
    "200 leaves: apply an operator": "list(map(torch.neg, leaves))",
}


class Idle:
    """Leaves only torch's own search for an override to be timed."""

    @classmethod
    def __torch_function__(cls, *arguments: Any) -> None:
        return None


def variables(library: ModuleType) -> dict[str, Any]:
    space = operations.variables(library)
    leaves = list(space["wide"].values(True, True))
    return {**space, "leaves": leaves, "idle_rows": [Idle() for _ in space["rows"]]}


def main() -> None:
    torch.set_num_threads(1)
    columns = ("Limit", "Its time", "tensorgrove", "Times the limit", "Speed-up at the limit")
    print_header("Limits, microseconds a call", "Work", *columns)
    peer, own = variables(tensordict), variables(tensorgrove)
    for name, limit in LIMITS.items():
        works = ((limit, own), (STATEMENTS[name], own), (STATEMENTS[name], peer))
        sides = [timeit.Timer(work, globals=space).timeit for work, space in works]
        floor, ours, theirs = best_microseconds(sides, rounds=15, seconds=0.01)
        ratios = (f"{time / floor:.1f}" for time in (ours, theirs))
        print_row(name, f"`{limit}`", f"{floor:.3f}", f"{ours:.3f}", *ratios)


if __name__ == "__main__":
    main()
